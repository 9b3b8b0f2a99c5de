"""An interrupted fit goes on to the same weights, and no other fit takes its checkpoint."""

import random
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import cmlib
from cmlib import InputError, Recipe
from cmlib.core import Trainer
from cmlib.training.jobs import Job

RECIPE = Recipe(epochs=4)
SETTINGS = {"weight": 0}  # as a user's file of settings would hold them


class Annealed(cmlib.ConceptModel):
    """Training lowers its temperature in every step, and draws from three sources of chance."""

    def __init__(self, weight=0, temperature=2.0):
        super().__init__()
        torch.manual_seed(0)
        self.g, self.predictor = nn.Linear(32, 5), nn.Linear(5, 128)
        self.weight, self.temperature = weight, temperature

    def encode(self, x):
        return cmlib.Bottleneck.from_logits(self.g(x) / self.temperature)

    def predict(self, b):
        return self.predictor(b.probs)

    def extra_loss(self, b, c):
        self.temperature *= 0.95
        noise = torch.rand(()) + random.random() + np.random.rand()  # noqa: NPY002
        return (noise + self.weight + SETTINGS["weight"]) * b.probs.mean()


def stop_in_epoch_3(_, scores):
    if scores["epoch"] == 3:
        raise KeyboardInterrupt


@pytest.fixture
def interrupted(small, tmp_path):
    """A module, and the checkpoint of its second epoch."""
    options = {"checkpoint": (path := tmp_path / "checkpoint"), "on_epoch": stop_in_epoch_3}
    for seconds in (3600, 0):
        with pytest.raises(KeyboardInterrupt):
            cmlib.fit(module := Annealed(), small, RECIPE, checkpoint_seconds=seconds, **options)
        assert path.exists() == (seconds == 0)
    return module, path


@pytest.mark.parametrize("same_instance", [True, False])
def test_a_resumed_fit_ends_as_an_uninterrupted_one(small, interrupted, same_instance):
    (module, path), epochs = interrupted, []
    module = module if same_instance else Annealed()
    resume = partial(cmlib.fit, module, small, RECIPE, checkpoint=path)
    resume(on_epoch=lambda _, scores: epochs.append(scores["epoch"]))
    whole = cmlib.fit(Annealed(), small, RECIPE)
    assert module(small.val.x).equal(whole(small.val.x))
    assert module.card.history == whole.card.history
    assert module.temperature == pytest.approx(2 * 0.95**32)
    assert epochs == [3, 4] and not path.exists()


@pytest.mark.parametrize("change", ["weight", "temperature", "global", "recipe"])
def test_another_models_checkpoint_is_refused_and_kept(small, interrupted, monkeypatch, change):
    path, recipe = interrupted[1], replace(RECIPE, seed=int(change == "recipe"))
    module = Annealed(**{change: 100} if change in ("weight", "temperature") else {})
    monkeypatch.setitem(SETTINGS, "weight", 100 * (change == "global"))
    before, weights = path.read_bytes(), module.g.weight.clone()
    with pytest.raises(InputError, match="left as it is: choose another path"):
        cmlib.fit(module, small, recipe, checkpoint=path)
    assert path.read_bytes() == before and module.g.weight.equal(weights)
    assert cmlib.fit(module, small, recipe, checkpoint=path.with_name("another")).card.history


def test_a_damaged_checkpoint_starts_again_and_a_strangers_file_is_kept(small, interrupted):
    path = interrupted[1]
    path.write_bytes(path.read_bytes()[:99])
    with pytest.warns(UserWarning, match="damaged"):
        assert len(cmlib.fit(Annealed(), small, RECIPE, checkpoint=path).card.history) == 4
    path.write_text("my notes")
    with pytest.raises(InputError, match="left as it is"):
        cmlib.fit(Annealed(), small, RECIPE, checkpoint=path)
    assert path.read_text() == "my notes"


@pytest.mark.parametrize(
    ("name", "killed_at", "epochs"), [("hybrid_lint", 3, 4), ("sequential", 6, 8)]
)
def test_fine_tuning_goes_on_by_itself(pictures, cache, monkeypatch, name, killed_at, epochs):
    monkeypatch.setattr("cmlib.training.jobs.CHECKPOINT_SECONDS", 0)
    job = Job(pictures, replace(cmlib.end_to_end(name), epochs=4, check_every=1), device="cpu")
    whole = job.result().state_dict()
    job.path.unlink()
    validate, calls = Trainer.validate, []

    def dying(trainer):
        calls.append(1)
        if len(calls) == killed_at:
            raise KeyboardInterrupt
        return validate(trainer)

    monkeypatch.setattr(Trainer, "validate", dying)
    with pytest.raises(KeyboardInterrupt):
        job.result()
    torch.testing.assert_close(job.result().state_dict(), whole, rtol=0, atol=0)
    assert len(calls) == epochs + 1  # one epoch was done twice
    assert not list(cache.glob("fits/*/checkpoint"))
