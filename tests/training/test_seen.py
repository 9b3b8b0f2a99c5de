"""No model is scored on samples that it trained on, however they got into the test split."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

import cmlib
from cmlib import InputError, Recipe
from cmlib.models import MaskedModel

QUICK = Recipe(hidden=8, epochs=1)
RNG = np.random.default_rng(0)
C, Y = RNG.integers(0, 2, (401, 2)), RNG.integers(0, 2, 401)
INPUTS = {
    "measurements": RNG.normal(size=(401, 5)),
    "pixels": RNG.integers(0, 256, (401, 64)),
    "twelve yes-or-no features": RNG.integers(0, 2, (401, 12)),
}
WAYS_TO_SCORE = [
    cmlib.audit,
    cmlib.intervention_curve,
    cmlib.measures.task_leakage,
    lambda model, data: cmlib.compare(data, {"m": [model]}, 1),
]


class Own(cmlib.ConceptModel):
    def __init__(self):
        super().__init__()
        self.g, self.predictor = nn.LazyLinear(2), nn.Linear(2, 2)

    def encode(self, x):
        return cmlib.Bottleneck.from_logits(self.g(x.flatten(1).float()))

    def predict(self, b):
        return self.predictor(b.probs)


@pytest.mark.parametrize("kind", INPUTS)
def test_a_saved_model_is_refused_once_one_more_row_has_moved_the_split(kind, tmp_path):
    x = INPUTS[kind]
    data, longer = cmlib.make_dataset(x[:400], C[:400], Y[:400]), cmlib.make_dataset(x, C, Y)
    cmlib.save(cmlib.train(data, QUICK), tmp_path / "model")
    model = cmlib.load(tmp_path / "model")
    assert len(cmlib.intervention_curve(model, data)) == 3
    for score in WAYS_TO_SCORE:
        with pytest.raises(InputError, match="copies of samples that the model trains on"):
            score(model, longer)
    with pytest.raises(InputError, match="copies"):  # a wrapper hides nothing
        cmlib.intervention_curve(MaskedModel(model, torch.eye(2)), longer)


@pytest.mark.parametrize("wrap", [np.asarray, lambda x: TensorDataset(torch.tensor(x))])
@pytest.mark.parametrize("copies", [1, 2])
def test_test_rows_that_copy_training_rows_are_refused_for_any_model(wrap, copies):
    rows = np.r_[np.tile(np.arange(200), copies), np.arange(100)]
    split = ["train"] * 200 * copies + ["test"] * 100
    data = cmlib.make_dataset(wrap(INPUTS["pixels"][rows]), C[rows], Y[rows], split=split)
    from_my_own_loop = Own()
    for model in (from_my_own_loop, cmlib.fit(Own(), data, replace(QUICK, lr=1e-5))):
        with pytest.raises(InputError, match="of the 100 test samples are copies"):
            cmlib.intervention_curve(model, data)
    with pytest.raises(InputError, match="copies"):  # before any training
        cmlib.compare(data, {"m": (lambda: 1 / 0, QUICK)})


@pytest.mark.parametrize(
    "x",
    [RNG.integers(0, 2, (401, k)) for k in (3, 8)]
    + [
        RNG.poisson(90, 401),
        RNG.integers(20, 70, 401) / 100,
        np.eye(150)[RNG.integers(0, 150, 401)],
    ],
)
def test_inputs_that_repeat_by_nature_are_scored(x):
    data = cmlib.make_dataset(x, C, Y, split=["train", "train", "val", "test"] * 100 + ["train"])
    assert len(cmlib.compare(data, {"m": QUICK}, 1).results) == 1


def test_a_model_remembers_every_fit_and_its_own_loop_through_save(tmp_path):
    x = INPUTS["measurements"]
    first, second = (
        cmlib.make_dataset(x[at], C[at], Y[at]) for at in (slice(200), slice(200, 401))
    )
    on_firsts_training_set = replace(second, test=first.train)
    twice = cmlib.fit(cmlib.fit(Own(), first, QUICK), second, QUICK)
    (own := Own())(first.train.x)
    cmlib.save(own, tmp_path / "own", first)
    for model in (twice, cmlib.load(tmp_path / "own", own)):
        with pytest.raises(InputError, match="copies"):
            cmlib.intervention_curve(model, on_firsts_training_set)
    assert len(cmlib.intervention_curve(twice, first, split="train")) == 3  # this was asked for


def test_features_that_another_machine_rounded_otherwise_are_still_known():
    data = replace(cmlib.make_dataset(RNG.normal(size=(401, 512)), C, Y), backbone="resnet18")
    again = replace(data.train, x=data.train.x * (1 + 1e-7 * torch.randn(data.train.x.shape)))
    with pytest.raises(InputError, match="copies"):
        cmlib.intervention_curve(cmlib.train(data, QUICK), replace(data, test=again))


def test_oversampling_does_not_make_many_yes_or_no_features_repeat_by_nature():
    rows = np.r_[np.tile(np.arange(200), 2), np.arange(100)]
    x, split = RNG.integers(0, 2, (200, 40))[rows], ["train"] * 400 + ["test"] * 100
    with pytest.raises(InputError, match="copies"):
        cmlib.compare(cmlib.make_dataset(x, C[rows], Y[rows], split=split), {"m": QUICK}, 1)
