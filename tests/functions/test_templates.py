import random
import re

import pytest

from mcpmint.functions import TemplateIndex, UriTemplate
from mcpmint.functions.templates import MAX_URI_LENGTH


@pytest.mark.parametrize(
    ("template", "uri", "values"),
    [
        ("x://{id}", "x://a%20b%2Fc", {"id": "a b/c"}),
        ("x://{id}", "x://me@host:1,2", {"id": "me@host:1,2"}),
        ("x://{id}", "x://a/b", None),
        ("x://{id}", "x://a?b", None),
        ("x://{id}", "x://", None),
        ("x://{id}", "x://%ff", None),
        ("x://{id}", "x://\ud800", None),
        ("x://{id}/a", "x://1/a\n", None),
        ("x://é/{id}", "x://%C3%A9/ü", {"id": "ü"}),
        ("x://a.b/{id}", "x://aXb/1", None),
        ("x://{+path}/edit", "x://a/edit/b/edit", {"path": "a/edit/b"}),
        ("x://{+path}{?v}", "x://a/b?v=1", {"path": "a/b", "v": "1"}),
        ("x://{+path}{#part}", "x://a?b#c/d", {"path": "a?b", "part": "c/d"}),
        ("x://{name}.{ext}", "x://a.tar.gz", {"name": "a.tar", "ext": "gz"}),
        ("x://{name}{.ext}", "x://a.txt", {"name": "a", "ext": "txt"}),
        ("x://{name}{.ext}", "x://a", {"name": "a"}),
        ("x://{a,b}", "x://1,2", {"a": "1", "b": "2"}),
        ("x://r{/a,b}", "x://r/1", {"a": "1"}),
        ("x://r{/a,b}", "x://r/1/2", {"a": "1", "b": "2"}),
        ("x://r{/a*}/end", "x://r/1/2%2F3/end", {"a": ["1", "2/3"]}),
        ("x://r{/a*}", "x://r", {}),
        ("x://r{;a,b}/z", "x://r;b=2;a/z", {"a": "", "b": "2"}),
        ("x://r{?a,b}{&c}", "x://r?c=3&a=1%262+", {"a": "1&2+", "c": "3"}),
        ("x://r{?a}", "x://r", {}),
        ("x://r{?a}", "x://r?typo=1", None),
        ("x://r{?a}", "x://r?a=1&a=2", None),
        ("x://r{?a*}", "x://r?a=1&a=2", {"a": ["1", "2"]}),
        ("x://r{?a,rest*}", "x://r?k=v&a=1", {"a": "1", "rest": {"k": "v"}}),
        ("x://r?q={q}{&n}", "x://r?q=a&n=2", {"q": "a", "n": "2"}),
        ("x://{w:1}/{w}", "x://c/cat", {"w": "cat"}),
        ("x://{w:1}/{w}", "x://d/cat", None),
        ("x://{w:2}", "x://cat", None),
        ("x://{w:2}-{rest}", "x://%C3%A9b-c-d", {"w": "éb", "rest": "c-d"}),
        ("x://{id}{;a,b}", "x://7;a=1;b=2", {"id": "7", "a": "1", "b": "2"}),
        ("x://{id}/r{;a}", "x://7;8/r", {"id": "7;8"}),
        ("x://r{.a,b}", "x://r.tar.gz.sig", {"a": "tar", "b": "gz.sig"}),
    ],
)
def test_match(template, uri, values):
    assert UriTemplate(template).match(uri) == values
    index = TemplateIndex()
    index.add(UriTemplate(template), "it")
    assert index.match(uri) == (None if values is None else ("it", values))


@pytest.mark.parametrize("template", ["x://{", "x://}", "x://{}", "x://{a b}", "x://{=a}", "x://{a:0}", "x://{a}{b}"])
def test_malformed(template):
    with pytest.raises(ValueError, match="URI template"):
        UriTemplate(template)


def random_template(rng):
    """A template with a regular expression that means the same."""
    template, pattern = "x:", "x:"
    for name in "pqr"[: rng.randint(1, 3)]:
        literal = "".join(rng.choices("ab/-", k=rng.randint(1, 3)))
        operator, values = rng.choice([("", "[^/]+"), ("+", ".+")])
        template += f"{{{operator}{name}}}{literal}"
        pattern += f"(?P<{name}>{values}){literal}"
    return template, re.compile(pattern)


def test_matching_and_the_index_agree_with_regular_expressions():
    rng = random.Random(1)
    matches = 0
    for _ in range(150):
        patterns = dict(random_template(rng) for _ in range(4))
        index = TemplateIndex()
        for template in patterns:
            index.add(UriTemplate(template), template)
        for _ in range(20):
            uri = "x:" + "".join(rng.choices("ab/-", k=rng.randint(0, 10)))
            expected = {key: found.groupdict() for key, regex in patterns.items() if (found := regex.fullmatch(uri))}
            assert {key: values for key in patterns if (values := UriTemplate(key).match(uri))} == expected
            assert index.match(uri) in (list(expected.items()) or [None])
            matches += len(expected)
    assert matches > 200


def test_input_that_would_stall_a_backtracking_matcher():
    template = UriTemplate("x://" + "-".join(f"{{+v{n}}}" for n in range(12)) + "-{last}!")
    assert template.match("x://" + "-" * 60_000 + "/!") is None
    assert template.match("x://" + "-" * 60_000 + "!")["last"] == "-"
    assert template.match("x://" + "-" * MAX_URI_LENGTH + "!") is None


@pytest.mark.parametrize("form", ["x://t%d/{id}", "x://{id}/t%d", "x://t%dv{id}", "x://{id}v%d", "s%d://{id}"])
def test_the_index_tries_few_templates(form, monkeypatch):
    index = TemplateIndex()
    for n in range(2000):
        index.add(UriTemplate(form % n), n)
    tried = []
    match = UriTemplate.match
    monkeypatch.setattr(UriTemplate, "match", lambda self, uri: tried.append(self) or match(self, uri))
    assert index.match((form % 1999).format(id="q")) == (1999, {"id": "q"})
    assert index.match("x://nothing/here") is None
    assert len(tried) < 5


def test_precedence_replacement_and_removal():
    index = TemplateIndex()
    for template in ("x://{+any}", "x://{one}", "x://{+dir}/info"):
        index.add(UriTemplate(template), template)
    assert index.match("x://a")[0] == "x://{one}"
    assert index.match("x://a/info")[0] == "x://{+dir}/info"
    index.add(UriTemplate("x://{one}"), "new")
    assert index.match("x://a")[0] == "new"
    index.remove("x://{one}")
    assert index.match("x://a")[0] == "x://{+any}"
    assert len(index) == 2
