import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import nbformat
import psutil
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from cmlib.cli import main
from cmlib.course.profiles import COMMON, PROFILES, Profile

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def chapter(name, *cells, parameters='out = ""\nrate = 0.5\nfast = False', tags=("parameters",)):
    first = new_code_cell(parameters, metadata={"tags": list(tags)})
    notebook = new_notebook(cells=[first, *map(new_code_cell, cells)])
    notebook.metadata["language_info"] = {"name": "python"}
    nbformat.write(notebook, f"{name}.ipynb")


def test_chapters_get_their_own_parameters_and_show_their_progress(capsys):
    chapter("01_a", "open(f'{out}/a.txt', 'w').write(repr((rate, fast)))")
    bar = "from cmlib.progress import progress; progress('Epochs', total=7).display()"
    chapter("02_b", "assert 'rate' not in dir()", bar, parameters="out = ''")
    assert main("run --notebooks . --out here -p rate -2.0 -p fast true".split()) == 0  # noqa: SIM905
    assert Path("here/a.txt").read_text() == "(-2.0, True)"
    said = capsys.readouterr()
    assert "[1/2] 01_a ... done" in said.out and "[2/2] 02_b ... done" in said.out
    assert "Epochs" in said.err and "0/7" in said.err


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("1 / 0", "in cell In [4], which starts: 1 / 0\nZeroDivisionError"),
        ("time.sleep(60)", "too long"),
        ("os._exit(1)", "died"),
    ],
)
def test_a_failed_chapter_names_its_cell_and_stops_the_run(cell, cause, capsys, monkeypatch):
    monkeypatch.setitem(PROFILES, "laptop", Profile("laptop", 3 if "sleep" in cell else 60))
    chapter("01_a", "import os, time; print('so far')", cell, "pass")
    chapter("02_b")
    assert main(["run", "--notebooks", "."]) == 1
    error = capsys.readouterr().err
    assert "error: 01_a " in error and cause in error
    (executed,) = Path("figures/aviary/executed").glob("*.ipynb")
    assert "so far\\n" in executed.read_text()


