"""The sliders in JupyterLab, in a real browser."""

import os
import re
import secrets
import socket
import subprocess
import sys
import time

import nbformat
import pytest

from cmlib.cli.chapters import find_chapters

pytestmark = pytest.mark.slow

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=60_000)
KERNEL = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"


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


def command(page, name):
    page.evaluate(f"void window.jupyterapp.commands.execute('{name}')")


def assert_asleep(page):
    """The picture and its line are in view, and no widget and no error is."""
    note = page.locator(".jp-OutputArea-child", has_text="To wake its sliders")
    note.scroll_into_view_if_needed()
    expect(note).to_be_visible()
    expect(note.locator("xpath=following-sibling::*").locator("img")).to_be_visible()
    assert not re.search(
        "Error displaying widget|Loading widget", page.locator("body").inner_text()
    )
    assert page.locator(".noUi-handle:visible").count() == 0


def test_an_explorer_wakes_answers_and_is_a_picture_again_after_a_shutdown(page, lab):
    page.goto(lab)
    page.wait_for_function(f"{KERNEL}?.connectionStatus === 'connected'")
    assert_asleep(page)  # as a fresh copy is
    command(page, "notebook:run-all-cells")
    handles, panel = page.locator(".noUi-handle"), page.locator(".classes").first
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

    page.wait_for_function(f"{KERNEL}?.status === 'idle'")
    page.evaluate("window.jupyterapp.shell.currentWidget.context.save()")
    page.evaluate("window.jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    assert_asleep(page)  # without leaving the tab
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(lab)
    page.get_by_text("model not found").wait_for(state="attached")  # it is there, and must not show
    assert_asleep(page)
