import json
from dataclasses import replace
from pathlib import Path

import pytest
import safetensors
import torch

import cmlib
from cmlib import PRESETS, InputError
from cmlib.models import CBM, Encoder
from cmlib.training import saving

FIXTURES = Path(__file__).parents[1] / "release" / "103bcc2"


def test_a_file_of_format_1_still_opens():
    model = cmlib.load(FIXTURES / "model-v1.safetensors")
    expected = json.loads((FIXTURES / "model-v1.json").read_text())
    assert model.card.concept_names + model.card.class_names == ["round", "red", "apple", "pear"]
    assert model.card.recipe.lambda_int == 5
    torch.testing.assert_close(model(torch.tensor(expected["x"])), torch.tensor(expected["logits"]))


def test_a_module_of_your_own_needs_an_instance(small, tmp_path):
    def new(width=8):
        return CBM(Encoder(small.val.x, width, 0), 5, 128)

    with pytest.raises(InputError, match="Only a torch module"):
        cmlib.save({"weights": 1}, tmp_path / "m")
    model = cmlib.fit(new(), small, replace(PRESETS["joint"], epochs=1))
    cmlib.save(model, tmp_path / "m")
    with pytest.raises(InputError, match="give its class or an instance"):
        cmlib.load(tmp_path / "m")
    with pytest.raises(InputError, match="do not fit"):
        cmlib.load(tmp_path / "m", module=new(9))
    assert torch.equal(cmlib.load(tmp_path / "m", module=new())(small.test.x), model(small.test.x))


def test_newer_damaged_and_foreign_files_are_refused(untrained, tmp_path, monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(saving, "FORMAT_VERSION", 2)
        cmlib.save(untrained["joint"], tmp_path / "newer")
    with pytest.raises(InputError, match="has format 2. Upgrade"):
        cmlib.load(tmp_path / "newer")
    (tmp_path / "cut").write_bytes((tmp_path / "newer").read_bytes()[:-5])
    torch.save(untrained["joint"].state_dict(), tmp_path / "pickle")
    safetensors.torch.save_file({"w": torch.zeros(1)}, tmp_path / "foreign")
    for name in ("cut", "pickle", "foreign", "absent"):
        with pytest.raises(InputError, match=f"Cannot read .*{name}"):
            cmlib.load(tmp_path / name)


def test_a_model_that_is_fitted_again_is_saved_with_its_new_names(small, tmp_path):
    renamed = replace(small, concept_names=list("abcde"))
    model = cmlib.train(small, cmlib.Recipe(hidden=8, predictor_hidden=4, epochs=1))
    cmlib.save(cmlib.fit(model, renamed, cmlib.Recipe(epochs=1)), tmp_path / "m")
    assert cmlib.load(tmp_path / "m").card.concept_names == list("abcde")


def test_only_a_saved_model_is_replaced(untrained, tmp_path):
    for name in ("joint", "hybrid_lint"):
        cmlib.save(untrained[name], path := tmp_path / "model")
    assert cmlib.load(path).card == untrained["hybrid_lint"].card
    safetensors.torch.save_file({"w": torch.zeros(1)}, path)
    with pytest.raises(InputError, match="not a saved model, so it is left as it is"):
        cmlib.save(untrained["joint"], path)
    assert list(safetensors.torch.load_file(path)) == ["w"]
    for folder in (".", "", "..", tmp_path):
        with pytest.raises(InputError, match="it is a folder"):
            cmlib.save(untrained["joint"], folder)
