"""How the default recipes compare with their neighbours, on validation data only.

    python benchmarks/defaults.py FOLDER_OR_NAME [BACKBONE]

The defaults were chosen on cub2010-200 with resnet18 features. There a Hybrid + L_int with every
concept corrected scores 94.8%, over seeds 0 and 1. That falls to 78.6% with `predictor_lr=0.003`,
90.2% with `residual_dropout=0`, and 90.3% with `dropout=0.2`. Each change adds one or two points of
unaided accuracy.
"""

import random
import sys
from dataclasses import replace

import pandas as pd

import cmlib

SEEDS = (0, 1)
COLUMNS = ["concept_auc", "accuracy", "full_intervention_accuracy"]
NEIGHBOURS = {
    "independent": [("dropout", 0.2), ("lr", 3e-3), ("predictor_lr", 1e-2), ("epochs", 120)],
    "hybrid_lint": [
        ("dropout", 0.2),
        ("residual_dropout", 0.0),
        ("predictor_lr", 3e-3),
        ("lambda_concept", 5),
    ],
}


def on_validation(data: cmlib.Dataset, recipes: dict[str, cmlib.Recipe]) -> pd.DataFrame:
    return cmlib.compare(data, recipes, SEEDS, split="val").summary(COLUMNS)


def main(source: str, backbone: str | None = None) -> None:
    data = cmlib.load_dataset(source, backbone)
    recipes = {}
    for name, changes in NEIGHBOURS.items():
        recipes[name] = cmlib.PRESETS[name]
        recipes |= {f"{name}, {k}={v}": replace(recipes[name], **{k: v}) for k, v in changes}
    print(on_validation(data.incomplete(), recipes).to_string(), end="\n\n")

    recipes = {name: cmlib.PRESETS[name] for name in ("independent", "hybrid_tuned", "hybrid_lint")}
    tables = {}
    for share in (0.1, 0.5):
        groups = random.Random(0).sample(list(data.groups), max(1, round(share * len(data.groups))))
        tables[f"{len(groups)} random groups"] = on_validation(data.keep_groups(groups), recipes)
    print(pd.concat(tables).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
