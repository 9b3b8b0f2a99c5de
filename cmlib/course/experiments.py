"""Many fits in, tidy tables out."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from cmlib import measures
from cmlib.data.dataset import Dataset
from cmlib.evaluation import accuracy_ceiling, concept_auc, encode_all
from cmlib.fits.cores import share
from cmlib.interventions import curve_area, intervention_curve
from cmlib.measures.benignity import left_and_alone
from cmlib.measures.estimates import TOO_SMALL
from cmlib.models import ConceptModel
from cmlib.progress import Progress
from cmlib.training.cards import check_match

Fits = dict[tuple[str, int], ConceptModel]  # by name and seed


def evaluate(fits: Fits, data: Dataset, split: str = "test") -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row of results for each fit, and all their intervention curves. Each is encoded once."""
    samples, rows, curves = data.split(split), [], []
    for (name, seed), model in Progress("Models", fits.items()):
        check_match(model, data)
        b = encode_all(model, samples.x)
        curve = intervention_curve(model, data, split=split, seed=seed, encoded=b)
        curves.append(curve.assign(model=name, seed=seed)[["model", "seed", *curve.columns]])
        rows.append(
            {
                "model": name,
                "seed": seed,
                "concept_auc": concept_auc(b, samples.c),
                "accuracy": curve["accuracy"].iloc[0],
                "full_intervention_accuracy": curve["accuracy"].iloc[-1],
                "intervention_auc": curve_area(curve),
                "concept_auc_thresholded": concept_auc(b, samples.c, thresholded=True),
            }
        )
    return pd.DataFrame(rows), pd.concat(curves, ignore_index=True)


def measure(
    function: Callable[..., pd.DataFrame | dict[str, float]],
    models: Mapping[Any, ConceptModel],
    data: Dataset,
    keys: Sequence[str] = ("model", "seed"),
    **options: object,
) -> pd.DataFrame:
    """`function(model, data)` for every model, on all cores, as one table that starts with `keys`."""
    tasks = [partial(function, model, data, **options) for model in models.values()]
    results = share("Models", tasks, helped=not data.has_images)  # too big to copy to a helper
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
        conflict = measure(measures.conflict, fits, data)
        table["follows_slots"] = conflict.groupby(["model", "seed"])["follows_slots"].mean()
    return table.reset_index()


def ceiling(data: Dataset) -> float | None:
    """The best test accuracy that the true concepts alone allow, if they are fixed per class.

    For a generated world it is the expected accuracy, which a finite test set can pass by luck.
    """
    if data.world is not None:
        return accuracy_ceiling(data.world.concepts, data.world.prior)
    if data.concept_table is None:
        return None
    counts = data.test.y.bincount(minlength=len(data.class_names))
    return accuracy_ceiling(data.concept_table, counts)


def class_profiles(data: Dataset) -> Tensor:
    """How often each class has each concept in the training set, (classes, k)."""
    train = data.train
    return torch.stack([train.c[train.y == y].nanmean(0) for y in range(len(data.class_names))])


def summarise(
    results: pd.DataFrame,
    columns: Sequence[str] | Mapping[str, str],
    by: str | list[str] = "model",
    scale: float = 100,
    digits: int = 1,
) -> pd.DataFrame:
    """Text cells of mean ± standard deviation over seeds. A mapping also renames the columns."""

    def cell(values: pd.Series) -> str:
        values = scale * values.dropna()
        spread = f" ± {values.std():.{digits}f}" if len(values) > 1 else ""
        return f"{values.mean():.{digits}f}{spread}" if len(values) else "–"

    table = results.groupby(by, sort=False)[list(columns)].agg(cell)
    return table.rename(columns=columns) if isinstance(columns, Mapping) else table
