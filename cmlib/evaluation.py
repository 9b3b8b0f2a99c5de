"""How good a trained model is before anyone corrects it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from scipy.stats import rankdata
from torch import Tensor, nn

from cmlib.errors import InputError
from cmlib.models import Bottleneck, ConceptModel

BATCH, PICTURES = 1024, 128  # samples in one pass of the encoder


def device_of(model: nn.Module) -> torch.device:
    tensors: list[Tensor] = [*model.buffers(), *model.parameters()]
    return tensors[-1].device if tensors else torch.device("cpu")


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


def encode_all(model: ConceptModel, x: Tensor) -> Bottleneck:
    """One pass of the encoder over `x`, in batches, on the model's device."""
    with evaluating(model):
        batches = x.split(BATCH if x.dim() == 2 else PICTURES)
        parts = [model.encode(batch.to(device_of(model))) for batch in batches]
    if not isinstance(parts[0], Bottleneck):
        raise InputError(f"encode must return a cmlib.Bottleneck, not {type(parts[0]).__name__}.")
    present = [name for name, value in vars(parts[0]).items() if isinstance(value, Tensor)]
    return replace(parts[0], **{n: torch.cat([vars(part)[n] for part in parts]) for n in present})


def accuracy(logits: Tensor, y: Tensor) -> float:
    return int((logits.argmax(1) == y).sum()) / len(y)


def column_auc(scores: Tensor, c: Tensor) -> np.ndarray:
    """The ROC-AUC of each column of `scores` for the same column of `c`.

    Soft labels count as present from 0.5, and missing ones are left out. A concept that takes
    only one value has no AUC, and gets NaN.
    """
    present, absent = (c >= 0.5).cpu().numpy(), (c < 0.5).cpu().numpy()
    # Unlabelled samples rank last, where they move nobody else's rank.
    ranks = rankdata(
        np.where(present | absent, scores.detach().cpu().double().numpy(), np.inf), axis=0
    )
    n1, n0 = present.sum(0), absent.sum(0)
    wins = (ranks * present).sum(0, dtype=float) - n1 * (n1 + 1) / 2  # Mann-Whitney U
    return wins / np.where(n1 * n0 > 0, n1 * n0, np.nan)


def concept_auc(b: Bottleneck, c: Tensor) -> float:
    """The mean ROC-AUC of the encoder's scores, over the concepts that have one."""
    each = column_auc(b.logits, c)
    return math.nan if np.isnan(each).all() else float(np.nanmean(each))


def accuracy_ceiling(table: Tensor, frequency: Tensor) -> float:
    """The best accuracy of any rule that sees only a class's row of `table` (classes, k).

    Of the classes that share a row, the best it can do is to name the one of highest `frequency`.
    """
    row = table.unique(dim=0, return_inverse=True)[1]
    commonest = torch.zeros_like(frequency).scatter_reduce(0, row, frequency, "amax")
    return commonest.sum().item() / frequency.sum().item()