def test_a_copy_that_would_not_get_a_flag_is_refused(capsys):
    command = ["run", "--notebooks", ".", "--dataset", "digits"]
    chapter("01_a", parameters="out = ''\ndataset = 'aviary'", tags=[])
    assert main(command) == 2 and "needs the tag `parameters`" in capsys.readouterr().err
    chapter("01_a", parameters="out = ''")
    assert main(command) == 2 and "must set 'dataset'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("04 -p lamda_int 1", "Unknown parameter 'lamda_int'. Choose from: dataset,"),
        ("04 -p n_seeds many", "n_seeds must be a value like 3, not 'many'"),
        ("-p epochs -1", "epochs must be a number from 0, not -1"),
        ("-p n_seeds 0", "n_seeds must be a number from 1"),
        ("04 --profile paper -p image_size 4", "from 16 to 2048"),
        ("-p crop no", "crop must be a value like False"),
        ("-p lambda_int {[]}", "lambda_int must be a value like 5.0"),
        ("-p lambda_int 1e999", "lambda_int must be a number from 0"),
        ("-p lambda_int nan", "lambda_int must be a value like 5.0"),
        ("04 -p crop True", "Only the official CUB"),
        ("99", "04_incomplete_cub"),
        ("--dataset avairy", "Choose aviary"),
        ("--dataset no/such/folder", "'no/such/folder' does not exist"),
        ("--dataset .", "a folder with a samples.csv"),
        ("--out ..", "Choose a new or empty folder"),
        ("--profile huge", "smoke, laptop"),
        ("--device tpu", "auto, cpu, cuda, mps"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(arguments, message, capsys):
    assert main(["run", *arguments.split()]) == 2
    assert message in capsys.readouterr().err
    assert [path.name for path in Path().iterdir()] in ([], ["cache"])


def test_the_command_exits_with_2_and_one_line():
    code = "import sys, cmlib.cli; sys.exit(cmlib.cli.main())"
    command = [sys.executable, "-c", code, "run", "--dataset", "avairy"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2 and len(done.stderr.splitlines()) == 1


@pytest.mark.parametrize(
    ("flags", "name"),
    [
        ("", "digits--smoke"),  # as the first cell was edited
        ("--dataset aviary --profile laptop", "aviary"),
        ("--profile laptop -p n_seeds 1", "digits--n_seeds=1-*"),
        ("--dataset birds --profile laptop --label label", "birds-mine--label=label-*"),
        ("--dataset birds --profile laptop --concepts flies", "birds-mine--concepts=_flies-*"),
    ],
)
def test_only_a_standard_run_writes_to_a_standard_folder(flags, name, folder, monkeypatch):
    monkeypatch.setattr("cmlib.cli.run.run_all", lambda *_, **__: None)
    cell = 'dataset = "digits"\nprofile = "smoke"\nout = ""\nn_seeds = 3\nlabel = ""\nconcepts = ""'
    chapter("04_a", parameters=cell)
    assert main(["run", "--notebooks", ".", *flags.split()]) == 0
    assert list(Path("figures").glob(name))


def test_the_provenance_has_the_concepts_and_parameters_that_were_used(folder):
    (folder / "class_concepts.csv").write_text(
        'label,"a, b",c\nwren,1,0\némeu,0,0\ncrow,0,1\n', "utf-8"
    )
    cell = "\n".join(f"{name} = {value!r}" for name, value in (COMMON | {"rate": 1}).items())
    start = "from cmlib.course import plots, study; study = study.Study.start('01_a', globals())"
    show = "import pandas; study.show('f', plots.panels()[0], pandas.DataFrame())"
    chapter("01_a", start, show, parameters=cell)
    options = "--notebooks . --dataset birds --out here -p rate 2 --concepts".split()  # noqa: SIM905
    assert main(["run", *options, "a, b"]) == 0
    record = json.loads(Path("here/provenance.json").read_text())["chapters"]["01_a"]
    assert (record["concepts"], record["parameters"]["rate"]) == (["a, b"], 2)


WITH_A_HELPER = """
import os, time
from joblib.externals import loky
from cmlib.training.workers import serve
pool = loky.get_reusable_executor(1, initializer=serve, initargs=(os.getpid(),))
pool.submit(int).result()
pool.submit(time.sleep, 600)
open("ready", "w").close()
time.sleep(600)
"""


@pytest.mark.skipif(os.name != "posix", reason="these signals are POSIX's")
@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM", "SIGINT"])
def test_a_stopped_run_leaves_no_process_and_no_traceback(name):
    chapter("01_a", WITH_A_HELPER)
    code = """
import signal, sys
from cmlib.cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts deaf to it
sys.exit(main("run --notebooks . --out here".split()))
"""
    options = {"stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    run = subprocess.Popen([sys.executable, "-c", code], **options)
    while not Path("ready").exists():
        assert run.poll() is None, run.stderr.read()
        time.sleep(0.1)
    family = psutil.Process(run.pid).children(recursive=True)
    assert len(family) >= 2
    (os.killpg if name == "SIGINT" else os.kill)(run.pid, getattr(signal, name))  # as Ctrl-C does
    errors = run.communicate(timeout=60)[1].splitlines()
    assert len(errors) == (name == "SIGINT"), errors

    def alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    for _ in range(600):
        if not any(map(alive, family)):
            return
        time.sleep(0.1)
    pytest.fail(f"Still running: {[process.cmdline() for process in family if alive(process)]}")


def test_a_users_own_kernel_called_python3_is_not_used(monkeypatch):
    (spec := Path("jupyter/kernels/python3")).mkdir(parents=True)
    theirs = {"argv": ["no-such-python"], "display_name": "Theirs", "language": "python"}
    (spec / "kernel.json").write_text(json.dumps(theirs))
    monkeypatch.setenv("JUPYTER_PATH", str(Path("jupyter").resolve()))
    chapter("01_a", f"import sys; assert sys.executable == {sys.executable!r}")
    assert main(["run", "--notebooks", "."]) == 0


def test_plain_papermill_stores_no_photo_of_a_user_in_the_widgets_state(folder):
    cell = f"""
import cmlib
data = cmlib.load_dataset({str(folder)!r})
cmlib.InterventionExplorer({{"m": cmlib.train(data, cmlib.Recipe(epochs=1))}}, data)"""
    chapter("01_a", cell)
    command = [sys.executable, "-m", "papermill", "01_a.ipynb", "out.ipynb", "-k", "python3"]
    subprocess.run(command, check=True, capture_output=True)
    (widgets,) = nbformat.read("out.ipynb", 4).metadata["widgets"].values()
    images = [each for each in widgets["state"].values() if each["model_name"] == "ImageModel"]
    assert images and not any(part["data"] for each in images for part in each.get("buffers", []))
