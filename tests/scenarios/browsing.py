"""Opens kerntap's pages in Chromium, with no network."""

import json
import re
import shutil
from contextlib import contextmanager

import pytest
from made_traces import succeed
from playwright.sync_api import sync_playwright


@contextmanager
def chromium():
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline)


@contextmanager
def opened(browser, path, **options):
    """The page must give no error, dialog or message, and ask for nothing but itself."""
    page = browser.new_page(offline=True, viewport={"width": 1300, "height": 1100}, **options)
    happenings = []
    for kind in ("pageerror", "dialog", "console", "request"):
        page.on(kind, lambda what, kind=kind: happenings.append(kind if kind == "request" else str(what)))
    page.goto(path.as_uri())
    try:
        yield page
        assert page.locator("img").count() == 0
    finally:
        page.close()
        assert happenings == ["request"], happenings


def page_of(made, folder, *options):
    succeed("report", made.save(folder / "trace.json"), "--html", folder / "page.html", *options)
    return folder / "page.html"


def data_of(path):
    return json.loads(re.search(r'(?s)type="application/json">(.*?)</script>', path.read_text())[1])


def painted(page):
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


def point_of(page, name, kind):
    """Where the middle of the first such span in view is on the canvas."""
    painted(page)
    return page.evaluate(
        """([name, kind]) => {
          const {painter, view} = timelinePanel;
          const spans = spansLike((what) => what.name === name && what.kind === kind);
          const span = spans.find(({start}) => start >= view.from);
          return {x: painter.xOf((span.start + span.end) / 2), y: painter.yOf(span.lane, span.row) + 14};
        }""",
        [name, kind],
    )


def colour_at(page, point):
    painted(page)
    return page.evaluate(
        """({x, y}) => {
          const pen = new OffscreenCanvas(1, 1).getContext("2d");
          pen.drawImage(timelinePanel.canvas, -Math.round(x), -y);
          return [...pen.getImageData(0, 0, 1, 1).data];
        }""",
        point,
    )


def shown_time(page):
    """In microseconds since the trace began."""
    return page.evaluate("[timelinePanel.view.from / 1000, timelinePanel.view.to / 1000]")


def selection(page):
    terms = page.locator("#selection dt").all_text_contents()
    return dict(zip(terms, page.locator("#selection dd").all_text_contents(), strict=True))
