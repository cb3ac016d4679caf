from dataclasses import replace

import pytest

from mcpmint_codegen.diff import diff, to_html
from tests.diff.browser import CHROMIUM, Browser
from tests.diff.helpers import D, E, editable, load, mcpmint, report

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture
def page(browser, tmp_path):
    path = tmp_path / "changes.html"
    path.write_bytes(mcpmint("diff", D, E, "--format", "html").stdout_bytes)
    browser.open(path)
    return path


def shown(browser):
    return browser.evaluate(
        "[...document.querySelectorAll('.change')].filter(e => e.checkVisibility()).map(e => e.dataset.subject)"
    )


def subjects(**filters):
    return [change.subject for change in report(D, E).filter(**filters).changes]


def test_page_needs_nothing_else_and_has_no_errors(browser, page):
    assert shown(browser) == subjects()
    assert [event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")] == [page.as_uri()]
    assert browser.seen("Runtime.exceptionThrown") == browser.seen("Log.entryAdded") == []


def test_filters_agree_with_the_command(browser, page):
    browser.click("label:has([value=server])")
    assert shown(browser) == subjects(role="server")
    browser.click("label:has([value=compatible])")
    browser.click("#grid button[value='tools/list']")
    assert shown(browser) == subjects(role="server", methods=["tools/list"], severities=["breaking", "deprecation"])
    browser.click("#method")
    assert shown(browser) == subjects(role="server", severities=["breaking", "deprecation"])


def test_search(browser, page):
    browser.type("#search", "TTLMS required")
    assert shown(browser) == ["CacheableResult.ttlMs"]
    assert browser.evaluate("[...document.querySelectorAll('h3')].filter(e => e.checkVisibility()).length") == 1
    browser.type("#search", "zzz")
    assert (shown(browser), browser.evaluate("document.getElementById('empty').checkVisibility()")) == ([], True)


def test_grid_shows_a_methods_life(browser, page):
    row = "document.querySelector('#grid button[value=\"tasks/list\"]').closest('tr')"
    life = browser.evaluate(f"[...{row}.querySelectorAll('td')].map(cell => cell.className)")
    assert life[:5] == ["absent", "absent", "absent", "added", "removed"]


def test_page_fits_a_phone(browser, page):
    browser.open(page, width=390)
    assert browser.evaluate("document.documentElement.scrollWidth") <= 390


def test_schema_text_stays_text(browser, tmp_path):
    odd = "'\"></script><i id=markup>&amp;{{7*7}}"
    spec = replace(editable(E), name=odd)
    spec.definitions["Tool"]["properties"][odd] = {"type": "string"}
    spec.methods[odd] = replace(spec.methods["tools/list"], name=odd)
    path = tmp_path / "odd.html"
    path.write_bytes(to_html(diff(load(E), spec)).encode())
    browser.open(path)
    assert browser.evaluate("document.querySelectorAll('#markup').length") == 0
    assert odd in browser.evaluate("document.querySelector('h1').textContent")
    browser.type("#search", "<i id=markup>&amp;{{7*7}}")
    assert len(shown(browser)) == 2 and odd in shown(browser)
    assert browser.seen("Runtime.exceptionThrown") == []
