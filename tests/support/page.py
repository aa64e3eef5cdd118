"""What a user does on the service's page."""

import re

import pytest

from support.server import TOKEN

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=120_000)


def sign_in(page, token=TOKEN):
    page.fill("#token", token)
    page.keyboard.press("Enter")


def choose(page, model, name="m.onnx"):
    file = {"name": name, "mimeType": "application/x-onnx", "buffer": model.SerializeToString()}
    page.set_input_files("#model", [file])
    expect(page.locator("#submit")).to_be_enabled()


def choose_folder(page, field, folder):
    page.locator(f"div:has(> label > [name={field}])").get_by_label("a whole folder").check()
    page.set_input_files(f"[name={field}]", folder)


def fill(page, **settings):
    """Open each one's fold, type it, and close the fold again."""
    for name, value in settings.items():
        summary = page.locator(f"details:has([name={name}]) summary")
        if not page.is_visible(f"[name={name}]"):
            summary.click()
        page.fill(f"[name={name}]", value)
        summary.click()


def size(page, label):
    return page.locator("#inputs").get_by_label(label, exact=True)


def refusal(page):
    page.click("#submit")
    return page.locator("#form-error:visible").inner_text()


def started(page):
    """Submit the form, and return the sweep's id."""
    page.click("#submit")
    page.locator("#form-error:visible, #sweep:visible").wait_for()
    assert not page.locator("#form-error:visible").all_inner_texts()
    return page.url.rpartition("#")[2]


def assert_in_page_words(text, *folders):
    """It names no command, no flag and none of these folders."""
    assert not re.findall(r"\btune [a-z]+|(?<![\w-])--[a-z][\w-]*", text)
    assert not [folder for folder in folders if str(folder) in text]
