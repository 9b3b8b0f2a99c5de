import copy
import math
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from sklearn.metrics import roc_auc_score

import cmlib
from cmlib import PRESETS, Bottleneck, InputError, Recipe
from cmlib.core import Trainer, loop
from cmlib.core.evaluation import column_auc
from cmlib.core.interface import Split
from cmlib.core.losses import concept_loss, decorrelation_loss, rarity, task_loss
from cmlib.core.recipe import Stage
from cmlib.course.sizing import compact
from cmlib.data.aviary import aviary
from cmlib.training.jobs import Job

QUICK = Recipe(hidden=32, epochs=3)


def same(a, b):
    return all(torch.equal(u, b.state_dict()[name]) for name, u in a.state_dict().items())


@pytest.mark.parametrize("ablated", [False, True])
def test_the_objective_is_the_papers_and_runs_the_encoder_once(small, ablated):
    recipe = replace(QUICK, lambda_int=5, int_without_residual=ablated, weigh_concepts=ablated)
    model, passes = Job(small, recipe).untrained(), []
    c = small.val.c * (torch.rand(small.val.c.shape) < torch.linspace(0.2, 1, 5))
    batch, b = replace(small.val, c=c), model.encode(small.val.x)
    residual = model.side_predictor(b.residual)
    expected = (
        F.cross_entropy(model.predictor(b.probs) + residual, batch.y)
        + 2 * F.binary_cross_entropy(b.probs, c, (1 - c).sum(0) / c.sum(0) if ablated else None)
        + 5 * F.cross_entropy(model.predictor(c) + (0 if ablated else residual), batch.y)
    )
    model.encoder.register_forward_hook(lambda *_: passes.append(1))
    trainer = Trainer(model, batch, batch, recipe, Stage(1, 2, 5))
    torch.testing.assert_close(trainer.step(batch), expected)
    assert len(passes) == 1


@pytest.mark.parametrize("together", [False, True])
def test_randint_corrects_its_share_of_concepts(small, monkeypatch, together):
    model, seen, train = Job(small, QUICK).untrained(), [], small.train
    predict = model.predict
    monkeypatch.setattr(model, "predict", lambda b: seen.append(b) or predict(b))
    torch.manual_seed(0)
    task_loss(model, model.encode(train.x), train.c, train.y, 0.25, together)
    (b,) = seen
    assert b.intervened.float().mean() == pytest.approx(0.25, abs=0.05)
    assert torch.equal(b.probs[b.intervened], train.c[b.intervened])
    assert (set(b.intervened.sum(1).tolist()) == {0, 5}) == together


@pytest.mark.parametrize("name", ["independent", "sequential"])
def test_labels_never_reach_the_encoder_of_a_cautious_cbm(small, name):
    shuffled = replace(small, train=replace(small.train, y=small.train.y.flip(0)))
    recipe = Recipe(model=name, hidden=32, epochs=1)
    a, b = (cmlib.train(data, recipe) for data in (small, shuffled))
    assert same(a.encoder, b.encoder) and same(a.scorer, b.scorer)
    assert not same(a.predictor, b.predictor)


def test_the_seed_decides_a_fit_and_the_test_split_plays_no_part(small, fit_watched):
    recipe, state = replace(QUICK, randint=0.25), torch.get_rng_state()
    first = cmlib.train(small, recipe, device="cpu", cache=False)
    assert torch.equal(state, torch.get_rng_state()) and not first.training
    assert same(first, fit_watched(small, recipe, lambda *_: torch.rand(9)))
    assert not same(first, cmlib.train(small, replace(recipe, seed=1), device="cpu"))
    poisoned = replace(small, test=Split(small.test.x * torch.nan, small.test.c, small.test.y * 0))
    assert same(first, cmlib.train(poisoned, recipe, device="cpu"))


@pytest.mark.parametrize(("accuracies", "kept"), [([0.2, 0.9, 0.5], 1), ([0.2, 0.9, 0.89], 2)])
def test_the_last_epoch_as_good_as_the_best_is_kept(
    small, monkeypatch, fit_watched, accuracies, kept
):
    scores, epochs = iter(accuracies), []
    monkeypatch.setattr(loop, "merit", lambda *_: next(scores))
    model = fit_watched(small, QUICK, lambda m, _: epochs.append(copy.deepcopy(m)))
    assert [same(model, epoch) for epoch in epochs] == [index == kept for index in range(3)]


