"""The static site in a real browser, from disk and under a sub-path on loopback."""

import itertools
import json
import re
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import quote, urljoin

import nbformat
import pandas as pd
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from cmlib.cli import main
from cmlib.cli.chapters import find_chapters
from cmlib.course.playground import playground
from cmlib.display.views import VALUES
from cmlib.storage import checkout

pytestmark = pytest.mark.slow

CUT_OFF = """[...document.querySelectorAll("article table, article img, article pre")]
    .filter((each) => innerWidth > 600 || each.tagName !== "PRE")  // on a phone, code scrolls
    .filter((each) => each.getBoundingClientRect().left + Math.max(each.scrollWidth, each.clientWidth)
        > document.querySelector("article").getBoundingClientRect().right + 1)
    .map((each) => each.outerHTML.slice(0, 100))"""
expect = pytest.importorskip("playwright.sync_api").expect
CHAPTERS = [c for c in find_chapters() if c.name != "09_appendix"]  # which has no explorer


def stored_values(chapter):
    outputs = [o for cell in nbformat.read(chapter.path, 4).cells for o in cell.get("outputs", [])]
    (values,) = [o.data[VALUES] for o in outputs if VALUES in o.get("data", {})]
    return json.loads(values)


def check_chapter(page, chapter, address):
    """test_page.py checks the explorer of a model. One of results must show what Python stored."""
    page.goto(address)
    values, sliders = stored_values(chapter), page.locator(".explorer input").all()

    def assert_agrees():
        if "frames" in values:
            settings = list(itertools.product(*(range(len(each[1])) for each in values["sliders"])))
            chosen = settings.index(tuple(int(slider.input_value()) for slider in sliders))
            assert page.locator(".sentence").inner_text() == values["frames"][chosen][2]

    assert_agrees()
    for slider in sliders[:2]:
        drawn = set()
        for key in ("End", "Home"):
            slider.press(key)
            assert_agrees()
            drawn.add(page.locator(".chart, .models").inner_html())
        assert len(drawn) == 2
    page.goto(urljoin(address, "glossary.html"))
    page.go_back()
    page.wait_for_timeout(100)
    assert_agrees()

    article = page.locator("article")
    alts = [image.get_attribute("alt") for image in article.locator("img").all()]
    assert len(set(alts)) == len(alts) > 0 and min(map(len, alts)) > 20
    assert article.locator("math").count() and article.locator("details.code").count()
    assert not re.search(r"\$|\\[a-z]{3}", "".join(article.locator("p").all_inner_texts()))
    assert "Not answered yet" not in article.inner_text()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_the_site_works_from_disk_and_under_a_sub_path(
    page, tmp_path, capfd, check_copies, check_links
):
    site, problems = tmp_path / "project", []
    assert main(["site", "--out", str(site)]) == 0 and "WARNING" not in capfd.readouterr().err
    check_copies(site / "notebooks")
    page.set_viewport_size({"width": 390, "height": 800})
    page.on("pageerror", lambda error: problems.append(error))
    page.on("response", lambda r: r.status < 400 or "favicon" in r.url or problems.append(r.url))
    for chapter in CHAPTERS:
        check_chapter(page, chapter, (site / f"{chapter.name}.html").as_uri())
    page.goto((site / "search.html").as_uri() + "?q=Branson")
    page.locator("#search-results a[href*='07_limits']").first.wait_for()
    for term in ("ceiling", "L_int", "ledger"):
        page.goto((site / "search.html").as_uri() + f"?q={term}")
        page.locator("#search-results li a").first.click()
        expect(page.get_by_role("heading", name=re.compile(f"^{term}", re.I))).to_be_in_viewport()
        assert "glossary" in page.url
    narrow = [(390, name) for name in ("index", "glossary", "ledger", "04_incomplete_cub")]
    for width, name in narrow + [(1280, path.stem) for path in site.glob("*.html")]:
        page.set_viewport_size({"width": width, "height": 720})
        page.goto((site / f"{name}.html").as_uri())
        page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
        assert page.evaluate(CUT_OFF) == [], (name, width)
    page.goto((site / "index.html").as_uri())
    assert (site / "index.html").stat().st_size < 1.5e6
    assert page.locator(".sentence").bounding_box()["y"] < 2 * 720
    stories = playground()
    for name, setting in stories.stories.items():
        page.get_by_role("button", name=name).press("Enter")
        assert page.locator(".sentence").inner_text() == stories.frames[setting][1]
    page.get_by_role("link", name="correct a model yourself").click()
    expect(page.get_by_text("Before you press")).to_be_in_viewport()
    expect(page.locator(".model").last).to_be_in_viewport()
    for width in (1280, 600):  # in the narrower window, a panel wraps
        page.set_viewport_size({"width": width, "height": 720})
        assert (
            len({round(each.bounding_box()["width"]) for each in page.locator(".model").all()}) == 1
        )
    page.set_viewport_size({"width": 390, "height": 800})

    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    )
    Thread(target=server.serve_forever, daemon=True).start()
    try:
        check_links(site, base := f"http://127.0.0.1:{server.server_port}/project/")
        check_chapter(page, CHAPTERS[1], f"{base}{CHAPTERS[1].name}.html")
    finally:
        server.shutdown()
    home = (site / "index.html").read_text("utf-8")
    assert all(
        f'href="{to}"' in home for to in ("audit.html", "#limits", "#citing", "CITATION.cff")
    )
    assert all(to in home for to in ("CHANGELOG.html", "LICENSE.txt", "core/__init__.py.txt"))
    figures = checkout() / "figures"
    for provenance in (p for p in figures.glob("*/provenance.json") if "--" not in p.parent.name):
        for file in (provenance, *provenance.parent.glob("*.csv")):
            assert (site / file.relative_to(checkout())).is_file()
    assert problems == []


