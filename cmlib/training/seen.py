"""A model knows what it trained on, so that it is never scored on those samples.

Its card holds a short hash of each training input. The check is made here alone, when a model is
scored, so it holds however the data was loaded, split or edited.
"""

import math
import zlib
from typing import Any

import numpy as np
from torch import nn

from cmlib.data.dataset import Dataset
from cmlib.errors import InputError

TOLERATED = 0.1  # the fraction of a held-out split that may be training samples
OFTEN = 20  # times that an average input occurs. Oversampling stays below this


def hashes(data: Dataset, split: str) -> np.ndarray:
    """32 bits for each input. A backbone's features are rounded first, as machines differ in them."""
    x = data.split(split).x
    if data.backbone and not data.has_images:
        x = x.bfloat16().float()
    return np.array([zlib.crc32(row.cpu().numpy().tobytes()) for row in x.unbind()], "<u4")


def trained_on(model: nn.Module) -> np.ndarray:
    """The hashes on its card, and on that of any model inside it."""
    cards = [getattr(part, "card", None) for part in model.modules()]
    return np.frombuffer(bytes.fromhex("".join(getattr(c, "trained_on", "") for c in cards)), "<u4")


def with_training_set(model: nn.Module, data: Dataset) -> str:
    """The `trained_on` of a model that has now been trained on this data too."""
    new = hashes(data, "train")
    return np.concatenate([np.setdiff1d(trained_on(model), new), new]).tobytes().hex()


def check_unseen(model: nn.Module, data: Dataset, split: str) -> None:
    """A model with no hashes is taken to have trained on this data's own training split."""
    if split == "train" or not len(data.split(split)):
        return
    known = trained_on(model)
    known = known if len(known) else hashes(data, "train")
    copies = np.isin(hashes(data, split), known)
    allowed = TOLERATED
    counts = np.unique(known, return_counts=True)[1]
    if copies.mean() >= allowed and _can_repeat_by_nature(data.split(split).x, counts):
        # A fresh sample is a repeat about as often as a training sample is one of another.
        repeats = counts[counts > 1].sum() / len(known)
        allowed += repeats + 3 * math.sqrt(repeats * (1 - repeats) / len(copies))
    if copies.sum() >= max(2, allowed * len(copies)):
        raise InputError(
            f"{copies.sum()} of the {len(copies)} {split} samples are copies of samples that the "
            "model trains on, which would flatter every result. Mark copies alike in a column "
            "called split, and train again. Without that column, any change to the data draws a "
            "new split, so score a saved model on the data as it was."
        )


def _can_repeat_by_nature(x: Any, times_seen: np.ndarray) -> bool:
    """A few counts, codes or yes-or-no features can. Pictures and rows of measurements cannot.

    We take the features as independent, and leave a wide margin because they seldom are. Features
    that move together can make so few different inputs that each is seen many times.
    """
    chance = 1.0  # that two samples agree in every feature
    for column in x[:500].to("cpu").flatten(1).T:
        counts = column.unique(return_counts=True)[1]
        chance *= (counts / len(column)).square().sum().item()
    return chance * times_seen.sum() > 1e-5 or times_seen.mean() >= OFTEN
