"""A run never blocks in a folder of ours, and never loses an edit."""

import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest

from cmlib import InputError
from cmlib.cli import main
from cmlib.course.outputs import as_csv, read_provenance, replace_files, write_provenance
from cmlib.storage import checkout

STORED = checkout() / "tests" / "release" / "ab566af" / "results"


def backups(folder):
    return sorted(path.read_text() for path in folder.glob(".cmlib-backups/*/*"))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_names_stay_text_in_a_spreadsheet_and_numbers_stay_numbers():
    table = pd.DataFrame({"@name": ["=1+1", "wren"], "value": [-0.5, 2]})
    assert as_csv(table) == b"'@name,value\n'=1+1,-0.5\nwren,2\n"


def test_provenance_keeps_other_chapters_and_refuses_a_newer_format(tmp_path):
    for chapter, seed in (("04", 0), ("02", 1), ("04", 2)):
        write_provenance(tmp_path / "out", {chapter: {"seeds": [seed]}})
    assert read_provenance(tmp_path / "out") == {"02": {"seeds": [1]}, "04": {"seeds": [2]}}
    (tmp_path / "provenance.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="format 2"):
        read_provenance(tmp_path)


@pytest.mark.parametrize("name", ["thesis.tex", "claims.csv", "provenance.json"])
def test_a_strangers_folder_is_refused(name, tmp_path):
    (out := tmp_path / "out").mkdir()
    (out / name).write_text('{"mine": true}')
    with pytest.raises(InputError, match=name):
        write_provenance(out, {})
    assert contents(out) == {out / name: b'{"mine": true}'}


def test_every_edit_is_kept_and_nothing_else_is(tmp_path, capsys):
    out = shutil.copytree(STORED, tmp_path / "out")
    table = out / "main_results.csv"
    table.write_bytes(table.read_bytes().replace(b"\n", b"\r\n"))  # as git gives it on Windows
    for content in (b"first", b"second"):
        replace_files(out, {table.name: content})
    assert backups(out) == [] and capsys.readouterr().err == ""
    for edit in ("first", "my notes"):
        table.write_text(edit)
        replace_files(out, {table.name: b"third"})
        assert ".cmlib-backups" in capsys.readouterr().err
    assert backups(out) == ["first", "my notes"] and table.read_text() == "third"


@pytest.mark.skipif(not shutil.which("git"), reason="there is no git")
def test_git_does_not_block_the_next_run_and_does_not_see_backups(tmp_path):
    def git(words):
        return subprocess.check_output(["git", *words.split()], cwd=out, text=True)

    out = shutil.copytree(STORED, tmp_path / "out")
    git("init")
    git("add .")
    for content in (b"first", b"second"):
        write_provenance(out, {})
        replace_files(out, {"audit.json": content})
        assert "backups" not in git("status --short")
        git("checkout .")
    assert (out / "audit.json").read_text() == "second"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="this limit is POSIX's")
@pytest.mark.parametrize("command", ["init new", "index .", "site", "run 01 --out old"])
def test_a_full_disk_is_named_and_leaves_the_old_files_whole(command, tmp_path):
    shutil.copytree(STORED, tmp_path / "work" / "old")
    before = contents(tmp_path / "work")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))"
    code = f"{limit}; from cmlib.cli import main; raise SystemExit(main())"
    arguments = [sys.executable, "-B", "-c", code, *command.split()]
    done = subprocess.run(arguments, cwd=tmp_path / "work", capture_output=True, text=True)
    assert done.returncode == 2 and "error: Cannot write" in done.stderr
    assert "Traceback" not in done.stderr and contents(tmp_path / "work") == before


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace("reproduced", "MINE"),
        lambda text: "\ufeff" + text.replace(",", ";"),
    ],
)
def test_an_edited_ledger_is_named_and_is_not_published(edit, tmp_path, capsys):
    claims = shutil.copytree(STORED, tmp_path / "old") / "claims.csv"
    claims.write_text(edit(claims.read_text("utf-8")), "utf-8")
    assert (
        main(["index", str(tmp_path)]) == 0 and "claims.csv was edited" in capsys.readouterr().err
    )
    assert "C1 on old" not in (tmp_path / "README.md").read_text("utf-8")


def test_a_note_in_the_provenance_is_kept(tmp_path):
    write_provenance(out := tmp_path / "out", {"01": {}})
    noted = json.dumps(json.loads((out / "provenance.json").read_text()) | {"note": "mine"})
    (out / "provenance.json").write_text(noted)
    for _ in range(2):
        write_provenance(out, {"02": {}})
    assert backups(out) == [noted]
