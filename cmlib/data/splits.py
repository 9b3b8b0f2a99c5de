"""Drawing the parts of a split that a data set leaves open."""

import numpy as np
import pandas as pd

from cmlib.data.dataset import SPLITS
from cmlib.errors import InputError

SPLIT_NAMES = {name: name for name in ("", *SPLITS)} | {
    "training": "train",
    "valid": "val",
    "validation": "val",
    "testing": "test",
}
NUMBERED = {"0": "train", "1": "val", "2": "test"}  # as in CelebA and Waterbirds


def complete_split(split: np.ndarray, y: np.ndarray, seed: int) -> np.ndarray:
    """Fill in an array of "train", "val", "test" and "".

    If no row is marked test, or val, a fifth of the pool becomes that split. The pool is the
    unmarked rows, and the training rows too if they are more. What stays unmarked is for training.
    """
    split = split.astype("U5")
    rng = np.random.default_rng(seed)
    unmarked, training = split == "", split == "train"
    pool = np.flatnonzero(unmarked if unmarked.sum() >= training.sum() else unmarked | training)
    split[pool] = "train"
    # Shuffle within each class, then take every fifth row: stratified, and exact in total.
    pool = pool[np.lexsort((rng.random(len(pool)), y[pool]))]
    remaining = np.bincount(y[split == "train"], minlength=y.max() + 1)
    for name, start in (("val", 4), ("test", 2)):
        if name not in split:
            for row in pool[start::5]:
                if remaining[y[row]] > 1:  # a class keeps a training sample
                    split[row] = name
                    remaining[y[row]] -= 1
    return split


def split_names(marks: pd.Series) -> pd.Series:
    """Each mark as "train", "val", "test" or "". It is NaN for one that we cannot read.

    With only 0 and 1, either could mean training, so numbers count only if there is a 2 as well.
    """
    marks = marks.str.strip().str.lower().str.removesuffix(".0")
    return marks.map(SPLIT_NAMES | NUMBERED if {"0", "2"} <= set(marks) else SPLIT_NAMES)


def split_problem(marks: pd.Series) -> str:
    """A sentence on the first mark that we cannot read, or "" if there is none."""
    unreadable = marks[split_names(marks).isna()]
    if unreadable.empty:
        return ""
    return (
        f"{unreadable.index[0]}: split is {unreadable.iloc[0]!r}, not train, val or test. Numbers "
        "will do only if they are 0, 1 and 2, for those three in turn."
    )


def read_split(marks: pd.Series, y: np.ndarray, seed: int, source: object) -> np.ndarray:
    """The whole split, from what a user wrote for each sample. `source` is for errors."""
    if problem := split_problem(marks):
        raise InputError(problem)
    complete = complete_split(split_names(marks).to_numpy(str), y, seed)
    for name in SPLITS:
        if name not in complete:
            raise InputError(f"{source} has no {name} samples, and too few rows to draw them from.")
    return complete
