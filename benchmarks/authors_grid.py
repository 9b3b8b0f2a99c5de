"""The Hybrid's part of the author's grid, on frozen features.

python benchmarks/authors_grid.py DATASET

The cell with the largest area under the validation curve, for seed 0, is selected. Only that cell
and `author_hybrid_lint` are then scored on the test split, with three seeds.

On cub2011 with resnet18 features, it selects λ_int = 1 with the residual set to zero inside L_int.
These are test percentages.

Model                                 Accuracy    All corrected  Area
The fixed cell, `author_hybrid_lint`  66.8 ± 0.2  85.3 ± 0.1     76.7 ± 0.1
The selected cell                     64.4 ± 0.2  93.2 ± 0.1     80.8 ± 0.1
"""

import sys
from dataclasses import replace

import cmlib

FIXED = cmlib.PRESETS["author_hybrid_lint"]


def grid() -> dict[str, cmlib.Recipe]:
    cells = {}
    for weight in (0.1, 1, 5, 10):
        recipe = replace(FIXED, lambda_int=weight)
        cells[f"λ_int {weight}"] = recipe
        cells[f"λ_int {weight}, residual zeroed"] = replace(recipe, int_without_residual=True)
    for width in (25, 50, 125, 250, 500, 1000):
        recipe = replace(FIXED, residual=width)
        cells[f"{width} units"] = recipe
        cells[f"{width} units, no weight decay"] = replace(recipe, weight_decay=0)
    return cells


def main(source: str) -> None:
    data, cells = cmlib.load_dataset(source, "resnet18").incomplete(), grid()
    tried = cmlib.compare(data, cells, seeds=1, split="val")
    best = tried.results.set_index("model")["intervention_auc"].idxmax()
    print("Validation, seed 0", tried, sep="\n", flush=True)
    pair = {"The fixed cell": FIXED, f"Selected: {best}": cells[best]}
    print("Test, seeds 0 to 2", cmlib.compare(data, pair), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
