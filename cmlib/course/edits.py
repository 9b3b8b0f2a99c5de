"""CEBaB's edits: does correcting a concept do to a prediction what really changing it does?"""

import pandas as pd
import torch
from torch import Tensor

from cmlib.data.dataset import Dataset
from cmlib.measures.estimates import Estimate, ratio_of


def edit_pairs(data: Dataset, split: str = "test") -> pd.DataFrame:
    """A row for each edit that changed its aspect: the rows of the `original` and of the `edit`.

    The aspect must be labelled in both reviews, and differently. `change` is that of the rating.
    """
    about = data.about[split].reset_index(names="edit").rename(columns={"edit_type": "aspect"})
    originals = about.query("is_original")[["original_id", "edit"]]
    edits = about[~about["is_original"] & about["aspect"].isin(data.groups)]
    pairs = edits.merge(originals.rename(columns={"edit": "original"}))[
        ["original", "edit", "aspect"]
    ]
    samples = data.split(split)
    before, after = (torch.tensor(pairs[column].to_numpy()) for column in ("original", "edit"))
    differs = (samples.c[after] - samples.c[before]).abs() > 0  # a missing label does not
    changed = (differs & aspect_masks(data, pairs)).any(1).numpy()
    return pairs.assign(change=(samples.y[after] - samples.y[before]).numpy())[changed]


def aspect_masks(data: Dataset, pairs: pd.DataFrame) -> Tensor:
    """(pairs, k): the concepts of the aspect that each edit changed."""
    return data.membership[[list(data.groups).index(aspect) for aspect in pairs["aspect"]]]


def explained(pairs: pd.DataFrame, predicted: Tensor) -> Estimate:
    """The fraction of the real changes' squared size that these (seeds, pairs) account for.

    It is 0 for predicting no change, and 1 for being exactly right. Edits of one original are alike,
    so the interval resamples originals.
    """
    real = torch.tensor(pairs["change"].to_numpy(float))
    originals = torch.tensor(pd.factorize(pairs["original"])[0])
    return ratio_of(real**2 - (predicted - real).square().mean(0), real**2, originals)
