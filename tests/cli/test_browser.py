"""The sliders in JupyterLab, in a real browser."""

import re
import sys

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from cmlib.cli.chapters import find_chapters

pytestmark = pytest.mark.slow

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=60_000)
KERNEL = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"


# As on CUB: 22 concepts in 7 groups, 200 classes with long names, and an upright picture.
LIKE_CUB = """
import time, torch, cmlib
from dataclasses import replace
from PIL import Image
from cmlib.progress import progress

sizes = 3, 4, 3, 2, 5, 3, 2
names = [f"has_part_{g}_color::shade_{i}" for g, n in enumerate(sizes) for i in range(n)]
y = torch.arange(1000) % 200
data = cmlib.make_dataset(
    torch.randn(1000, 8), (torch.rand(200, 22) < 0.3)[y], y, concept_names=names,
    class_names=[f"{i:03}.Black_throated_Blue_Warbler" for i in range(200)],
)
data = replace(data, pictures={"test": lambda i: Image.radial_gradient("L").resize((330, 500))})
models = {n: cmlib.train(data, cmlib.Recipe(model=n, epochs=1)) for n in ("joint", "hybrid", "cem")}
for _ in progress("Waiting", range(15)):  # long enough for a bar
    time.sleep(0.1)
"""


@pytest.fixture
def open_in_lab(page, jupyter, tmp_path):
    def open_(notebook):
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
        nbformat.write(notebook, tmp_path / "chapter.ipynb")
        page.goto(address := jupyter([sys.executable, "-m", "jupyterlab"], "chapter.ipynb"))
        page.wait_for_function(f"{KERNEL}?.connectionStatus === 'connected'")
        return address

    return open_


def command(page, name):
    page.evaluate(f"void window.jupyterapp.commands.execute('{name}')")


def assert_asleep(page):
    """The picture and its line are in view, and no widget and no error is."""
    note = page.locator(".jp-OutputArea-child", has_text="To wake its sliders")
    note.scroll_into_view_if_needed()
    expect(note).to_be_visible()
    expect(note.locator("xpath=following-sibling::*").locator(".classes").first).to_be_visible()
    assert not re.search(
        "Error displaying widget|Loading widget", page.locator("body").inner_text()
    )
    assert page.locator(".noUi-handle:visible").count() == 0


def test_a_chapters_explorer_wakes_and_answers(page, open_in_lab):
    notebook = find_chapters(["01"])[0].read()
    for cell in notebook.cells:
        cell.source = cell.source.replace('profile = "laptop"', 'profile = "smoke"')
    open_in_lab(notebook)
    assert_asleep(page)  # as a fresh copy is
    command(page, "notebook:run-all-cells")
    handles, panel = page.locator(".noUi-handle"), page.locator(".cmlib-awake .classes").first
    handle = handles.first
    handle.scroll_into_view_if_needed()
    expect(page.get_by_text("To wake its sliders")).to_be_hidden()
    start = handle.get_attribute("aria-valuenow")
    for direction in (-1, 1):
        before = panel.inner_text()
        handle.hover()
        page.mouse.down()
        page.mouse.move(
            handle.bounding_box()["x"] + 300 * direction, handle.bounding_box()["y"], steps=4
        )
        page.mouse.up()
    expect(handle).to_have_attribute("aria-valuenow", "1.0")
    expect(panel).not_to_have_text(before, use_inner_text=True)
    page.get_by_role("button", name="Reset").click()
    expect(handle).to_have_attribute("aria-valuenow", start)

    for _ in range(3):  # two presses, with no time between them for the kernel to answer
        page.evaluate(
            """["Next misclassified", "Correct all"].forEach((name) =>
                [...document.querySelectorAll("button")].find((b) => b.textContent === name).click())"""
        )
        page.wait_for_timeout(1500)  # for any echo to come back
        truths = page.locator(".cmlib-awake").get_by_text("truth:").all_inner_texts()
        assert len(truths) == 5
        for each, truth in zip(handles.all(), truths, strict=True):
            expect(each).to_have_attribute("aria-valuenow", "1.0" if "present" in truth else "0.0")
    assert page.locator("[data-mime-type='application/vnd.jupyter.error']").count() == 0


def test_a_large_explorer_fits_the_screen_and_is_a_picture_once_its_kernel_is_gone(
    page, open_in_lab
):
    cells = [new_code_cell(LIKE_CUB), new_code_cell("cmlib.InterventionExplorer(models, data)")]
    address = open_in_lab(new_notebook(cells=cells))
    command(page, "notebook:run-all-cells")
    explorer = page.locator(".cmlib-awake")
    explorer.get_by_role("button", name="Correct all").click()
    explorer.locator(".noUi-handle").last.scroll_into_view_if_needed()
    explorer.evaluate("each => each.scrollIntoView()")
    parts = explorer.locator(
        "img, .classes, button:text('Correct all'), button:text('Reset')"
    ).all()
    assert len(parts) == 6
    for part in (*parts, explorer.locator(".noUi-handle").last):
        expect(part).to_be_in_viewport(ratio=0.99)

    page.wait_for_function(f"{KERNEL}?.status === 'idle'")
    assert page.locator("[data-mime-type='application/vnd.jupyter.stderr']").count() == 0
    command(page, "kernelmenu:reconnect-to-kernel")
    page.wait_for_timeout(4000)  # longer than the explorer waits before it falls asleep
    panel = explorer.locator(".classes").first
    before = panel.inner_text()
    explorer.get_by_role("button", name="Reset").click()
    expect(panel).not_to_have_text(before, use_inner_text=True)

    page.evaluate("window.jupyterapp.shell.currentWidget.context.save()")
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(address)  # the kernel lives on, and so do the sliders
    expect(explorer).to_be_visible()
    page.evaluate("window.jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    assert_asleep(page)  # without leaving the tab
    page.get_by_role("button", name=re.compile("^Restart the kernel( \\(|$)")).click()
    page.wait_for_function(f"{KERNEL}?.status === 'idle'")
    assert_asleep(page)
    page.goto(address)
    page.get_by_text("model not found").wait_for(state="attached")  # it is there, and must not show
    assert_asleep(page)
