"""Many fits in, tidy tables out."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import pandas as pd
import torch
from torch import Tensor

from cmlib.core.evaluation import encode_all
from cmlib.core.interface import ConceptModel
from cmlib.data.dataset import Dataset
from cmlib.data.features import cache_features
from cmlib.evaluation.comparison import Comparison, Fits, scored
from cmlib.evaluation.comparison import summarise as summarise
from cmlib.measures.benignity import decided, left_and_alone, localization, overall, sufficiency
from cmlib.measures.estimates import TOO_SMALL
from cmlib.measures.exact import incompleteness
from cmlib.measures.response import Trial, conflict
from cmlib.progress import progress
from cmlib.training.jobs import Job
from cmlib.training.recipes import Recipe


def measure(function: Callable[..., pd.DataFrame], fits: Fits, data: Dataset) -> pd.DataFrame:
    """`function(model, data)` for every model, as one table."""
    return stacked({key: function(model, data) for key, model in progress("Models", fits.items())})


def stacked(tables: Mapping[tuple[str, int], pd.DataFrame]) -> pd.DataFrame:
    """Tables by name and seed, as one that starts with the columns `model` and `seed`."""
    table = pd.concat(tables, names=["model", "seed", None])
    return table.reset_index(["model", "seed"]).reset_index(drop=True)


def untrained(data: Dataset, recipe: Recipe, seed: int) -> ConceptModel:
    """The recipe's model, with the random weights that its training would start from."""
    model = Job(data, replace(recipe, seed=seed)).untrained()
    cache_features(model, "auto")
    return model


def holds_and_reads(fits: Fits, data: Dataset) -> pd.DataFrame:
    """The usual results, with what each residual holds and what each predictor reads.

    `share` is taken over all the groups together. `follows_slots` is empty unless concepts are
    fixed per class.
    """
    table = with_response(scored(fits, data), data).set_index(["model", "seed"])
    table["kept"] = measure(sufficiency, fits, data)["kept"].to_numpy()
    table["share"] = shares(fits, data)
    table["follows_slots"] = math.nan
    if data.concept_table is not None:
        followed = measure(conflict, fits, data)
        table["follows_slots"] = followed.groupby(["model", "seed"])["follows_slots"].mean()
    return table.reset_index()


def by_width(fits: Fits, data: Dataset) -> pd.DataFrame:
    """`holds_and_reads` for models that are named by their residual's width, on some of the groups."""
    table = holds_and_reads(fits, data).rename(columns={"model": "residual"})
    bits_open = math.nan if data.concept_table is None else incompleteness(data)["H(Y|C)"]
    subset = {"groups": len(data.groups), "subset": " ".join(data.groups), "bits_open": bits_open}
    return table.astype({"residual": int}).assign(**subset)


def missing_attributes(data: Dataset, complete: Dataset) -> Tensor | None:
    """Each class's attributes that are not among the concepts of `data`, if any are known."""
    if (world := data.world) is not None:
        table, known = world.traits, world.annotated
    elif (whole := complete.concept_table) is not None:
        table, known = whole, [complete.concept_names.index(name) for name in data.concept_names]
    else:
        return None
    missing = [column for column in range(table.shape[1]) if column not in known]
    return table[:, missing] if missing else None


def with_response(comparison: Comparison, data: Dataset) -> pd.DataFrame:
    """Its results with `gain`, `repaired`, which decides if a model is intervenable, and L_int."""
    trials = (Trial(model, data) for model in comparison.models.values())
    rows = [
        trial.repaired().columns("repaired")
        | {"l_int_bits": trial.l_int.mean().item() / math.log(2)}
        for trial in trials
    ]
    results = comparison.results
    gain = results["full_intervention_accuracy"] - results["accuracy"]
    return results.assign(gain=gain).join(pd.DataFrame(rows))


def curves_with(results: pd.DataFrame, comparison: Comparison) -> pd.DataFrame:
    """Its curves, with the columns of `results` that say whether each model is intervenable."""
    return comparison.curves.merge(results.filter(regex="^(model|seed|repaired.*)$"))


def shares(fits: Fits, data: Dataset) -> pd.Series:
    """Each model's share, over all the groups together, by name and seed."""
    bits = measure(left_and_alone, fits, data).groupby(["model", "seed"], sort=False).sum()
    return (bits["left"] / bits["alone"].where(bits["alone"] >= TOO_SMALL)).rename("share")


def both_conditions(fits: Fits, data: Dataset, setting: str) -> pd.DataFrame:
    """`holds_and_reads`, with each model's verdict on each condition.

    `sufficiency_test` and `localization_test` say if the literal or the relative test decided.
    """
    table = holds_and_reads(fits, data).set_index(["model", "seed"])
    for condition in (sufficiency, localization):
        found = decided(measure(condition, fits, data))
        for key, rows in found.groupby(["model", "seed"]):
            verdict = overall(rows)
            test = rows.loc[rows["verdict"] == verdict, "test"].iloc[0]
            table.loc[key, [condition.__name__, f"{condition.__name__}_test"]] = verdict, test
    return table.assign(setting=setting).reset_index()


def readability(fits: Fits, data: Dataset) -> pd.DataFrame:
    """How readable each linear predictor is. The first model is the Independent CBM.

    `with_data` is the correlation of its concept weights with the classes' concepts, and
    `with_independent` that with the next seed's Independent CBM. `concept_share` is the fraction of
    the variation in its class scores that comes through the concepts.
    """
    weights = {key: centred(model.concept_weights()) for key, model in fits.items()}  # type: ignore[operator]
    (independent, _), *_ = fits
    n_seeds = sum(name == independent for name, _ in fits)
    truth, rows = centred(class_profiles(data)), []

    def correlation(a: Tensor, b: Tensor) -> float:
        return torch.stack([a.nan_to_num().flatten(), b.flatten()]).corrcoef()[0, 1].item()

    for (name, seed), model in fits.items():
        own, b = weights[name, seed], encode_all(model, data.test.x)
        other = weights[independent, (seed + 1) % n_seeds]
        by_concepts = b.probs @ own.T  # (n, classes)
        by_the_rest = centred(model.predict(b).detach().T).T - by_concepts
        concepts, rest = (part.var(0).sum() for part in (by_concepts, by_the_rest))
        fraction = (concepts / (concepts + rest)).item()  # NaN if the scores never vary
        with_other = correlation(other, own) if n_seeds > 1 else math.nan
        rows.append((name, seed, correlation(truth, own), with_other, fraction))
    columns = ["model", "seed", "with_data", "with_independent", "concept_share"]
    return pd.DataFrame(rows, columns=columns)


def centred(matrix: Tensor) -> Tensor:
    """Adding the same to every class's score changes no prediction, so we take out the mean."""
    return matrix - matrix.nanmean(0)


def class_profiles(data: Dataset) -> Tensor:
    """How often each class has each concept in the training set, (classes, k)."""
    train = data.train
    return torch.stack([train.c[train.y == y].nanmean(0) for y in range(len(data.class_names))])
