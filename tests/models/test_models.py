from dataclasses import replace

import pytest
import torch

import cmlib
from cmlib import InputError, Recipe
from cmlib.core.models import Dropout
from cmlib.models import MaskedModel
from cmlib.training.recipes import MODELS


def quick(data, model, **settings):
    recipe = Recipe(model=model, hidden=32, epochs=3, **settings)
    return cmlib.train(data, recipe, cache=False).requires_grad_(False)


@pytest.fixture(scope="module", params=MODELS)
def model(request, small):
    return quick(small, request.param)


def test_an_intervention_changes_only_what_it_is_asked_to(model, small):
    b, c = model.encode(small.test.x), small.test.c.clone()
    before, mask = b.probs.clone(), torch.tensor([True, False, True, False, False])
    c[0, 0] = torch.nan
    after = model.intervene(b, c, mask)

    expected = mask & ~c.isnan()
    assert torch.equal(after.intervened, expected)
    assert torch.equal(after.probs, torch.where(expected, c, before))
    assert after.residual is b.residual and after.embeddings is b.embeddings
    assert torch.equal(b.probs, before) and not b.intervened.any()
    assert model.predict(after).shape == (300, 128)


def test_interventions_compose_in_any_order(model, small):
    b, c = model.encode(small.test.x), small.test.c
    mask = torch.rand(c.shape, generator=torch.Generator().manual_seed(0)) < 0.5
    whole = model.predict(model.intervene(b, c, None))
    for first, second in ((mask, ~mask), (~mask, mask), (None, mask)):
        twice = model.intervene(model.intervene(b, c, first), c, second)
        assert torch.equal(model.predict(twice), whole)
    assert torch.equal(model.predict(model.intervene(b, c, mask & False)), model.predict(b))


def test_a_slider_does_not_jump_at_first_touch(model, small):
    b = model.encode(small.test.x)
    untouched = model.predict(model.intervene(b, b.probs))
    torch.testing.assert_close(untouched, model.predict(b), atol=1e-4, rtol=0)
    nudged = model.predict(model.intervene(b, b.probs.lerp(1 - b.probs.round(), 1e-4)))
    torch.testing.assert_close(nudged, untouched, atol=0.02, rtol=0)


def test_a_logit_model_writes_training_percentiles(small):
    model = quick(small, "logit")
    low, high = model.encode(small.train.x).logits.quantile(torch.tensor([0.05, 0.95]), dim=0)
    b, c = model.encode(small.test.x), small.test.c
    saturated = replace(b, logits=b.logits * 1000, probs=(b.logits * 1000).sigmoid())
    expected = model.predictor(torch.where(c == 1, high, low))
    for start in (b, saturated):
        torch.testing.assert_close(model.predict(model.intervene(start, c)), expected)


def test_a_cem_swaps_in_the_embedding_of_the_true_value(small):
    model = quick(small, "cem")
    b, c = model.encode(small.test.x), small.test.c
    chosen = torch.where(c[..., None] == 1, b.embeddings[:, :, 1], b.embeddings[:, :, 0])
    expected = model.predictor(chosen.flatten(1))
    torch.testing.assert_close(model.predict(model.intervene(b, c)), expected)


def test_a_black_box_ignores_corrections_until_it_is_masked(small):
    model = quick(small, "blackbox")
    b, c = model.encode(small.test.x), small.test.c
    assert torch.equal(model.predict(model.intervene(b, c)), model.predict(b))
    masked = MaskedModel(model, small.concept_table)
    assert torch.equal(masked.predict(b), model.predict(b))
    assert torch.equal(small.concept_table[masked.predict(masked.intervene(b, c)).argmax(1)], c)


def test_a_hard_model_passes_on_only_zeros_and_ones(small):
    b = quick(small, "independent", hard=True).encode(small.test.x)
    assert torch.equal(b.probs, (b.logits > 0).float())


@pytest.mark.parametrize(
    ("mask", "message"), [(torch.ones(4, dtype=bool), r"shape \(4,\)"), (torch.ones(5), "boolean")]
)
def test_a_bad_mask_is_refused(small, mask, message):
    model = quick(small, "joint")
    with pytest.raises(InputError, match=message):
        model.intervene(model.encode(small.test.x), small.test.c, mask)


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = Dropout(0.3)(torch.ones(100_000))
    assert (dropped == 0).float().mean() == pytest.approx(0.3, abs=0.01)
    assert dropped.mean() == pytest.approx(1, abs=0.01)


def test_a_probcbm_reads_distances_and_swaps_in_anchors(small):
    model = quick(small, "probcbm")
    b, c = model.encode(small.test.x), small.test.c
    absent, present = torch.nn.functional.normalize(model.anchors, dim=2)
    mean, log_variance = b.embeddings.unbind(2)
    assert torch.equal(b.probs > 0.5, (mean - present).norm(dim=2) < (mean - absent).norm(dim=2))
    anchors = torch.where(c[..., None] == 1, present, absent)
    torch.testing.assert_close(
        model.predict(model.intervene(b, c)), model.predictor(anchors.flatten(1))
    )

    normal = torch.distributions.Normal
    kl = torch.distributions.kl_divergence(normal(mean, (log_variance / 2).exp()), normal(0, 1))
    torch.testing.assert_close(model.extra_loss(b, c), model.KL_WEIGHT * kl.sum((1, 2)).mean())
    assert not torch.equal(model.train().predict(b), model.predict(b))  # it samples in training


def test_a_hook_on_the_side_predictor_is_applied_once(small):
    model, halved = quick(small, "hybrid"), quick(small, "hybrid")
    model.side_predictor.register_forward_hook(lambda _, inputs, output: output / 2)
    halved.side_predictor.weight /= 2
    assert cmlib.intervention_curve(model, small).equals(cmlib.intervention_curve(halved, small))
