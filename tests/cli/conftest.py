import os
import shutil

import pytest


@pytest.fixture
def page():
    """A browser that can reach only loopback."""
    playwright = pytest.importorskip("playwright.sync_api")
    names = ("chromium", "chromium-browser", "google-chrome")
    with playwright.sync_playwright() as driver:
        path = next(filter(None, map(shutil.which, names)), driver.chromium.executable_path)
        if not os.path.exists(path) and not os.environ.get("CMLIB_TEST_BROWSER"):
            pytest.skip("there is no Chromium: install it, or run `playwright install chromium`")
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        page = driver.chromium.launch(executable_path=path, args=offline).new_page()
        page.set_default_timeout(120_000)
        yield page
