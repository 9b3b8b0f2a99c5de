"""How the settings of a localized Hybrid are chosen, on validation data only.

    python -m benchmarks.localized CUB_FOLDER_OR_NAME

The rule: of the settings whose `share` on the aviary is 0.8 or more, take the one with the highest
accuracy, as a mean of unaided and fully corrected over the three data sets.

The choice is the preset `hybrid_decorrelated`.
"""

import sys
from dataclasses import replace
from itertools import product

import pandas as pd
import torch

import cmlib
from cmlib.core.interface import Split
from cmlib.course import sizing
from cmlib.course.profiles import get_profile
from cmlib.data.aviary import aviary

WIDTHS, PENALTIES = (4, 8, 32, 128), (100, 1000, 10_000)


def without_its_test_split(data: cmlib.Dataset) -> cmlib.Dataset:
    """The measures need more samples than a validation set has, so they get a third of training."""
    turn = data.train.y.argsort(stable=True).argsort() % 3
    lent, val = data.train[turn == 0], data.val
    held = Split(*(torch.cat([getattr(lent, part), getattr(val, part)]) for part in "xcy"))
    return replace(data, train=data.train[turn > 0], test=held)


def scores(data: cmlib.Dataset) -> pd.DataFrame:
    data, recipes = without_its_test_split(data), {}
    for width, penalty in product(WIDTHS, PENALTIES):
        recipe = cmlib.PRESETS["hybrid_decorrelated"]
        recipe = replace(recipe, residual=width, lambda_decorrelate=penalty)
        recipes[f"{width} units, penalty {penalty}"] = sizing.sized(
            recipe, data, get_profile("laptop")
        )
    models = {name: [cmlib.train(data, recipe)] for name, recipe in recipes.items()}
    table = cmlib.compare(
        replace(data, val=data.test), models, 1, split="val", measures=True
    ).results
    return table.set_index("model")[["share", "accuracy", "full_intervention_accuracy"]]


def main(cub: str) -> None:
    sets = {
        "aviary": aviary(),
        "correlated": aviary(correlation=0.5),
        "CUB": cmlib.load_dataset(cub, "resnet18").incomplete(),
    }
    table = pd.concat({name: scores(data) for name, data in sets.items()}, axis=1)
    print(table.round(3).to_string())
    allowed = table[table["aviary", "share"] >= 0.8].drop(columns="share", level=1)
    print("Chosen:", allowed.mean(axis=1).idxmax())


if __name__ == "__main__":
    main(*sys.argv[1:])
