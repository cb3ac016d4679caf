"""Dice, as an MCP App: a host with the extension shows the page, and any other gets the numbers.

python examples/dice_app.py          # stdio
mcpmint call examples/dice_app.py roll count=3
"""

import random
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from mcpmint import Server

PAGE = "ui://dice/table.html"

server = Server("dice", version="1.0.0")


class Throw(BaseModel):
    dice: list[int]
    total: int


@server.resource(PAGE, meta={"ui": {"prefersBorder": True}})
def table() -> str:
    """The dice on a table."""
    return Path(__file__).with_suffix(".html").read_text(encoding="utf-8")


@server.tool(ui=PAGE)
def roll(count: Annotated[int, Field(ge=1, le=12)] = 2) -> Throw:
    """Roll six-sided dice."""
    dice = [random.randint(1, 6) for _ in range(count)]
    return Throw(dice=dice, total=sum(dice))


@server.tool(visibility=["app"])
def roll_one() -> Throw:
    """Roll one die again. Only the page calls this."""
    return roll(1)


if __name__ == "__main__":
    server.run()
