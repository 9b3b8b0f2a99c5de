"""How good a model is: on its own, and as an expert corrects more and more of its concepts."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from . import InputError
from .interface import Bottleneck, ConceptModel, class_logits

Scores = dict[str, float]


def accuracy_curve(
    model: ConceptModel,
    b: Bottleneck,
    c: Tensor,
    y: Tensor,
    groups: Tensor | None = None,
    order: Tensor | None = None,
) -> list[float]:
    """The intervention curve: the accuracy with 0, 1, ... all groups corrected (chapter 1).

    An expert corrects a group of concepts at a time, such as all the colours of a wing. Each row of
    `groups` (groups, k) is True for one group's concepts; by default each concept is a group. Each
    row of `order` (n, groups) lists one sample's groups as they are corrected; by default at random.
    """
    if groups is None:
        groups = torch.eye(c.shape[1], dtype=torch.bool, device=c.device)
    if order is None:
        order = torch.rand(len(y), len(groups), device=c.device).argsort(1)

    with evaluating(model):
        curve = [accuracy(class_logits(model, b), y)]
        corrected = torch.zeros_like(c, dtype=torch.bool)  # (n, k)
        for next_group in order.T:
            corrected = corrected | groups[next_group]
            curve.append(accuracy(class_logits(model, b, c, corrected), y))
    return curve


def scores_of(
    model: ConceptModel, b: Bottleneck, c: Tensor, y: Tensor, class_weights: Tensor | None = None
) -> Scores:
    """Concept ROC-AUC, and the accuracy and loss at both ends of the curve (chapter 4).

    `class_weights` weighs the two accuracies, and not the losses.
    """
    with evaluating(model):
        unaided = class_logits(model, b)
        corrected = class_logits(model, b, c)
    return {
        "concept_auc": concept_auc(b, c),
        "accuracy": accuracy(unaided, y, class_weights),
        "full_intervention_accuracy": accuracy(corrected, y, class_weights),
        "task_loss": F.cross_entropy(unaided, y).item(),
        "intervention_loss": F.cross_entropy(corrected, y).item(),
    }


def accuracy(logits: Tensor, y: Tensor, class_weights: Tensor | None = None) -> float:
    """The fraction of samples whose highest logit is their own class's (chapter 1)."""
    guesses = logits.detach().float().cpu().numpy().argmax(1)  # many times faster than torch's
    weights = None if class_weights is None else class_weights[y].cpu().numpy()
    return float(np.average(guesses == y.cpu().numpy(), weights=weights))


def concept_auc(b: Bottleneck, c: Tensor, thresholded: bool = False) -> float:
    """The mean ROC-AUC of the encoder's scores, over the concepts that have one (chapter 4).

    `thresholded` first turns each score into a yes or a no, which gives a balanced accuracy.
    """
    each = column_auc(b.logits > 0 if thresholded else b.logits, c)
    return math.nan if np.isnan(each).all() else float(np.nanmean(each))


def column_auc(scores: Tensor, c: Tensor) -> np.ndarray:
    """For each concept, the chance that a sample with it outscores one without it (chapter 4).

    A tie counts half. A soft label counts as present from 0.5, and a missing one is left out. A
    concept that takes only one value has no ROC-AUC, and gets NaN.
    """
    scores = scores.detach().cpu().double().T.contiguous()  # (k, n)
    c = c.cpu().T.contiguous()
    present, absent = c >= 0.5, c < 0.5
    n_absent = absent.sum(1, keepdim=True)

    # For each sample, count the samples without the concept that score lower.
    absent_scores = torch.where(absent, scores, math.inf).sort().values
    lower = torch.searchsorted(absent_scores, scores)
    lower_or_tied = torch.searchsorted(absent_scores, scores, right=True).minimum(n_absent)
    wins = ((lower + lower_or_tied) * present).sum(1).double() / 2

    auc = wins / (present.sum(1) * n_absent[:, 0])
    return auc.masked_fill(scores.isnan().any(1), math.nan).numpy()


def encode_all(model: ConceptModel, *inputs: Tensor) -> Bottleneck:
    """g's output for all the inputs, computed in batches and in eval mode (chapter 1)."""
    parts = []
    with evaluating(model):
        for x in inputs:
            for batch in x.split(1024 if x.dim() == 2 else 128):  # pictures take more memory
                # The model gets a copy, since it may change its input in place.
                parts.append(model.encode(batch.to(device_of(model)).clone()))
    if not hasattr(parts[0], "intervened"):  # a Bottleneck from any copy of this folder will do
        raise InputError(f"encode must return a Bottleneck, not a {type(parts[0]).__name__}.")
    return joined(parts)


def joined(parts: list[Bottleneck]) -> Bottleneck:
    """One bottleneck with the samples of all these."""
    fields = {name: torch.cat([getattr(b, name) for b in parts]) for name in parts[0].tensors()}
    return replace(parts[0], **fields)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Eval mode without gradients. After the block, each submodule is back in its own mode."""
    was_training = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in was_training.items():
            module.training = training


def device_of(model: nn.Module) -> torch.device:
    tensors = [*model.buffers(), *model.parameters()]
    return tensors[-1].device if tensors else torch.device("cpu")
