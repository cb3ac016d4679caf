"""The oracle of the behaviour suite can fail."""

import pytest

from tests.runtime.frames import Conversation
from tests.runtime.wires import INFO, KEY, error, initialize, note, request, result

AUDIO = {"type": "audio", "data": "", "mimeType": "audio/wav"}


@pytest.mark.parametrize(
    "frame",
    [
        result(1),
        result(1, content=[], resultType="complete"),
        result(1, content=[], structuredContent={}),
        result(1, content=[AUDIO]),
        result(1, content=[{"type": "text", "text": "", "annotations": {"lastModified": "2020"}}]),
        result(1, content=[], _meta={f"{KEY}serverInfo": INFO}),
        result(2, content=[]),
        error(1, -32021),
        note("progress", progressToken=1, progress=1, message="too new"),
        note("initialized"),
        request(1, "elicitation/create", message="too new", requestedSchema={"type": "object", "properties": {}}),
    ],
)
def test_a_wrong_frame_is_caught(frame):
    conversation = Conversation()
    conversation.check("client", initialize("2024-11-05", {}))
    conversation.check("client", request(1, "tools/call", name="t"))
    with pytest.raises(AssertionError):
        conversation.check("server", frame)
