"""CEBaB's edits: does correcting a concept do to a prediction what really changing it does?"""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cmlib.data.dataset import Dataset
from cmlib.measures.estimates import resamples

RESAMPLES = 2000


def edit_pairs(data: Dataset, split: str = "test") -> pd.DataFrame:
    """A row for each edit that changed its aspect: the rows of the `original` and of the `edit`.

    The aspect must be labelled in both reviews, and differently. `change` is that of the rating.
    """
    about, samples = data.about[split].reset_index(names="row"), data.split(split)
    originals = about[about["is_original"]].set_index("original_id")["row"]
    edits = about[~about["is_original"] & about["original_id"].isin(originals.index)]
    pairs = pd.DataFrame(
        {
            "original": edits["original_id"].map(originals),
            "edit": edits["row"],
            "aspect": edits["edit_type"],
        }
    )
    pairs = pairs[pairs["aspect"].isin(list(data.groups))]
    before, after = (torch.tensor(pairs[column].to_numpy()) for column in ("original", "edit"))
    differs = (samples.c[after] - samples.c[before]).abs() > 0  # a missing label does not
    changed = (differs & aspect_masks(data, pairs)).any(1).numpy()
    return pairs.assign(change=(samples.y[after] - samples.y[before]).numpy())[changed]


def aspect_masks(data: Dataset, pairs: pd.DataFrame) -> Tensor:
    """(pairs, k): the concepts of the aspect that each edit changed."""
    return data.membership[[list(data.groups).index(aspect) for aspect in pairs["aspect"]]]


def agreement(pairs: pd.DataFrame, predicted: dict[str, np.ndarray]) -> pd.DataFrame:
    """For each model, how well its changes (seeds, pairs) match the real ones, with 95% intervals.

    `explained` is the fraction of the real changes' squared size that it accounts for: 0 for
    predicting no change, and 1 for being exactly right. `size` is how far it moves for each star
    that the rating moves. `lead` is its `explained` less the first model's. Edits of one original
    are alike, so the intervals resample originals.
    """
    real, originals = pairs["change"].to_numpy(), pd.factorize(pairs["original"])[0]
    n = originals.max() + 1
    draws = resamples(n, RESAMPLES).numpy()
    weights = np.vstack([np.ones(n), draws])[:, originals]  # the first row is the data itself

    def relative(values: np.ndarray) -> np.ndarray:
        return weights @ values.mean(0) / (weights @ real**2)

    rows, first = [], 1 - relative((next(iter(predicted.values())) - real) ** 2)
    for name, changes in predicted.items():
        explained = 1 - relative((changes - real) ** 2)
        row: dict[str, float] = {}
        measures = {
            "explained": explained,
            "size": relative(changes * real),
            "lead": explained - first,
        }
        for measure, values in measures.items():
            low, high = np.quantile(values[1:], [0.025, 0.975])
            row |= {measure: values[0], f"{measure}_low": low, f"{measure}_high": high}
        rows.append({"model": name, **row, "pairs": len(real), "originals": n})
    return pd.DataFrame(rows)