@pytest.mark.slow
def test_l_int_makes_a_leaky_model_listen_on_the_aviary():
    data, names = aviary(), ("independent", "hybrid_plain", "hybrid_lint")
    recipes = {name: compact(PRESETS[name]) for name in names}
    cautious, deaf, listening = cmlib.compare(data, recipes, 1).results.itertuples()
    assert cautious.full_intervention_accuracy == pytest.approx(data.ceiling(), abs=0.02)
    assert deaf.accuracy > 0.5 and deaf.full_intervention_accuracy < deaf.accuracy + 0.05
    assert listening.accuracy > 0.5 and listening.full_intervention_accuracy > 0.8


def test_the_main_result_on_real_photos(real_data):
    data = cmlib.load_dataset(real_data / "cub2010-200", "resnet18").incomplete()
    recipes = {name: PRESETS[name] for name in ("independent", "hybrid_lint")}
    cautious, leaky = cmlib.compare(data, recipes, 1).results.itertuples()
    assert cautious.full_intervention_accuracy >= 0.87
    assert leaky.accuracy >= max(0.53, cautious.accuracy + 0.18)
    assert leaky.concept_auc >= cautious.concept_auc - 0.01
    assert leaky.full_intervention_accuracy >= 0.93


def test_the_decorrelation_loss_is_the_mean_squared_correlation(small):
    c, residual = small.train.c, 7 * small.train.x[:, :3] + small.train.c[:, :3]
    expected = torch.cat([residual, c], 1).T.corrcoef()[:3, 3:].square().mean()
    b = Bottleneck.from_logits(c, residual=residual)
    torch.testing.assert_close(decorrelation_loss(b, c), expected)


@pytest.mark.parametrize("dtype", [torch.long, torch.bool, torch.double])
def test_concept_labels_may_have_any_type(small, untrained, dtype):
    model, batch = untrained["hybrid_lint"], small.val
    b, other = model.encode(batch.x), batch.c.to(dtype)
    for loss in (concept_loss, decorrelation_loss):
        assert loss(b, other) == loss(b, batch.c)
    corrected = cmlib.intervention_loss(model, b, other, batch.y)
    assert task_loss(model, b, other, batch.y, randint=1) == corrected


def test_logits_in_a_list_are_refused_with_advice_that_works():
    each = [torch.zeros(3), torch.zeros(3, 1)]
    with pytest.raises(InputError, match="torch.column_stack"):
        Bottleneck.from_logits(each)
    assert Bottleneck.from_logits(torch.column_stack(each)).probs.shape == (3, 2)


def test_the_concept_loss_can_be_balanced_and_leaves_out_a_missing_label():
    c, logit = torch.tensor([[1.0], [0], [0], [0], [torch.nan]]), torch.zeros(1, requires_grad=True)
    concept_loss(Bottleneck.from_logits(logit.expand(5, 1)), c, rarity(c)).backward()
    assert logit.grad == 0
    assert concept_loss(Bottleneck.from_logits(0 * c.nan_to_num()), c) == pytest.approx(math.log(2))


def test_auc_matches_scikit_learn_with_ties_and_missing_labels(small):
    c = small.val.c[:, :3].clone()
    scores = (c + small.val.x[:, :3]).round()
    c[:50, 1], c[:, 2] = torch.nan, 1
    expected = [roc_auc_score(c[:, 0], scores[:, 0]), roc_auc_score(c[50:, 1], scores[50:, 1])]
    assert column_auc(scores, c) == pytest.approx([*expected, torch.nan], nan_ok=True)


@pytest.mark.parametrize("preset", ["hybrid_lint", "independent", "cem_plain"])
def test_a_fit_whose_loss_explodes_but_stays_finite_is_stopped(small, preset):
    with pytest.raises(cmlib.InputError, match=r"diverged: the loss began at .* loss was \d"):
        cmlib.train(small, replace(cmlib.PRESETS[preset], lr=3, epochs=10))


@pytest.mark.parametrize("preset", ["blackbox", "logit", "independent_hard"])
def test_a_fit_that_only_overfits_is_not_called_diverged(preset):
    generator = torch.Generator().manual_seed(0)
    x, c = torch.randn(200, 100, generator=generator), torch.rand(200, 9, generator=generator)
    noise = cmlib.make_dataset(x, c[:, 1:].round(), c[:, 0] > 0.5)
    recipe = replace(cmlib.PRESETS[preset], dropout=0, hidden=64, epochs=50)
    first, *_, last = cmlib.train(noise, recipe).card.history
    assert last["training_loss"] < first["training_loss"] / 10
