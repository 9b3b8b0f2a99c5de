"""Drawing the parts of a split that a data set leaves open."""

import numpy as np


def complete_split(split: np.ndarray, y: np.ndarray, seed: int) -> np.ndarray:
    """Fill in an array of "train", "val", "test" and "".

    If no row is marked test, or val, a fifth of the pool becomes that split. The pool is the
    unmarked rows, or the training rows when all are marked. What stays unmarked is for training.
    """
    split = split.astype("U5")
    rng = np.random.default_rng(seed)
    pool = np.flatnonzero(split == ("" if (split == "").any() else "train"))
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
