from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.programs import require
from tests.web.conftest import ADMIN

QUIET = (
    "--disable-background-networking --disable-component-update --disable-sync --no-first-run "
    "--disable-quic"
).split()
PATIENT = {"timeout": 30_000}


@contextmanager
def signed_in(port):
    chromium = require("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = browser.new_page(base_url=f"http://127.0.0.1:{port}")
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.goto("/")
        page.get_by_label("Token").fill(ADMIN)
        page.keyboard.press("Enter")
        page.wait_for_url("/")
        yield page
        browser.close()
        assert not errors


def shows(page, selector, text):
    expect(page.locator(selector)).to_contain_text(text, **PATIENT)
    assert page.locator("#planted").count() == 0
