"""What a released commit stored still opens. record.py wrote what is compared with here."""

import json
import runpy
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import pandas as pd
import pytest
import torch

import cmlib
from cmlib.cli import main

HERE = Path(__file__).parent
RELEASES = ["103bcc2", "43082ee", "ab566af", "298b022"]
WITH_FOLDERS = RELEASES[2:]
LATEST = RELEASES[-1]
record = runpy.run_path(str(HERE / "record.py"))


def recorded(release, name):
    return json.loads((HERE / release / f"{name}.json").read_text("utf-8"))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("release", RELEASES)
def test_every_saved_model_loads_to_the_same_predictions(release):
    data = record["tiny_data"]()
    assert data.fingerprint == recorded(release, "fingerprint")
    for name, expected in recorded(release, "predictions").items():
        module = record["Own"] if name == "own" else None
        model = cmlib.load(HERE / release / "models" / f"{name}.safetensors", module)
        found = record["predictions"](model, data)
        torch.testing.assert_close(found, torch.tensor(expected), msg=name)
        assert model.card.class_names == data.class_names


@pytest.mark.parametrize("name", recorded(LATEST, "presets"))
def test_a_preset_is_the_same_and_trains_the_same_model(name):
    recipe, data = cmlib.PRESETS[name], record["tiny_data"]()
    assert recorded(LATEST, "presets")[name].items() <= asdict(recipe).items()
    found = record["predictions"](cmlib.train(data, record["tiny"](recipe), device="cpu"), data)
    expected = torch.tensor(recorded(LATEST, "predictions")[name])
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=0)  # processors round differently


def test_the_changelog_says_how_to_get_the_preset_that_was_removed():
    recipe = replace(cmlib.PRESETS["hybrid_decorrelated"], lambda_decorrelate=1000)
    assert recorded("ab566af", "presets")["hybrid_localized"].items() <= asdict(recipe).items()


@pytest.mark.parametrize("release", WITH_FOLDERS)
def test_a_dataset_folder_loads_with_the_same_rows_names_and_split(release):
    assert record["contents"](HERE / release / "dataset") == recorded(release, "dataset")


@pytest.mark.parametrize("release", WITH_FOLDERS)
def test_an_audit_gives_the_same_verdicts_and_keeps_every_field_of_its_json(release):
    model = cmlib.load(HERE / release / "models" / "hybrid_lint.safetensors")
    then = recorded(release, "audit")
    now = json.loads(cmlib.audit(model, record["tiny_data"]()).to_json())
    assert set(then) <= set(now) and set(then["metrics"]) <= set(now["metrics"])
    assert now["verdict"] == then["verdict"]
    assert set(then["findings"]) == set(now["findings"])
    for name, rows in then["tables"].items():
        assert set(pd.DataFrame(rows)) <= set(pd.DataFrame(now["tables"][name]))


@pytest.mark.parametrize("release", WITH_FOLDERS)
def test_a_result_folder_is_indexed_with_its_figures_and_verdicts(release, tmp_path):
    folder = Path(shutil.copytree(HERE / release / "results", tmp_path / "old"))
    assert main(["index", str(tmp_path)]) == 0
    index = (tmp_path / "README.md").read_text("utf-8")
    assert all(f"old/{figure.name}" in index for figure in folder.glob("*.png"))
    for row in pd.read_csv(folder / "claims.csv").itertuples():
        assert f"{row.claim} on old" in index and row.ours in index


def test_a_ledger_of_both_recipes_keeps_every_verdict(tmp_path):
    folder = Path(shutil.copytree(HERE / LATEST / "results", tmp_path / "old"))
    (folder / ".cmlib-files").unlink()
    claims = pd.read_csv(
        shutil.copy(HERE / LATEST / "claims-of-both-recipes.csv", folder / "claims.csv")
    )
    assert main(["index", str(tmp_path)]) == 0
    index = (tmp_path / "README.md").read_text("utf-8")
    assert all(text in index for text in [*claims["ours"], *claims["author_ours"].dropna()])
