"""Warnings about a user's data set, for what loads without an error and would still mislead."""

import warnings

import numpy as np
import torch
from torch import Tensor

from cmlib.data.dataset import Dataset
from cmlib.errors import listed

REPEATED = 0.1  # the fraction of test samples that may also be training samples, without a warning
FEW = 10  # different inputs: with fewer, repeats cannot be avoided
THRESHOLD = (
    "A label counts as positive from 0.5. Compare such scores with a threshold of your own, as in "
    "c > c.median(), and write the result as 0 or 1."
)


def warn_of_doubts(data: Dataset) -> Dataset:
    for doubt in (*_unlearnable(data), *_not_in_training(data), *_repeated_samples(data)):
        warnings.warn(doubt, stacklevel=3)
    return data


def _unlearnable(data: Dataset) -> list[str]:
    """A blank is a missing label. Where it was meant as "absent", nothing can be learnt."""
    c = torch.cat([data.train.c, data.val.c, data.test.c])
    gaps = c.isnan()
    empty = gaps.all(0)
    only_ones = gaps.any(0) & ~empty & (gaps | (c == 1)).all(0)
    soft = ((c > 0) & (c < 1)).any(0)
    problems = {
        "These concepts have no label at all: {}.": empty,
        "These concepts are only ever 1 or empty: {}. If empty means absent, write 0.": only_ones,
        "No label is positive for these concepts: {}. " + THRESHOLD: soft & ~(c >= 0.5).any(0),
        "No label is negative for these concepts: {}. " + THRESHOLD: soft & ~(c < 0.5).any(0),
    }
    return [
        problem.format(_names(data.concept_names, which))
        for problem, which in problems.items()
        if which.any()
    ]


def _not_in_training(data: Dataset) -> list[str]:
    held_y, held_c = torch.cat([data.val.y, data.test.y]), torch.cat([data.val.c, data.test.c])
    every = torch.arange(len(data.class_names))
    classes = torch.isin(every, held_y) & ~torch.isin(every, data.train.y)
    values = (held_c >= 0.5).any(0) & ~(data.train.c >= 0.5).any(0)
    cause = "Is a label spelt in two ways, or is one a mark for 'unknown'?"
    doubts = []
    if classes.any():
        names = _names(data.class_names, classes)
        doubts.append(f"No training sample has these classes of the other splits: {names}. {cause}")
    if values.any():
        names = _names(data.concept_names, values)
        doubts.append(
            f"No training sample has these concepts of the other splits: {names}. {cause}"
        )
    return doubts


def _repeated_samples(data: Dataset) -> list[str]:
    if not isinstance(data.train.x, Tensor):  # a torch Dataset, which is not in memory
        return []
    in_training = {hash(row.tobytes()) for row in data.train.x.numpy()}
    repeated = sum(hash(row.tobytes()) in in_training for row in data.test.x.numpy())
    if repeated < max(2, REPEATED * len(data.test)) or len(in_training) < FEW:
        return []
    return [
        f"{repeated} of the {len(data.test)} test samples have the same input as a training "
        "sample, which can flatter every result. If rows belong together, such as one patient's, "
        "split by patient: give all of a patient's rows the same train, val or test in `split`. "
        "scikit-learn's GroupShuffleSplit draws such a split."
    ]


def _names(names: list[str], which: Tensor) -> str:
    return listed(np.array(names)[which.numpy()], 20)
