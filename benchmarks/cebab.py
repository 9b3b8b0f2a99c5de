"""How the chapters' settings for CEBaB are chosen, on validation data only.

    python -m benchmarks.cebab [PATH_OF_THE_ZIP]

The rule: take the setting with the highest accuracy, as a mean of unaided and fully corrected over
the Independent CBM and the Hybrid + L_int. The full-sized recipe is shown for comparison.
"""

import sys
from dataclasses import replace
from itertools import product
from typing import Any

import pandas as pd

import cmlib

SETTINGS = [*product([256], (0.1, 0.3, 0.5), (8, 15)), (512, 0.5, 60)]
SCORES = ["accuracy", "full_intervention_accuracy"]


def on_validation(data: cmlib.Dataset, names: list[str], settings: list[Any]) -> pd.DataFrame:
    recipes = {}
    for (hidden, dropout, epochs), name in product(settings, names):
        changes = {"hidden": hidden, "dropout": dropout, "epochs": epochs}
        recipes[f"{name}| {changes}"] = replace(cmlib.PRESETS[name], **changes)
    results = cmlib.compare(data, recipes, 2, split="val").results
    results[["model", "setting"]] = results["model"].str.split("|", expand=True)
    return 100 * results.pivot_table(SCORES, "setting", "model")


def main(source: str = "cebab") -> None:
    data = cmlib.load_dataset(source)
    table = on_validation(data, ["independent", "hybrid_lint"], SETTINGS)
    print(table.round(1).to_string(), "\nChosen:", table.mean(axis=1).idxmax())
    others = ["cem_randint", "probcbm_randint"]  # they must not be starved by that choice
    print(on_validation(data, others, [(256, 0.3, 8), (256, 0.3, 20)]).round(1).to_string())
    authors = ["author_independent", "author_hybrid", "author_hybrid_lint"]
    print(on_validation(data, authors, [(0, 0, 25), (0, 0, 100)]).round(1).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
