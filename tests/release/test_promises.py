"""Whatever worked with a released commit still does. record.py wrote what is compared with here."""

import ast
import json
import runpy
import subprocess
import sys
from dataclasses import asdict, replace
from pathlib import Path

import pytest
import torch

import cmlib
from cmlib.cli import main
from cmlib.cli.chapters import find_chapters

HERE = Path(__file__).parent
RELEASES = ["103bcc2", "43082ee"]
record = runpy.run_path(str(HERE / "record.py"))


def promised(release, name):
    return json.loads((HERE / release / f"{name}.json").read_text())


def each(name):
    return [(release, key) for release in RELEASES for key in promised(release, name)]


def chapters(release):
    return find_chapters(folder=HERE / release / "notebooks")


@pytest.mark.parametrize(("release", "name"), each("arguments"))
def test_a_documented_call_takes_the_same_arguments(release, name):
    then, now = promised(release, "arguments")[name], record["arguments"](name)
    by_position = [argument for argument in then if "POSITIONAL" in argument]
    assert now[: len(by_position)] == by_position and set(then) <= set(now)
    assert not [new for new in set(now) - set(then) if "_empty" in new], "a new one is required"


@pytest.mark.parametrize(("release", "name"), each("presets"))
def test_a_preset_is_the_same_and_trains_the_same_model(release, name):
    recipe, data = cmlib.PRESETS[name], record["tiny_data"]()
    if name.startswith("author_probcbm"):  # its release misstated the author's rates
        recipe = replace(recipe, lr=1e-3, predictor_lr=1e-3, backbone_lr=0, warmup_epochs=0)
    assert promised(release, "presets")[name].items() <= asdict(recipe).items()
    assert promised(release, "end_to_end")[name].items() <= asdict(cmlib.end_to_end(recipe)).items()
    found = record["predictions"](cmlib.train(data, record["tiny"](recipe), device="cpu"), data)
    expected = torch.tensor(promised(release, "predictions")[name])
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=0)  # processors round differently


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("release", "name"), each("presets"))
def test_a_saved_model_loads_to_the_same_predictions(release, name):
    model = cmlib.load(HERE / release / "models" / f"{name}.safetensors")
    found = record["predictions"](model, record["tiny_data"]())
    torch.testing.assert_close(found, torch.tensor(promised(release, "predictions")[name]))
    assert promised(release, "presets")[name]["lr"] == model.card.recipe.lr


@pytest.mark.parametrize("release", RELEASES)
def test_tables_keep_their_columns_and_data_its_fingerprint(release):
    data = record["tiny_data"]()
    assert data.fingerprint == promised(release, "fingerprint")
    now = record["outputs"](cmlib.load(HERE / release / "models" / "hybrid_lint.safetensors"), data)
    for name, columns in promised(release, "outputs").items():
        assert now[name][: len(columns)] == columns


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
def test_every_import_of_the_released_notebooks_works_in_a_new_process(release):
    cells = [cell for chapter in chapters(release) for cell in chapter.read().cells]
    lines = [line for c in cells if c.cell_type == "code" for line in ast.parse(c.source).body]
    imports = [ast.unparse(line) for line in lines if isinstance(line, ast.Import | ast.ImportFrom)]
    assert any("import Study" in line for line in imports)
    code = ["import cmlib; cmlib.measures.exact.entropy; cmlib.data.aviary.aviary", *imports]
    subprocess.run([sys.executable, "-c", "\n".join(code)], check=True)


@pytest.mark.slow
@pytest.mark.parametrize("number", range(8))
@pytest.mark.parametrize("release", RELEASES)
def test_a_released_notebook_runs_and_its_parameters_remain(
    release, number, tmp_path, shared_cache
):
    chapter = chapters(release)[number]
    (current,) = find_chapters([chapter.name])
    assert chapter.defaults.items() <= current.defaults.items()
    options = ["--notebooks", str(chapter.path.parent), "--profile", "smoke", "-p", "n_seeds", "1"]
    assert main(["run", chapter.name, *options, "--out", str(tmp_path)]) == 0
    figures = json.loads((tmp_path / "provenance.json").read_text())["chapters"][chapter.name][
        "figures"
    ]
    assert figures and sorted(figures) == sorted(path.stem for path in tmp_path.glob("*.png"))
