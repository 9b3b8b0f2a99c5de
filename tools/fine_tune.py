"""Fine-tune the main table's models, and keep each in FOLDER, where no change of code can lose it.

python tools/fine_tune.py DATASET FOLDER IMAGE_SIZE EPOCHS [NAME-SEED ...]

By default it trains seed 0 of the main table's four models, and then seeds 1 and 2 of the two
headline ones. It skips the fits that FOLDER holds, and resumes an interrupted one. As each fit
ends, its own rows go into the folder NAME-SEED beside the model.
Chapter 04 makes the whole table from the models, with `-p saved FOLDER`.
"""

import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd

import cmlib
from cmlib.core.evaluation import column_auc, encode_all
from cmlib.course import experiments, fine_tuned
from cmlib.course.outputs import as_csv, write
from cmlib.course.study import Study
from cmlib.data.features import cache_features

HEADLINE, OTHERS = (
    ["author_hybrid_lint", "author_independent"],
    ["author_hybrid", "author_dnn_lint"],
)
FITS = [f"{name}-0" for name in HEADLINE + OTHERS]
FITS += [f"{name}-{seed}" for seed in (1, 2) for name in HEADLINE]


def tables(study: Study, name: str, seed: int, path: Path) -> dict[str, pd.DataFrame]:
    """All that chapter 04 reports about one model, so that its results outlast its file."""
    model, data = cmlib.load(path), study.data
    cache_features(model, "auto")
    comparison = cmlib.compare(data, {name: [model]}, [seed])
    print(comparison, flush=True)
    fits, history = comparison.models, pd.DataFrame(vars(model)["card"].history)
    intervals = experiments.measure(fine_tuned.over_photos, fits, data)
    aucs = column_auc(encode_all(model, data.test.x).logits, data.test.c).tolist()
    weights = pd.DataFrame(model.concept_weights().tolist(), data.class_names, data.concept_names)
    own = {
        "validation_curves": history,
        "concept_auc": pd.DataFrame({"concept": data.concept_names, "auc": aucs}),
        "concept_weights": weights.rename_axis("class").reset_index(),
    }
    found = {title: experiments.stacked({(name, seed): table}) for title, table in own.items()}
    found |= {
        "main_results": experiments.with_response(comparison, data).merge(intervals),
        "intervention_curves": comparison.curves.assign(ceiling=comparison.ceiling),
        "weight_agreement": experiments.readability({(name, 0): model}, data).assign(seed=seed),
    }
    if name.startswith("author_hybrid") and study.can_measure():
        found["conditions"] = experiments.measure(fine_tuned.conditions, fits, data)
    return found


def main(source: str, folder: str, image_size: str, epochs: str, *fits: str) -> None:
    data = cmlib.load_dataset(source, images=True, image_size=int(image_size), centre_crop="auto")
    study = Study("04_incomplete_cub", data, "paper", "auto", "", 1, int(epochs))
    for fit in fits or FITS:
        name, seed = fit.split("-")
        if not (path := Path(folder, f"{fit}.safetensors")).exists():
            model = cmlib.train(study.data, replace(study.presets[name], seed=int(seed)))
            cmlib.save(model, path)
        for title, table in tables(study, name, int(seed), path).items():
            write(Path(folder, fit, f"{title}.csv"), as_csv(table))


if __name__ == "__main__":
    main(*sys.argv[1:])
