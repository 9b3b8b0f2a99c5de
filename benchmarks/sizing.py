"""Whether the course's compact recipes do as well as the full-sized ones, on validation data only.

python -m benchmarks.sizing DATASET

On the aviary the two agree to within three points, with and without corrections, and a compact fit
takes about a quarter of the time. Only a ProbCBM learns much less, so it stays at full size. Do not
lower the dropout, since a plain CEM then becomes intervenable.
"""

import sys

import cmlib
from benchmarks.defaults import on_validation
from cmlib.course.sizing import compact

NAMES = [
    *("independent", "hybrid_plain", "hybrid_tuned", "hybrid_lint", "hybrid_decorrelated"),
    *("dnn_lint", "cem_plain", "cem_lint", "probcbm_randint", "probcbm_lint"),
]


def main(source: str) -> None:
    recipes = {}
    for name in NAMES:
        recipes[name] = cmlib.PRESETS[name]
        recipes[f"{name}, compact"] = compact(recipes[name])
    print(on_validation(cmlib.load_dataset(source), recipes).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
