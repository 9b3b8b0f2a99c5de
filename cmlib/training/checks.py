"""Checks on a user's own model, for mistakes that would give wrong results without an error."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from cmlib.core.evaluation import device_of, evaluating
from cmlib.core.interface import Bottleneck, ConceptModel, class_logits
from cmlib.data.dataset import Dataset
from cmlib.devices import CPU, seeded
from cmlib.errors import InputError, warn_once
from cmlib.evaluation import encode_all
from cmlib.training.cards import check_match
from cmlib.training.recipes import Recipe, stages

SAMPLES = 8  # that a check tries
LOGITS = (
    "`intervene` sets `b.probs`, and never `b.logits`. If `predict` reads logits, give it "
    "`torch.where(b.intervened, b.probs.logit(0.01), b.logits)`."
)


def check_model(model: object, data: Dataset) -> None:
    """Refuse what is no concept model, or was trained on other data."""
    for method in ("encode", "intervene", "predict"):
        if not isinstance(model, nn.Module) or not callable(getattr(model, method, None)):
            raise InputError(
                f"A {type(model).__name__} is not a module with a method `{method}`. Wrap it in a "
                "subclass of cmlib.ConceptModel."
            )
    assert isinstance(model, nn.Module)
    check_match(model, data)


def check_before_training(model: ConceptModel, data: Dataset, recipe: Recipe) -> None:
    """Try the model on a few samples. That also gives any lazy layer its weights."""
    check_model(model, data)
    k, n_classes = len(data.concept_names), len(data.class_names)
    weights = recipe.class_weights
    if isinstance(weights, tuple) and len(weights) != n_classes:
        raise InputError(
            f"class_weights has {len(weights)} numbers, but {data.name} has {n_classes} classes."
        )
    if hasattr(model, "calibrate") or hasattr(model, "before_training"):
        return  # It may not be able to predict until training has called those.
    with seeded(recipe.seed, device_of(model)), evaluating(model):
        b = encode_all(model, data.train.x[:SAMPLES])
        if b.logits.shape[1:] != (k,):
            raise InputError(
                f"encode gave logits of shape {tuple(b.logits.shape)}, but {data.name} has {k} "
                "concepts."
            )
        if (width := class_logits(model, b).shape[1]) < n_classes:
            raise InputError(
                f"predict gave {width} logits, but {data.name} has {n_classes} classes."
            )
    if any(p.dtype == torch.float16 and p.requires_grad for p in model.parameters()):
        raise InputError("Weights in float16 cannot be trained. Convert them with model.float().")
    warn_if_f_reads_logits(model, data, recipe)


def warn_if_f_reads_logits(model: ConceptModel, data: Dataset, recipe: Recipe) -> None:
    """L_int and RandInt do nothing for an f that reads the encoder's logits, and not `b.probs`."""
    if not (recipe.randint or any(stage.lambda_int for stage in stages(recipe))):
        return
    with seeded(0, device_of(model)):
        b = encode_all(model, data.train.x[:SAMPLES])
    absent, present = torch.zeros_like(b.probs), torch.ones_like(b.probs)
    no_effect = torch.equal(_same_draw(model, b, absent), _same_draw(model, b, present))
    if no_effect and reads_logits(model, b):
        warn_once(
            f"An intervention changes nothing in this {type(model).__name__}, so L_int equals L_y. "
            + LOGITS,
            about=model,
        )


def reads_logits(model: ConceptModel, b: Bottleneck) -> bool:
    """Whether f would notice if the encoder's scores changed, while the concepts' values did not."""
    flipped = replace(b, logits=-b.logits)
    return not torch.allclose(_same_draw(model, b), _same_draw(model, flipped), atol=1e-3)


def is_random(model: ConceptModel, b: Bottleneck) -> bool:
    """Whether f gives another answer each time, even in eval mode."""
    first, second = _same_draw(model, b, seed=0), _same_draw(model, b, seed=1)
    return not torch.allclose(first, second, atol=1e-4, equal_nan=True)


def answer_alike(first: ConceptModel, second: ConceptModel, data: Dataset) -> bool:
    """Whether two models give the same logits for a few samples, unaided and corrected."""
    samples = data.val[:SAMPLES].to(CPU)  # read once, since a Dataset's transforms may be random

    def answers(model: ConceptModel) -> Tensor:
        with seeded(0, device_of(model)):
            b = encode_all(model, samples.x)
        corrected = _same_draw(model, b, samples.c.to(b.probs.device))
        return torch.cat([_same_draw(model, b), corrected]).cpu()

    expected = answers(first)
    try:
        return torch.allclose(expected, answers(second), rtol=1e-3, atol=1e-3, equal_nan=True)
    except AttributeError:  # the second lacks something that training gave the first
        return False


def _same_draw(
    model: ConceptModel, b: Bottleneck, c: Tensor | None = None, seed: int = 0
) -> Tensor:
    with seeded(seed, device_of(model)), evaluating(model):
        return class_logits(model, b, c)
