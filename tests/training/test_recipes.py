"""What a recipe refuses, and the parts of the loop that the author's recipe needs."""

from dataclasses import replace

import pytest
import torch
from by_hand import validate

import cmlib
from cmlib import PRESETS, InputError, Recipe
from cmlib.core import Trainer
from cmlib.core.recipe import Stage, make_optimizer
from cmlib.training.jobs import Job

HYBRID = PRESETS["author_hybrid_lint"]


def rates(model, recipe):
    groups = make_optimizer(model, recipe).param_groups
    rate = {p: group["lr"] for group in groups for p in group["params"]}
    return {name: rate[p] for name, p in model.named_parameters() if name.endswith("weight")}


def test_the_rate_drops_tenfold_once_the_training_loss_has_stalled(small):
    trainer = Trainer(Job(small, HYBRID).untrained(), small.val, small.val, HYBRID, Stage(1, 1, 5))
    seen = []
    for loss in [3.0, 2.0] + [2.0] * 11:
        trainer.step = lambda _, loss=loss: torch.tensor(loss)
        trainer.run_epoch()
        seen.append(trainer.optimizer.param_groups[0]["lr"])
    assert seen == pytest.approx([0.01] * 12 + [0.001])


def test_it_stops_when_the_validation_loss_has_stalled(small, monkeypatch, fit_watched):
    losses, epochs = iter([3, 2, 2.5, 2.1, 1]), []
    monkeypatch.setattr(Trainer, "validate", lambda _: {"loss": next(losses)})
    recipe = replace(HYBRID, residual=4, patience=2, check_every=3)
    fit_watched(small, recipe, lambda _, scores: epochs.append(scores["epoch"]))
    assert epochs[-1] == 12


def test_which_weights_get_the_predictors_rate(small):
    recipe = Recipe(hidden=0, schedule="constant", lr=1, predictor_lr=2)
    model = Job(small, recipe).untrained()

    def fast(recipe):
        return [name for name, rate in rates(model, recipe).items() if rate == 2]

    assert fast(recipe) == ["predictor.weight"]
    whole = fast(replace(recipe, predictor_lr_for="all"))
    assert whole == ["predictor.weight", "side_predictor.weight"]
    model.predictor_parameters = model.scorer.parameters
    assert fast(recipe) == ["scorer.weight"]


def test_the_independent_cbms_predictor_can_be_fitted_to_convergence(small):
    short = replace(PRESETS["author_independent"], epochs=1)
    losses = [
        validate(cmlib.train(small, replace(short, converge_predictor=on)), small.train)
        for on in (False, True)
    ]
    assert losses[0]["intervention_loss"] > 4
    assert losses[1]["intervention_loss"] < 1.39  # ln 4: four species share their concepts
    assert losses[0]["concept_auc"] == losses[1]["concept_auc"]


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_the_backbone_waits_five_epochs_and_then_learns_slowly(pictures, fit_watched, optimizer):
    recipe = replace(PRESETS["author_probcbm_plain"], epochs=6, optimizer=optimizer)
    seen, model = [], Job(pictures, recipe).untrained()
    by_part = {name.split(".")[0]: rate for name, rate in rates(model, recipe).items()}
    assert by_part == {"encoder": 0.001, "embed": 0.01, "predictor": 0.01}
    start = model.encoder.network[0].weight
    fit_watched(pictures, recipe, lambda m, _: seen.append(m.encoder.network[0].weight.clone()))
    assert [weight.equal(start) for weight in seen[:6]] == [True] * 5 + [False]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lambda_int": -1}, "lambda_int must be .* not -1"),
        ({"epochs": 0}, "epochs must be .* not 0"),
        ({"dropout": 1}, "dropout must be .* not 1"),
        ({"hidden": 2.5}, "hidden must be .* not 2.5"),
        ({"model": "hybird"}, "'hybird'.*independent, sequential"),
        ({"model": "independent", "hard": "no"}, "hard must be True or False, not 'no'"),
        ({"model": "sequential", "lambda_concept": 0}, "nothing teaches"),
        ({"model": "independent", "lambda_concept": 0}, "nothing teaches"),
        ({"model": "joint", "hard": True}, "for the independent or sequential model"),
        ({"predictor_lr_for": "f"}, "one of concepts, all"),
        ({"class_weights": "equal"}, "class_weights must be"),
        ({"class_weights": [1, 2]}, "has 2 numbers for 128 classes"),
        ({"model": "joint", "lambda_decorrelate": 1}, "needs a model with a shared residual"),
        ({"lr": 1e30}, "epoch 1 the training loss was nan. Lower lr"),
    ],
)
def test_a_bad_recipe_is_refused(small, settings, message):
    with pytest.raises(InputError, match=message):
        cmlib.train(small, Recipe(**settings))


@pytest.mark.parametrize(("model", "name"), [("joint", "residual"), ("hybrid", "embedding")])
def test_a_setting_that_does_nothing_gets_a_warning(model, name):
    with pytest.warns(UserWarning, match=f"{name}=8 does nothing"):
        Recipe(model=model, **{name: 8})
