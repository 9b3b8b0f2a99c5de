"""How good a trained model is before anyone corrects it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cmlib.data.dataset import Split
from cmlib.devices import device_of
from cmlib.errors import InputError
from cmlib.models import Bottleneck, ConceptModel
from cmlib.progress import Progress

Scores = dict[str, float]
BATCH, PICTURES = 1024, 128  # samples in one pass of the encoder


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Eval mode without gradients, after which every submodule is as it was."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in modes.items():
            module.training = training


def encode_all(model: ConceptModel, *inputs: Tensor) -> Bottleneck:
    """One pass of the encoder over the inputs, in order and in batches, on the model's device."""
    batches = [batch for x in inputs for batch in x.split(BATCH if x.dim() == 2 else PICTURES)]
    with evaluating(model):
        parts = [model.encode(x.to(device_of(model))) for x in Progress("Encoding", batches)]
    if not isinstance(parts[0], Bottleneck):
        raise InputError(f"encode must return a cmlib.Bottleneck, not {type(parts[0]).__name__}.")
    present = [name for name, value in vars(parts[0]).items() if isinstance(value, Tensor)]
    return replace(parts[0], **{n: torch.cat([vars(part)[n] for part in parts]) for n in present})


def accuracy(logits: Tensor, y: Tensor, class_weights: Tensor | None = None) -> float:
    guesses = logits.detach().float().cpu().numpy().argmax(1)  # many times faster than torch's
    weights = None if class_weights is None else class_weights[y].cpu().numpy()
    return float(np.average(guesses == y.cpu().numpy(), weights=weights))


def column_auc(scores: Tensor, c: Tensor) -> np.ndarray:
    """The ROC-AUC of each column of `scores` for the same column of `c`.

    Soft labels count as present from 0.5, and missing ones are left out. A concept that takes
    only one value has no AUC, and gets NaN.
    """
    scores, c = scores.detach().cpu().double().T.contiguous(), c.cpu().T.contiguous()  # (k, n)
    present, absent = c >= 0.5, c < 0.5
    n_absent = absent.sum(1, keepdim=True)
    # For each sample, count the samples without the concept that score lower. A tie counts half.
    rivals = torch.where(absent, scores, math.inf).sort().values
    below = torch.searchsorted(rivals, scores)
    below_or_level = torch.searchsorted(rivals, scores, right=True).minimum(n_absent)
    wins = ((below + below_or_level) * present).sum(1).double() / 2
    auc = wins / (present.sum(1) * n_absent[:, 0])
    return auc.masked_fill(scores.isnan().any(1), math.nan).numpy()


def concept_auc(b: Bottleneck, c: Tensor, thresholded: bool = False) -> float:
    """The mean ROC-AUC of the encoder's scores, over the concepts that have one.

    `thresholded` first turns each score into a yes or a no, which gives a balanced accuracy.
    """
    each = column_auc(b.logits > 0 if thresholded else b.logits, c)
    return math.nan if np.isnan(each).all() else float(np.nanmean(each))


def validate(model: ConceptModel, split: Split) -> Scores:
    """Accuracy, concept AUC and losses (in nats), in eval mode, from one encoder pass."""
    b = encode_all(model, split.x)
    return scores_of(model, b, split.c.to(b.probs.device), split.y.to(b.probs.device))


def scores_of(
    model: ConceptModel, b: Bottleneck, c: Tensor, y: Tensor, class_weights: Tensor | None = None
) -> Scores:
    with evaluating(model):
        alone, corrected = model.predict(b), model.predict(model.intervene(b, c, None))
    return {
        "concept_auc": concept_auc(b, c),
        "accuracy": accuracy(alone, y, class_weights),
        "full_intervention_accuracy": accuracy(corrected, y, class_weights),
        "task_loss": F.cross_entropy(alone, y).item(),
        "intervention_loss": F.cross_entropy(corrected, y).item(),
    }


def accuracy_ceiling(table: Tensor, frequency: Tensor) -> float:
    """The best accuracy of any rule that sees only a class's row of `table` (classes, k).

    Of the classes that share a row, the best it can do is to name the one of highest `frequency`.
    """
    row = table.unique(dim=0, return_inverse=True)[1]
    commonest = torch.zeros_like(frequency).scatter_reduce(0, row, frequency, "amax")
    return commonest.sum().item() / frequency.sum().item()
