"""What makes MixCEM, IntCEM and the post-hoc CBMs what they are."""

import copy
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from by_hand import validate
from sklearn.svm import LinearSVC

import cmlib
from cmlib import PRESETS
from cmlib.core import concept_loss
from cmlib.training.jobs import Job


def job(data, name, **changes):
    return Job(data, replace(PRESETS[name], **{"epochs": 3} | changes))


def test_a_mixcem_uses_only_its_constants_where_it_is_unsure(small):
    model = job(small, "mixcem", hidden=16).untrained()
    assert model.encode(small.test.x).embeddings.abs().max() > 0.01
    model.platt = torch.zeros_like(model.platt)  # every probability becomes a half
    b, c, y = model.encode(small.test.x), small.test.c, small.test.y
    chosen = torch.where(c[..., None] == 1, model.constants[:, 1], model.constants[:, 0])
    expected = model.predictor(chosen.flatten(1))
    torch.testing.assert_close(model.predict(model.intervene(b, c)), expected)
    torch.testing.assert_close(model.extra_loss(b, c, y), F.cross_entropy(expected, y))


def test_a_mixcems_answer_is_the_mean_over_its_random_draws(small):
    model, x = job(small, "mixcem", hidden=16, dropout=0).untrained(), small.test.x[:1]
    model.platt[1] += 4  # sure of every concept
    torch.manual_seed(0)
    draws = model.train()(x.expand(4000, -1))
    assert draws.std(0).mean() > 0.02
    torch.testing.assert_close(draws.mean(0), model.eval()(x)[0], atol=0.01, rtol=0)


def test_platt_scaling_lowers_a_mixcems_validation_loss(small):
    model = job(small, "mixcem", hidden=16).result(cache=False)
    unscaled = copy.deepcopy(model)
    unscaled.platt = job(small, "mixcem", hidden=16).untrained().platt
    after, before = (concept_loss(m.encode(small.val.x), small.val.c) for m in (model, unscaled))
    assert after < before - 0.001


@pytest.mark.slow
def test_an_intcems_policy_beats_a_random_order():
    data = cmlib.load_dataset("aviary")
    settings = {"hidden": 64, "dropout": 0.1, "epochs": 15, "lr": 0.01, "predictor_lr": 0.01}
    model = job(data, "intcem", **settings).result(cache=False)
    own = cmlib.intervention_curve(model, data, model.policy, adaptive=True)["accuracy"]
    random = cmlib.intervention_curve(model, data)["accuracy"]
    assert own[2] > random[2] + 0.03 and random[5] > random[0] + 0.15


def test_a_post_hoc_cbms_logits_are_an_svms_margins_and_an_experts_are_five(small):
    model, test = job(small, "posthoc_lint").result(cache=False), small.test
    features = model.encoder(small.train.x).numpy()
    svm = LinearSVC(C=model.SVM_C, dual=False).fit(features, small.train.c[:, 2])
    margins = torch.tensor(svm.decision_function(features) / (svm.coef_**2).sum() ** 0.5).float()
    torch.testing.assert_close(model.encode(small.train.x).logits[:, 2], margins, atol=1e-3, rtol=0)
    found = model.predict(model.intervene(model.encode(test.x), test.c))
    torch.testing.assert_close(found, model.predictor(10 * test.c - 5))


def test_the_hybrid_kind_trains_its_residual_after_f(small, fit_watched):
    recipe, seen = job(small, "posthoc_hybrid", epochs=10).recipe, []
    model = fit_watched(small, recipe, lambda m, _: seen.append(m.predictor.weight.clone()))
    assert seen[0].equal(seen[-1])
    without = copy.deepcopy(model)
    without.side_predictor.weight.data.zero_()
    assert validate(model, small.train)["task_loss"] < validate(without, small.train)["task_loss"]


@pytest.mark.parametrize("name", ["mixcem", "intcem", "posthoc_lint", "posthoc_hybrid"])
def test_missing_and_constant_concepts_do_no_harm(small, name):
    def spoilt(split):
        c = split.c.clone()
        c[::2, 0], c[:, 1], c[:, 2] = torch.nan, 1, torch.nan
        return replace(split, c=c)

    data = replace(small, train=spoilt(small.train), val=spoilt(small.val))
    assert job(data, name, hidden=8, epochs=1).result(cache=False)(small.test.x).isfinite().all()
