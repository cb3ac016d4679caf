"""A valid model reaches a client that checks results, even where pydantic's own schema would not fit it."""

import re
from enum import IntEnum, IntFlag
from typing import Annotated

import pytest
from pydantic import BaseModel, Discriminator, Field, SecretStr, StringConstraints, Tag, create_model

from mcpmint import Client, Server
from tests.functions.helpers import giving

Level = IntEnum("Level", ["LOW", "HIGH"])
Permission = IntFlag("Permission", ["READ", "WRITE"])


class Short(BaseModel):
    a: int


class Long(Short):
    b: int = 0


BY_FUNCTION = Discriminator(lambda value: "long" if isinstance(value, Long) else "short")
CASES = {
    "keys of an int enum": (dict[Level, int], {Level.LOW: 1}),
    "combined flags": (Permission, Permission.READ | Permission.WRITE),
    "masked secret": (Annotated[SecretStr, Field(min_length=12)], "a" * 20),
    "length in bytes": (Annotated[bytes, Field(min_length=4)], "éé".encode()),
    "pattern with flags": (Annotated[str, Field(pattern=re.compile("^abc$", re.I))], "ABC"),
    "changed case": (Annotated[str, StringConstraints(to_upper=True, pattern="^[a-zA-Z]bc$")], "abc"),
    "arms that overlap": (
        Annotated[Annotated[Short, Tag("short")] | Annotated[Long, Tag("long")], BY_FUNCTION],
        Long(a=1, b=2),
    ),
    "invalid extra keyword": (Annotated[int, Field(json_schema_extra={"required": True})], 1),
}


@pytest.mark.parametrize(("hint", "value"), CASES.values(), ids=CASES)
async def test_it_is_sent_and_accepted(hint, value):
    server, model = Server("s"), create_model("Holder", x=(hint, ...))
    server.tool(giving(model(x=value), model))
    async with Client(server) as client:
        assert not (await client.call_tool("tool")).is_error
