import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import QUIET_CHROMIUM, program


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium", "chromium"), args=QUIET_CHROMIUM)
        yield browser
        browser.close()
