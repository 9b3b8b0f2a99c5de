import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from cmlib.cli import main
from cmlib.cli.runner import Chapter, ChapterError, default_out


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def chapter(name, *cells, parameters='out = ""\nrate = 0.5\nfast = False'):
    first = new_code_cell(parameters, metadata={"tags": ["parameters"]})
    notebook = new_notebook(cells=[first, *map(new_code_cell, cells)])
    notebook.metadata["language_info"] = {"name": "python"}
    nbformat.write(notebook, f"{name}.ipynb")
    return Chapter(Path(f"{name}.ipynb"))


def test_chapters_get_their_own_parameters_and_a_line_of_progress(capsys):
    chapter("01_a", "open(f'{out}/a.txt', 'w').write(repr((rate, fast)))")
    chapter("02_b", "assert 'rate' not in dir()", parameters="size = 1")
    arguments = "run --notebooks . --out here -p rate -2 -p fast true"
    assert main(arguments.split()) == 0
    assert Path("here/a.txt").read_text() == "(-2.0, True)"
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("[1/2] 01_a ... done") and lines[1].startswith("[2/2] 02_b ... done")


def test_a_failed_chapter_names_its_cell_and_keeps_the_notebook(capsys):
    chapter("01_a", "print('so far')", "ratio = 1 / 0")
    assert main(["run", "1", "--notebooks", "."]) == 1
    error = capsys.readouterr().err
    assert "01_a failed in cell In [4], which starts: ratio = 1 / 0\nZeroDivisionError" in error
    assert "so far\\n" in Path("figures/aviary/executed/01_a.ipynb").read_text()


@pytest.mark.parametrize(
    ("cell", "cause"),
    [("import time; time.sleep(60)", "over 3 s"), ("import os; os._exit(1)", "died")],
)
def test_a_cell_that_hangs_or_kills_the_kernel_is_named(cell, cause):
    with pytest.raises(ChapterError, match=rf"In \[2\], which starts: import .*\n.*{cause}"):
        chapter("01_a", cell, "pass").run({}, Path("out"), cell_timeout=3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("04 -p lamda_int 1", "Unknown parameter 'lamda_int'. Choose from: dataset,"),
        ("04 -p n_seeds many", "n_seeds must be a value like 3, not 'many'"),
        ("04 -p crop True", "Only the official CUB"),
        ("99", "04_incomplete_cub"),
        ("--dataset avairy", "Choose aviary"),
        ("--dataset no/such/folder", "'no/such/folder' does not exist"),
        ("--dataset .", "not a folder with a samples.csv"),
        ("--profile huge", "smoke, laptop"),
        ("--device tpu", "auto, cpu, cuda, mps"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(arguments, message, capsys):
    assert main(["run", *arguments.split()]) == 2
    assert message in capsys.readouterr().err
    assert list(Path().iterdir()) == []


def test_the_command_itself_exits_with_2_and_one_line():
    command = [sys.executable, "-m", "cmlib", "run", "--dataset", "avairy"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2 and len(done.stderr.splitlines()) == 1


def test_the_waiting_process_does_not_hold_torch():
    code = "import sys, cmlib.cli; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_only_the_standard_run_writes_to_the_committed_folder():
    assert default_out("aviary", None, "laptop", {}) == Path("figures/aviary")
    assert default_out("cub", "dinov2-small", "laptop", {}) == Path("figures/cub-dinov2-small")
    runs = [("laptop", {}), ("smoke", {}), ("laptop", {"a": "x/y"}), ("laptop", {"a": "x_y"})]
    assert len({default_out("aviary", None, *run) for run in runs}) == 4
    assert default_out("../../up", None, "laptop", {}) == Path("figures/up")
