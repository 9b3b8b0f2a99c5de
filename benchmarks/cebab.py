"""How the chapters' settings for CEBaB are chosen, on validation data only.

    python -m benchmarks.cebab [PATH_OF_THE_ZIP]

The rule: take the setting with the highest accuracy, as a mean of unaided and fully corrected over
the Independent CBM and the Hybrid + L_int. The full-sized recipe is shown for comparison.
"""

import sys
from dataclasses import replace
from itertools import product

import cmlib
from cmlib.course.experiments import evaluate
from cmlib.fits import Job, train_all

SETTINGS = [*product([256], (0.1, 0.3, 0.5), (8, 15)), (512, 0.5, 60)]
SCORES = ["accuracy", "full_intervention_accuracy"]


def main(source: str = "cebab") -> None:
    data, jobs = cmlib.load_dataset(source), {}
    for (hidden, dropout, epochs), name, seed in product(
        SETTINGS, ("independent", "hybrid_lint"), (0, 1)
    ):
        recipe = replace(
            cmlib.PRESETS[name], hidden=hidden, dropout=dropout, epochs=epochs, seed=seed
        )
        jobs[f"{name}: hidden={hidden}, dropout={dropout}, epochs={epochs}", seed] = Job(
            data, recipe
        )
    fits = dict(zip(jobs, train_all(list(jobs.values())), strict=True))
    results = evaluate(fits, data, split="val")[0]
    results[["model", "setting"]] = results["model"].str.split(": ", expand=True)
    table = 100 * results.pivot_table(SCORES, "setting", "model")
    print(table.assign(mean=table.mean(axis=1)).round(1).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
