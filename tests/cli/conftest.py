import os
import shutil
from urllib.parse import unquote, urldefrag, urljoin, urlparse

import nbformat
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from PIL import Image

from cmlib.cli.chapters import find_chapters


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


@pytest.fixture
def check_copies():
    def code(notebook):
        return [cell.source for cell in notebook.cells if cell.cell_type == "code"]

    def check(folder):
        """Every chapter is there, is valid, has its source's code, and has no dead link."""
        for chapter in find_chapters():
            copy = nbformat.read(folder / chapter.path.name, 4)
            nbformat.validate(copy)
            assert code(copy) == code(nbformat.read(chapter.path, 4))
            assert "](../" not in nbformat.writes(copy)

    return check


@pytest.fixture
def check_links():
    def check(site, base="http://127.0.0.1/project/"):
        """Every link leads to a file inside the site, with its anchor. Pictures and tables open."""
        pages = {
            base + page.name: BeautifulSoup(page.read_text("utf-8"), "html.parser")
            for page in site.glob("*.html")
        }
        assert len(pages) > len(find_chapters())
        for address, soup in pages.items():
            for tag in soup.select("[href], [src]"):
                target, anchor = urldefrag(urljoin(address, tag.get("href", tag.get("src"))))
                if target.startswith("https:") and tag.name == "a":
                    continue
                assert target.startswith(base), (address, target)
                file = site / unquote(urlparse(target.removeprefix(base)).path)
                assert file.is_file(), (address, target)
                assert not anchor or pages[target].find(id=unquote(anchor)), (address, anchor)
        for picture in site.rglob("*.png"):
            Image.open(picture).load()
        for table in site.rglob("*.csv"):
            assert len(pd.read_csv(table))

    return check
