"""The sliders in a real browser: in JupyterLab, and on the static site. Only loopback is reached."""

import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import time

import nbformat
import pytest
import torch

from cmlib.cli.chapters import find_chapters
from cmlib.cli.site import build_site, explorer

playwright = pytest.importorskip("playwright.sync_api")
NASTY = "<script>document.title='ran'</script>$a$&amp;"


@pytest.fixture
def page():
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
def lab(tmp_path):
    """The address of chapter 01, in the smoke profile, in a JupyterLab of our own."""
    notebook = nbformat.read(find_chapters(["01"])[0].path, 4)
    for cell in notebook.cells:
        cell.source = cell.source.replace('profile = "laptop"', 'profile = "smoke"')
    nbformat.write(notebook, tmp_path / "chapter.ipynb")
    settings = tmp_path / "settings" / "@jupyterlab" / "notebook-extension"
    settings.mkdir(parents=True)
    (settings / "tracker.jupyterlab-settings").write_text('{"windowingMode": "none"}')
    with socket.create_server(("127.0.0.1", 0)) as free:
        port, token = free.getsockname()[1], secrets.token_hex()
    flags = f"""--no-browser --allow-root --ip=127.0.0.1 --port={port} --IdentityProvider.token={token}
        --expose-app-in-browser --LabApp.news_url= --LabApp.extension_manager=readonly
        --LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"""
    folders = {
        "JUPYTERLAB_SETTINGS_DIR": str(tmp_path / "settings"),
        "JUPYTERLAB_WORKSPACES_DIR": str(tmp_path / "workspaces"),
    }
    command = [sys.executable, "-m", "jupyterlab", *flags.split()]
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | folders) as server:
        try:
            for _ in range(600):
                with socket.socket() as probe:
                    if server.poll() is not None or not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/lab/tree/chapter.ipynb?token={token}"
        finally:
            server.terminate()


def test_a_slider_in_jupyterlab_changes_the_prediction(page, lab):
    page.goto(lab)
    kernel = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
    page.wait_for_function(f"{kernel}?.connectionStatus === 'connected'")
    page.evaluate("void window.jupyterapp.commands.execute('notebook:run-all-cells')")
    handle, panel = page.locator(".noUi-handle").first, page.locator(".classes").first
    handle.scroll_into_view_if_needed()
    start = handle.get_attribute("aria-valuenow")
    for direction in (-1, 1):
        before = panel.inner_text()
        handle.hover()
        page.mouse.down()
        page.mouse.move(
            handle.bounding_box()["x"] + 300 * direction, handle.bounding_box()["y"], steps=4
        )
        page.mouse.up()
    playwright.expect(handle).to_have_attribute("aria-valuenow", "1.0")
    playwright.expect(panel).not_to_have_text(before, use_inner_text=True, timeout=60_000)
    page.get_by_role("button", name="Reset").click()
    playwright.expect(handle).to_have_attribute("aria-valuenow", start, timeout=60_000)
    assert page.locator("[data-mime-type='application/vnd.jupyter.error']").count() == 0


def test_the_site_works_from_disk_and_agrees_with_the_models(page, tmp_path, monkeypatch):
    models, data = explorer.standard_models(tiny=True)
    data.concept_names[0] = "<script>$a$&amp;"
    data.class_names[:] = [f"{NASTY}{y}" for y in range(128)]
    monkeypatch.setattr(explorer, "standard_models", lambda tiny: (models, data))
    site, problems = build_site(tmp_path / "site").parent, []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("requestfailed", lambda request: problems.append(request.url))

    def assert_agrees(c):
        index = int(page.locator("#explorer").get_attribute("data-sample"))
        c = data.test.c[index] if c is None else torch.tensor(c)
        for panel, model in zip(page.locator(".model").all(), models.values(), strict=True):
            b = model.intervene(model.encode(data.test.x[[index]]), c)
            top, cells = (
                model.predict(b).softmax(1)[0].topk(3),
                panel.locator("span").all_inner_texts(),
            )
            assert [text.removeprefix("✓ ") for text in cells[::2]] == [
                f"{NASTY}{y}" for y in top.indices
            ]
            shown = [float(text[:-1]) for text in cells[1::2]]
            assert shown == pytest.approx((100 * top.values).tolist(), abs=0.06)

    page.goto((site / "explorer.html").as_uri())
    assert_agrees([torch.nan] * 5)
    for key, value in (("Home", 0.0), ("End", 1.0)):
        page.locator("input").nth(1).press(key)
        assert_agrees([torch.nan, value, *[torch.nan] * 3])
    for name in ("Next bird", "Correct all"):
        page.get_by_role("button", name=name).click()
    assert_agrees(None)
    assert page.title() != "ran" and "<script>$a$&amp;" in page.locator("label").first.inner_text()

    for path in site.glob("[!e]*.html"):
        page.goto(path.as_uri())
        assert page.locator("input, script").count() == 0, "a dead control"
        for link in re.findall(r'href="(?!https?:|data:)([^"]*)"', path.read_text("utf-8")):
            name, _, anchor = link.partition("#")
            assert f'id="{anchor}"' in (site / (name or path)).read_text("utf-8") or not anchor, (
                link
            )
        if path.name[0] == "0":
            assert page.locator("math").count() and page.locator("img").count()
            assert not re.search(r"\$|\\[a-z]{3}", "".join(page.locator("p").all_inner_texts()))
    assert problems == []