def test_a_link_from_jupyter_finds_its_section_and_headings_stand_above_their_numbers(
    page, tmp_path
):
    heading = "Is L_int missing, or misread?"
    table = pd.DataFrame({"A long heading": [1.5], "B": [123456.75]}, index=["model"])
    outputs = [
        new_output("display_data", {"text/html": html})
        for html in (table.to_html(), table.style.to_html())
    ]
    anchor, filler = heading.replace(" ", "-"), "\n\ntext" * 50
    text = (
        f"# Mine\n\n[far](01_mine.ipynb#{anchor}) [near](#{quote(anchor)}){filler}\n\n## {heading}"
    )
    cells = [new_markdown_cell(text), new_code_cell("table", outputs=outputs)]
    nbformat.write(new_notebook(cells=cells), tmp_path / "01_mine.ipynb")
    assert main(["site", "--notebooks", str(tmp_path), "--out", str(tmp_path / "site")]) == 0
    for name in ("far", "near"):
        page.goto((tmp_path / "site" / "01_mine.html").as_uri())
        page.get_by_role("link", name=name, exact=True).click()
        expect(page.get_by_role("heading", name=heading)).to_be_in_viewport()
    right_edge = """(cell) => { const text = new Range(); text.selectNodeContents(cell);
        return Math.round(text.getBoundingClientRect().right) }"""
    for shown_table in page.locator(".wide table").all():
        edges = [cell.evaluate(right_edge) for cell in shown_table.locator("th, td").all()]
        assert edges[1:3] == pytest.approx(edges[4:], abs=1)


def test_the_site_refuses_a_strangers_folder_and_keeps_an_edit_in_its_own(tmp_path, capsys):
    nbformat.write(new_notebook(cells=[new_markdown_cell("# Mine")]), tmp_path / "01_mine.ipynb")
    command, out = ["site", "--notebooks", str(tmp_path), "--out"], tmp_path / "out"
    assert main([*command, str(tmp_path)]) == 2 and "new or empty" in capsys.readouterr().err
    assert main([*command, str(out)]) == 0
    (out / "notebooks/01_mine.ipynb").write_text("my answers")
    assert main([*command, str(out)]) == 0 and "are kept in" in capsys.readouterr().err
    assert [p.read_text() for p in out.glob(".cmlib-backups/*/**/*.*")] == ["my answers"]
    assert nbformat.read(out / "notebooks/01_mine.ipynb", 4).cells[0].source == "# Mine"
