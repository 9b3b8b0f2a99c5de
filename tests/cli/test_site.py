"""The static site in a real browser, from disk and under a sub-path on loopback."""

import io
import itertools
import json
import re
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import quote, urljoin

import nbformat
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

import cmlib
from cmlib.cli import main
from cmlib.cli.chapters import find_chapters
from cmlib.course import explorers
from cmlib.display.views import VALUES
from cmlib.storage import checkout

pytestmark = pytest.mark.slow

NASTY = "<script>document.title='ran'</script>$a$&amp;"
CUT_OFF = """[...document.querySelectorAll("article table, article img, article pre")]
    .filter((each) => innerWidth > 600 || each.tagName !== "PRE")  // on a phone, code scrolls
    .filter((each) => each.getBoundingClientRect().left + Math.max(each.scrollWidth, each.clientWidth)
        > document.querySelector("article").getBoundingClientRect().right + 1)
    .map((each) => each.outerHTML.slice(0, 100))"""
expect = pytest.importorskip("playwright.sync_api").expect
CHAPTERS = find_chapters()[:8]  # the appendix has no explorer


def stored_values(chapter):
    outputs = [o for cell in nbformat.read(chapter.path, 4).cells for o in cell.get("outputs", [])]
    (values,) = [o.data[VALUES] for o in outputs if VALUES in o.get("data", {})]
    return json.loads(values)


def shown(page):
    """Each model's classes and percentages."""
    cells = [panel.locator("span").all_inner_texts() for panel in page.locator(".model").all()]
    return [
        [(name.removeprefix("✓ "), float(p[:-1])) for name, p in zip(c[::2], c[1::2], strict=True)]
        for c in cells
    ]


def expected(values, positions):
    """What Python says for these positions of a chapter's sliders."""
    if "drawing" not in values:
        place = list(itertools.product(range(3), repeat=len(positions))).index(tuple(positions))
        tops = [model[place] for model in values["samples"][0]["answers"]]
        return [[(values["classes"][y], p / 10) for y, p in top] for top in tops]
    table = pd.read_json(io.StringIO(values["table"]), orient="split", precise_float=True)
    chosen = {
        name: sorted(set(table[name]))[at]
        for name, at in zip(values["sliders"], positions, strict=True)
    }
    return getattr(explorers, values["drawing"])(Figure().subplots(), table, **chosen)


def check_chapter(page, chapter, address):
    page.goto(address)
    values, sliders = stored_values(chapter), page.locator(".explorer input").all()

    def assert_agrees():
        found = page.locator(".sentence").inner_text() if "drawing" in values else shown(page)
        assert found == expected(values, [int(slider.input_value()) for slider in sliders])

    assert_agrees()
    for slider, key in itertools.product(sliders[:2], ("End", "Home")):
        slider.press(key)
        assert_agrees()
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
    page.goto((site / "search.html").as_uri() + "?q=Mahalanobis")
    page.locator("#search-results a[href*='07_limits']").first.wait_for()
    for term in ("share", "L_int", "ledger"):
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
    page.get_by_role("link", name="correct a model yourself").click()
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
    figures = checkout() / "figures"
    for provenance in (p for p in figures.glob("*/provenance.json") if "--" not in p.parent.name):
        for file in (provenance, *provenance.parent.glob("*.csv")):
            assert (site / file.relative_to(checkout())).is_file()
    assert problems == []


def test_a_page_agrees_with_the_models_themselves_and_names_stay_text(page, tmp_path, small):
    data = replace(small, class_names=[f"{NASTY}{y}" for y in range(128)])
    data = replace(data, concept_names=["<script>$a$&amp;", *small.concept_names[1:]])
    models = {
        name: cmlib.train(data, cmlib.Recipe(model=name, hidden=16, epochs=5))
        for name in ("joint", "cem")
    }
    output = new_output(
        "display_data",
        cmlib.InterventionExplorer(models, data)._repr_mimebundle_() | {"image/png": ""},
    )
    cells = [new_markdown_cell("# Mine"), new_code_cell("explorer", outputs=[output])]
    nbformat.write(new_notebook(cells=cells), tmp_path / "01_mine.ipynb")
    assert main(["site", "--notebooks", str(tmp_path), "--out", str(tmp_path / "site")]) == 0
    page.goto((tmp_path / "site" / "01_mine.html").as_uri())

    def assert_agrees(c):
        index = int(page.locator(".explorer").get_attribute("data-sample"))
        c = data.test.c[index] if c is None else torch.tensor(c)
        for found, model in zip(shown(page), models.values(), strict=True):
            b = model.intervene(model.encode(data.test.x[[index]]), c)
            top = model.predict(b).softmax(1)[0].topk(3)
            assert [name for name, _ in found] == [f"{NASTY}{y}" for y in top.indices]
            assert [p for _, p in found] == pytest.approx((100 * top.values).tolist(), abs=0.06)

    assert_agrees([torch.nan] * 5)
    for key, value in (("Home", 0.0), ("End", 1.0)):
        page.locator(".explorer input").nth(1).press(key)
        assert_agrees([torch.nan, value, *[torch.nan] * 3])
    for name in ("Next sample", "Correct all"):
        page.get_by_role("button", name=name).click()
    assert_agrees(None)
    assert page.title() != "ran" and "<script>$a$&amp;" in page.locator(".explorer").inner_text()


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
