"""Many fits in, tidy tables out."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from cmlib.comparison import Fits, evaluate
from cmlib.comparison import ceiling as ceiling
from cmlib.comparison import summarise as summarise
from cmlib.core.interface import ConceptModel
from cmlib.data.dataset import Dataset
from cmlib.fits.cores import on_all_cores
from cmlib.measures.conflicts import conflict
from cmlib.measures.estimates import TOO_SMALL
from cmlib.measures.localized import left_and_alone


def measure(
    function: Callable[..., pd.DataFrame | dict[str, float]],
    models: Mapping[Any, ConceptModel],
    data: Dataset,
    keys: Sequence[str] = ("model", "seed"),
    **options: object,
) -> pd.DataFrame:
    """`function(model, data)` for every model, on all cores, as one table that starts with `keys`."""
    tasks = [partial(function, model, data, **options) for model in models.values()]
    results = on_all_cores(
        "Models", tasks, helped=not data.has_images
    )  # too big to copy to a helper
    tables = [pd.DataFrame([r]) if isinstance(r, dict) else r for r in results]
    table = pd.concat(tables, keys=list(models), names=[*keys, None])
    return table.reset_index(list(keys)).reset_index(drop=True)


def holds_and_reads(fits: Fits, data: Dataset) -> pd.DataFrame:
    """`evaluate`'s results, with what each residual holds and what each predictor reads.

    `share` is taken over all the groups together. `follows_slots` is empty unless concepts are
    fixed per class.
    """
    table = evaluate(fits, data)[0].set_index(["model", "seed"])
    bits = measure(left_and_alone, fits, data).groupby(["model", "seed"]).sum()
    table["share"] = bits["left"] / bits["alone"].where(bits["alone"] >= TOO_SMALL)
    table["follows_slots"] = math.nan
    if data.concept_table is not None:
        followed = measure(conflict, fits, data)
        table["follows_slots"] = followed.groupby(["model", "seed"])["follows_slots"].mean()
    return table.reset_index()


def class_profiles(data: Dataset) -> Tensor:
    """How often each class has each concept in the training set, (classes, k)."""
    train = data.train
    return torch.stack([train.c[train.y == y].nanmean(0) for y in range(len(data.class_names))])


def ablation_answer(results: pd.DataFrame) -> str:
    """The title of the ablation's figure: in how many families each kind of training helps."""
    gain = results["full_intervention_accuracy"] - results["accuracy"]
    gains = results.assign(gain=gain).pivot_table("gain", "family", "training")
    counts = {}
    for training in ("L_int", "RandInt"):
        extra = (gains[training] - gains["Neither"]).dropna()
        counts[training] = f"{(extra >= 0.02).sum()} of {len(extra)}"
    return (
        f"L_int adds 2 points or more to the gain from correcting in {counts['L_int']} families, "
        f"and RandInt in {counts['RandInt']}"
    )
