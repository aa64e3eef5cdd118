import shutil
from contextlib import contextmanager

import pytest

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@contextmanager
def open_page():
    """A page in headless Chromium. A dialog or a script error fails the test."""
    from playwright.sync_api import sync_playwright

    names = ("chromium", "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None) or pytest.skip("no Chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_QUIET)
        page, troubles = browser.new_page(), []
        page.set_default_timeout(120_000)
        page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
        page.on("pageerror", lambda error: troubles.append(error))
        yield page
        browser.close()
    assert not troubles


_MISPLACED = """() => {
  const boxes = (selector) => [...document.querySelectorAll(selector)]
    .map((node) => [node.textContent || node.outerHTML, node.getBoundingClientRect()])
    .filter(([, box]) => box.width > 1);
  const outside = boxes("body *").filter(([, box]) => box.left < 0 || box.right > innerWidth);
  const labels = boxes("svg text");
  const meet = (a, b) =>
    a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  const covered = labels.filter(([, a], i) => labels.slice(0, i).some(([, b]) => meet(a, b)));
  return [...outside, ...covered].map(([text]) => text.slice(0, 80));
}"""


def misplaced(page):
    """What lies off the side of the screen, and the labels of charts that cover another."""
    return page.evaluate(_MISPLACED)
