"""The wheel, in a new environment and an empty folder. It borrows this one's dependencies."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import nbformat
import pytest

from cmlib.cli import main
from cmlib.cli.chapters import find_chapters
from cmlib.storage import checkout


@pytest.fixture
def call(tmp_path):
    def call(*command):
        done = subprocess.run(command, cwd=tmp_path / "empty", capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    (tmp_path / "empty").mkdir()
    return call


@pytest.fixture
def command(tmp_path, call):
    """The installed `cmlib` command."""
    venv.create(tmp_path / "env", symlinks=True)
    python, pip = tmp_path / "env" / "bin" / "python", [sys.executable, "-m", "pip"]
    offline = "--no-deps", "--no-index"
    call(*pip, "wheel", *offline, "--no-build-isolation", "-w", tmp_path, checkout())
    call(*pip, "--python", python, "install", *offline, *tmp_path.glob("*.whl"))
    packages = Path(call(python, "-c", "import site; print(site.getsitepackages()[0])"))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert call(python, "-c", "import cmlib; print(cmlib.__file__)").startswith(str(packages))
    return python.with_name("cmlib")


@pytest.mark.slow
def test_a_students_copy_of_every_chapter_runs_from_the_wheel(
    command, call, tmp_path, shared_cache, check_copies
):
    call(command, "init", "course")
    check_copies(tmp_path / "empty/course")
    call(command, *"run --notebooks course --profile smoke -p n_seeds 1 --out out".split())  # noqa: SIM905
    out = tmp_path / "empty/out"
    records = json.loads((out / "provenance.json").read_text())["chapters"]
    assert list(records) == [each.name for each in find_chapters()]
    assert json.loads((out / "audit.json").read_text())["verdict"]


@pytest.mark.slow
def test_the_wheel_builds_a_site_that_offers_the_package(
    command, call, tmp_path, check_copies, check_links
):
    call(command, "site")
    check_copies(tmp_path / "empty/site/notebooks")
    check_links(tmp_path / "empty/site")
    offline = "--no-deps", "--no-index", "--no-build-isolation"
    call(sys.executable, "-m", "pip", "wheel", *offline, "-w", "again", "site/benign-leakage.zip")
    wheels = (zipfile.ZipFile(next(f.glob("*.whl"))) for f in (tmp_path, tmp_path / "empty/again"))
    first, again = ({n for n in each.namelist() if "/." not in n} for each in wheels)
    assert first == again and "cmlib/cli/reference/evidence.csv" in first


@pytest.mark.slow
def test_the_sites_route_opens_the_course_when_followed_word_for_word(tmp_path, page, jupyter):
    """pip may not use the network, and finds the dependencies in this environment."""
    nbformat.write(nbformat.v4.new_notebook(), tmp_path / "01_empty.ipynb")  # to build less
    assert main(["site", "--notebooks", str(tmp_path), "--out", str(tmp_path / "site")]) == 0
    page.goto((tmp_path / "site" / "index.html").as_uri())
    route = page.locator("#run-it")
    link = route.get_by_role("link", name="benign-leakage.zip").get_attribute("href")
    shutil.copy(tmp_path / "site" / link, tmp_path)
    borrowed = {"PYTHONPATH": sysconfig.get_path("purelib")}
    borrowed["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    offline = {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0"}  # pip reads this 0 as "off"
    page.goto(jupyter(["bash", "-ec", route.locator("pre").inner_text()], **borrowed, **offline))
    page.locator(".jp-DirListing-item", has_text=find_chapters()[0].path.name).wait_for()
    assert (tmp_path / "course-env" / "bin" / "cmlib").exists()


def test_init_never_overwrites_and_says_what_became_of_each_file(tmp_path, capsys, check_copies):
    assert main(["init", str(tmp_path)]) == 0
    check_copies(tmp_path)
    assert "](project/docs/audit.md" in (tmp_path / "08_your_own_data.ipynb").read_text("utf-8")
    (note := tmp_path / "project" / "docs" / "audit.md").write_text("my notes")
    edited, broken, removed, untouched, *_ = sorted(tmp_path.glob("*.ipynb"))
    edited.write_text(edited.read_text("utf-8").replace("n_seeds = 3", "n_seeds = 1"), "utf-8")
    broken.write_text(broken.read_text("utf-8").replace('"cells": [', '"cells": '), "utf-8")
    before = edited.read_bytes(), broken.read_bytes()
    removed.unlink()
    capsys.readouterr()

    assert main(["init", str(tmp_path)]) == 0
    assert (edited.read_bytes(), broken.read_bytes()) == before
    assert note.read_text() == "my notes"
    said = dict(line.split(": ", 1) for line in capsys.readouterr().out.splitlines())
    assert said[str(edited)] == said[str(broken)] and "left as it is" in said[str(edited)]
    assert (said[str(removed)], said[str(untouched)]) == ("copied", "up to date")
    for command in ("run", "site"):
        assert main([command, "--notebooks", str(tmp_path), "--out", str(tmp_path / "out")]) == 2
        assert f"{broken} cannot be opened as a notebook" in capsys.readouterr().err


def test_init_from_a_read_only_install_gives_files_that_can_be_written(tmp_path, monkeypatch):
    from cmlib.cli import chapters

    chapters.copy_project(install := tmp_path / "install")
    for path in install.rglob("*"):
        path.chmod(0o555 if path.is_dir() else 0o444)
    monkeypatch.setattr(chapters, "ROOT", install)
    assert main(["init", str(tmp_path / "mine")]) == 0
    assert all(path.stat().st_mode & 0o200 for path in (tmp_path / "mine").rglob("*"))
