"""What happens to accuracy as an expert corrects more and more concepts."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cmlib.data.dataset import Dataset
from cmlib.errors import InputError, unknown
from cmlib.evaluation import accuracy, encode_all, evaluating
from cmlib.models import Bottleneck, ConceptModel

POLICIES = ("random",)


def intervention_curve(
    model: ConceptModel,
    data: Dataset,
    policy: str = "random",
    *,
    split: str = "test",
    repeats: int = 5,
    seed: int = 0,
) -> pd.DataFrame:
    """Accuracy with 0, 1, ... all groups corrected: columns `n_corrected` and `accuracy`.

    Each sample gets its own random order of groups, drawn `repeats` times. The same `seed` gives
    every model the same orders. The encoder runs once.
    """
    b = encode_all(model, data.split(split).x)
    return curve_from(model, b, data, policy, split=split, repeats=repeats, seed=seed)


def curve_from(
    model: ConceptModel,
    b: Bottleneck,
    data: Dataset,
    policy: str = "random",
    *,
    split: str = "test",
    repeats: int = 5,
    seed: int = 0,
) -> pd.DataFrame:
    """`intervention_curve` for a split that is already encoded as `b`."""
    if policy not in POLICIES:
        raise unknown("policy", policy, POLICIES)
    if repeats < 1:
        raise InputError(f"repeats must be at least 1, not {repeats}.")
    device = b.probs.device
    c, y = data.split(split).c.to(device), data.split(split).y.to(device)
    n_groups, group_of = len(data.groups), data.membership.int().argmax(0)  # (k,)
    generator = torch.Generator().manual_seed(seed)

    def corrected(mask: Tensor) -> float:
        return accuracy(model.predict(model.intervene(b, c, mask.to(device))), y)

    # turns[repeat, sample, concept]: how many groups are corrected before this concept's
    turns = torch.rand(repeats, len(y), n_groups, generator=generator).argsort(2)[..., group_of]
    with evaluating(model):
        points = [
            # With none or all of the groups corrected, the order makes no difference.
            np.mean([corrected(turn < n) for turn in turns[: repeats if 0 < n < n_groups else 1]])
            for n in range(n_groups + 1)
        ]
    return pd.DataFrame({"n_corrected": range(n_groups + 1), "accuracy": points})


def curve_area(curve: pd.DataFrame) -> float:
    """The area under a curve, with both axes running from 0 to 1."""
    return float(np.trapezoid(curve["accuracy"], curve["n_corrected"] / curve["n_corrected"].max()))
