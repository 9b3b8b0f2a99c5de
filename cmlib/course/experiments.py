"""What the chapters' experiments need besides `compare`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from cmlib.core.interface import ConceptModel
from cmlib.data.dataset import Dataset
from cmlib.errors import InputError
from cmlib.training.checks import Card
from cmlib.training.jobs import Job
from cmlib.training.recipes import Recipe
from cmlib.training.saving import load


def untrained(data: Dataset, recipe: Recipe, seed: int) -> ConceptModel:
    """The recipe's model, with the random weights that its training would start from."""
    return Job(data, replace(recipe, seed=seed)).untrained()


def saved_models(
    folder: str, data: Dataset, recipes: Mapping[str, Recipe], seeds: list[int]
) -> dict[str, list[ConceptModel]]:
    """Each recipe's files `NAME-SEED.safetensors`, for as many of the seeds as it has."""
    models = {}
    for name, recipe in recipes.items():
        paths = [Path(folder, f"{name}-{seed}.safetensors").expanduser() for seed in seeds]
        while len(paths) > 1 and not paths[-1].exists():
            paths.pop()
        models[name] = list(map(load, paths))
        for seed, path, model in zip(seeds, paths, models[name], strict=False):
            if model.card != Card.of(data, replace(recipe, seed=seed), own_module=False):
                raise InputError(
                    f"{path} is not seed {seed} of this run's {name}. Use the dataset, backbone, "
                    "image_size, epochs and lambda_int that it was trained with."
                )
    return models


def without_gaps(data: Dataset) -> Dataset:
    """A missing training label gets its class's value if that is fixed, and otherwise the average."""
    c, table = data.train.c, data.concept_table
    filling = c.nanmean(0).nan_to_num() if table is None else table[data.train.y]
    return replace(data, train=replace(data.train, c=c.where(~c.isnan(), filling)))
