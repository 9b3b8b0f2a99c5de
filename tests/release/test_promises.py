"""Whatever worked with commit 103bcc2 still does. record.py wrote what is compared with here."""

import ast
import json
import runpy
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import nbformat
import pytest
import torch

import cmlib
from cmlib.cli import main
from cmlib.cli.chapters import find_chapters

RELEASE = Path(__file__).parent / "103bcc2"
NOTEBOOKS = find_chapters(folder=RELEASE / "notebooks")
record = runpy.run_path(str(RELEASE.with_name("record.py")))


def promised(name):
    return json.loads((RELEASE / f"{name}.json").read_text())


@pytest.mark.parametrize("name", promised("arguments"))
def test_a_documented_call_takes_the_same_arguments(name):
    then, now = promised("arguments")[name], record["arguments"](name)
    by_position = [argument for argument in then if "POSITIONAL" in argument]
    assert now[: len(by_position)] == by_position and set(then) <= set(now)
    assert not [new for new in set(now) - set(then) if "_empty" in new], "a new one is required"


@pytest.mark.parametrize("name", promised("presets"))
def test_a_preset_is_the_same_and_trains_the_same_model(name):
    recipe, data = cmlib.PRESETS[name], record["tiny_data"]()
    assert promised("presets")[name].items() <= asdict(recipe).items()
    assert promised("end_to_end")[name].items() <= asdict(cmlib.end_to_end(recipe)).items()
    found = record["predictions"](cmlib.train(data, record["tiny"](recipe), device="cpu"), data)
    expected = torch.tensor(promised("predictions")[name])
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=0)  # processors round differently


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", promised("presets"))
def test_a_saved_model_loads_to_the_same_predictions(name):
    model = cmlib.load(RELEASE / "models" / f"{name}.safetensors")
    found = record["predictions"](model, record["tiny_data"]())
    torch.testing.assert_close(found, torch.tensor(promised("predictions")[name]))


def test_tables_keep_their_columns_and_data_its_fingerprint():
    data = record["tiny_data"]()
    assert data.fingerprint == promised("fingerprint")
    now = record["outputs"](cmlib.load(RELEASE / "models" / "hybrid_lint.safetensors"), data)
    for name, columns in promised("outputs").items():
        assert now[name][: len(columns)] == columns


def test_every_import_of_the_released_notebooks_works_in_a_new_process():
    cells = [c for each in NOTEBOOKS for c in nbformat.read(each.path, 4).cells]
    lines = [line for c in cells if c.cell_type == "code" for line in ast.parse(c.source).body]
    imports = [ast.unparse(line) for line in lines if isinstance(line, ast.Import | ast.ImportFrom)]
    code = ["import cmlib; cmlib.measures.exact.entropy", *imports]
    assert "from cmlib.study import Study, say" in imports
    subprocess.run([sys.executable, "-c", "\n".join(code)], check=True)


@pytest.mark.parametrize("chapter", NOTEBOOKS, ids=lambda chapter: chapter.name)
def test_a_released_notebook_runs_and_its_parameters_remain(chapter, tmp_path, shared_cache):
    (current,) = find_chapters([chapter.name])
    assert chapter.defaults.items() <= current.defaults.items()
    options = ["--notebooks", str(chapter.path.parent), "--profile", "smoke", "-p", "n_seeds", "1"]
    assert main(["run", chapter.name, *options, "--out", str(tmp_path)]) == 0
    assert list(tmp_path.glob("*.png"))
