import io
import json

import pytest

import mcpmint
from mcpmint.checker import reader
from tests.check.talk import OLD, handshake, request, result

AUDIO = {"content": [{"type": "text", "text": "é\u2028]}"}, {"type": "audio", "data": "", "mimeType": "a/b"}]}
TALK = [*handshake(OLD), request(1, "tools/call", name="t"), result(1, AUDIO)]
SENDERS = ["client", "server", "client", "client", "server"]


def lines(values, **options):
    return "".join(json.dumps(value, ensure_ascii=False, **options) + "\n" for value in values)


def labelled(key, client, server, under="message", wrap=lambda message: message):
    names = {"client": client, "server": server}
    return lines({key: names[sender], under: wrap(message)} for sender, message in zip(SENDERS, TALK, strict=True))


def check(text):
    return mcpmint.check(io.BytesIO(text if isinstance(text, bytes) else text.encode()))


FORMS = {
    "BOM": "\ufeff" + lines(TALK),
    "CRLF": lines(TALK).replace("\n", "\r\n"),
    "blank lines": "\n \n" + lines(TALK).replace("\n", "\n\n"),
    "no last newline": lines(TALK).rstrip("\n"),
    "joined files": lines(TALK[:2]) + "\ufeff" + lines(TALK[2:]),
    "pretty": lines(TALK, indent=2),
    "array": json.dumps(TALK),
    "pretty array": json.dumps(TALK, indent="\t") + "\n",
    "from": labelled("from", "client", "server"),
    "arrows": labelled("direction", "client->server", "client<-server"),
    "short": labelled("dir", "c2s", "S->C", "msg"),
    "to": labelled("direction", "to_server", "to_client", "payload"),
    "relative": labelled("direction", "out", "in"),
    "as text": labelled("direction", "recv", "send", "data", json.dumps),
    "a side's view": labelled("direction", "server_recv", "server_send"),
    "any key": labelled("role", "client", "server", "body"),
    "no direction": labelled("source", "proxy", "proxy", "raw", json.dumps),
    "under its sender": lines({sender: message} for sender, message in zip(SENDERS, TALK, strict=True)),
    "in pairs": lines([{"request": TALK[0], "response": TALK[1]}, TALK[2], {"request": TALK[3], "response": TALK[4]}]),
    "twice": lines({"raw": json.dumps(message), "parsed": message} for message in TALK),
    "inline": lines(message | {"direction": sender} for sender, message in zip(SENDERS, TALK, strict=True)),
}


@pytest.mark.parametrize("chunk", [7, reader.CHUNK])
@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_the_file_changes_nothing(form, chunk, monkeypatch):
    monkeypatch.setattr(reader, "CHUNK", chunk)
    report, plain = check(FORMS[form]), mcpmint.check(TALK)
    assert [(f.rule, f.text) for f in report.findings] == [(f.rule, f.text) for f in plain.findings] != []
    assert report.traffic == plain.traffic


def test_a_finding_has_the_line_where_its_message_starts():
    text = json.dumps(TALK, indent=2)
    starts = [number for number, line in enumerate(text.split("\n"), 1) if line == "  {"]
    assert check(text).findings[0].line == starts[-1]


@pytest.mark.parametrize(
    "junk", ["Server started", "[INFO] ready", '{"jsonrpc":"2.0","id":', '{"a":"cut', "42", "{'a': 1}", "[" * 100_000]
)
@pytest.mark.parametrize("at", [1, 3])
def test_a_line_that_is_not_json_costs_only_itself(junk, at):
    report = check(lines(TALK[:at]) + junk + "\n" + lines(TALK[at:]))
    assert [(f.line, f.rule) for f in report.findings] == [(at + 1, "not-json"), (6, "other-revision")]


def test_a_prefix_is_named():
    assert check("--> " + lines(TALK[:1])).findings[0].reason == "not JSON: other text stands before the object"


def test_a_banner_in_brackets_is_not_an_array():
    assert [f.line for f in check("[INFO] ready\n" + lines(TALK)).findings] == [1, 6]


def test_a_broken_pretty_message_is_one_finding():
    broken = json.dumps(request(5, "tools/call", name="t", arguments={"a": [1]}), indent=2).replace('"t"', "t")
    report = check(lines(TALK[:3], indent=2) + broken + "\n" + lines(TALK[3:], indent=2))
    assert [f.rule for f in report.findings] == ["not-json", "other-revision"]


def test_bad_bytes_are_never_read_as_other_text():
    report = check(lines(TALK).encode().replace("é".encode(), b"\xe9"))
    assert (5, "not UTF-8") in [(f.line, f.reason) for f in report.findings]


def test_an_array_that_is_cut_off_keeps_its_messages():
    report = check(json.dumps(TALK, indent=1)[:-1])
    assert (report.messages, report.findings[-1].reason) == (5, "not JSON: the array is never closed")


def test_a_batch_on_the_first_line_is_not_the_whole_file():
    report = mcpmint.check(io.StringIO(lines([[TALK[3]], [TALK[4]]])), revision=OLD)
    assert [f.lines for f in report.findings if "batches" in f.reason] == [[1, 2]]


def test_a_message_over_the_limit_is_skipped(monkeypatch):
    monkeypatch.setattr(reader, "MAX_LENGTH", 200_000)
    report = check(lines([*TALK[:3], {"a": "x" * 500_000}, *TALK[3:]]))
    assert (report.messages, report.findings[0].line, "over the limit" in report.findings[0].reason) == (5, 4, True)


def test_a_newer_format_is_refused():
    with pytest.raises(ValueError, match="format 2 is newer"):
        mcpmint.check([{"format": 2, "message": {}}])


def test_lines_that_were_read_already():
    text = "\ufeff" + lines(TALK)
    assert [mcpmint.check(split).messages for split in (text.split("\n"), text.encode().split(b"\n"))] == [5, 5]


def test_the_callers_file_stays_open():
    file = io.BytesIO(lines(TALK).encode())
    mcpmint.check(file)
    assert not file.closed
