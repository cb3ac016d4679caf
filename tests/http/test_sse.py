import random
import re
from itertools import pairwise

import pytest

from mcpmint.transports.http.sse import KEEP_ALIVE, Event, EventTooLarge, Parser, event


def read(stream, size):
    parser = Parser(1000)
    return [found for at in range(0, len(stream), size) for found in parser.feed(stream[at : at + size])], parser


@pytest.mark.parametrize("size", [1, 2, 3, 1000])
@pytest.mark.parametrize(
    ("stream", "data"),
    [
        (b"data: a\n\ndata:b\r\rdata:  c\r\n\r\n", [b"a", b"b", b" c"]),
        (b"data: a\r\ndata\r\ndata: b\r\n\r\n", [b"a\n\nb"]),
        (b"\xef\xbb\xbfdata: a\n\n\xef\xbb\xbfdata: b\n\n", [b"a"]),
        (KEEP_ALIVE + b": data: no\nunknown: x\nData: no\ndata: a: b\n\n", [b"a: b"]),
        (b"id: 1\n\nid: 2\ndata: \n\ndata: unfinished\n", []),
        ("data: a\u2028b\x85c\x0b\x0c\x1cd\n\n".encode(), ["a\u2028b\x85c\x0b\x0c\x1cd".encode()]),
        (b"data: \xff\n\n", [b"\xff"]),
    ],
)
def test_streams_read_alike_however_they_are_cut(stream, data, size):
    assert read(stream, size)[0] == [Event("message", item) for item in data]


def test_a_name_holds_for_one_event():
    events, _ = read(b"event: lost\n\ndata: a\n\nevent: endpoint\ndata: b\n\ndata: c\n\n", 5)
    assert [found.name for found in events] == ["message", "endpoint", "message"]


@pytest.mark.parametrize(
    ("stream", "last_id", "retry_ms"),
    [
        (b"id: 1\nretry: 50\n\ndata: a\n\n", "1", 50),
        (b"id: 1\n\nid: 2\ndata: cut off\n", "1", None),
        (b"id: 1\n\nid\n\n", "", None),
        (b"id: 1\n\nid: a\0b\n\n", "1", None),
        (b"retry: 5\nretry: -1\nretry: 1.5\nretry:\nretry: " + b"9" * 400 + b"\n", "", 5),
    ],
)
def test_ids_and_pauses(stream, last_id, retry_ms):
    _, parser = read(stream, 3)
    assert (parser.last_id, parser.retry_ms) == (last_id, retry_ms)


def test_a_new_connection_drops_the_unfinished_event():
    _, parser = read(b"id: 1\n\nid: 2\ndata: half\ndata: more", 4)
    parser.restart()
    assert parser.feed(b"data: whole\n\n") == [Event("message", b"whole")]
    assert parser.last_id == "1"


@pytest.mark.parametrize("stream", [b"data: " + b"x" * 1001 + b"\n", b"data: x\n" * 600, b":" + b"x" * 3000])
@pytest.mark.parametrize("size", [7, 10_000])
def test_the_limit_holds_before_the_event_ends(stream, size):
    with pytest.raises(EventTooLarge):
        read(stream, size)


def test_the_limit_is_on_each_events_data():
    stream = b"data: " + b"x" * 1000 + b"\nid: an-id-that-follows-the-data\n\n"
    assert len(read(stream * 3 + KEEP_ALIVE * 1000, 64)[0]) == 3


def test_what_is_written_is_read():
    chance = random.Random(5)
    for _ in range(300):
        data = b"".join(chance.choices([b"a", b" ", b":", b"\n", b"data: ", b"\xc3\xa9"], k=chance.randint(1, 12)))
        events, parser = read(event(data, name="n", event_id="7", retry_ms=0), chance.randint(1, 9))
        assert (events, parser.last_id, parser.retry_ms) == ([Event("n", data)], "7", 0)


PIECES = [
    *(b"data", b"data:", b"data: ", b"id:", b"event:", b"retry:", b":", b" ", b"7", b"x" * 9, b"\0", b"\xff"),
    *(b"\r", b"\n", b"\n", b"\r\n", b"\n\n", b"\xef\xbb\xbf", "\u2028".encode()),
]


def read_whole(stream):
    """The standard's steps on a whole stream, with no care for speed or size."""
    events, data, name, next_id, last_id, retry_ms = [], [], "", "", "", None
    for line in re.split(rb"\r\n|\r|\n", stream.removeprefix(b"\xef\xbb\xbf"))[:-1]:
        field, value = re.fullmatch(rb"([^:]*):? ?(.*)", line).groups()
        if not line:
            if payload := b"\n".join(data):
                events.append(Event(name or "message", payload))
            data, name, last_id = [], "", next_id
        elif field == b"data":
            data.append(value)
        elif field == b"event":
            name = value.decode(errors="replace")
        elif field == b"id" and 0 not in value:
            next_id = value.decode(errors="replace")
        elif field == b"retry" and re.fullmatch(rb"[0-9]{1,15}", value):
            retry_ms = int(value)
    return events, last_id, retry_ms


def read_cut(stream, cuts, limit):
    parser, events = Parser(limit), []
    try:
        for start, end in pairwise([0, *cuts, len(stream)]):
            events += parser.feed(stream[start:end])
    except EventTooLarge as error:
        return events + error.before, "too large"
    return events, parser.last_id, parser.retry_ms


def check_random_stream(chance):
    stream = b"".join(chance.choices(PIECES, k=chance.randint(0, 60)))
    cuts = sorted(chance.choices(range(len(stream) + 1), k=chance.randint(0, len(stream))))
    assert read_cut(stream, cuts, 1000) == read_whole(stream), (stream, cuts)
    assert read_cut(stream, cuts, 10) == read_cut(stream, [], 10), (stream, cuts)


def test_any_stream_reads_as_the_standard_says_wherever_it_is_cut():
    chance = random.Random(6)
    for _ in range(2000):
        check_random_stream(chance)
