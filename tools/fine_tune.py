"""Fine-tune models one at a time, and keep each in FOLDER, where no change of code can lose it.

python tools/fine_tune.py DATASET FOLDER IMAGE_SIZE EPOCHS [NAME-SEED ...]

NAME is a preset, or a control such as dnn_control. An `author_` one trains as in the paper profile,
and any other as in the finetune profile. With 0 EPOCHS, each recipe keeps its own. By default it
trains seeds 0, 1 and 2 of the author's four models.

It skips the fits that FOLDER holds, and resumes an interrupted one. As each fit ends, its evidence
goes into the folder NAME-SEED beside the model, which `cmlib add` joins to a folder of results.
"""

import sys
from dataclasses import replace
from pathlib import Path

import cmlib
from cmlib.course.profiles import COMMON
from cmlib.course.study import Study

AUTHORS = ["author_hybrid_lint", "author_independent", "author_hybrid", "author_dnn_lint"]
FITS = [f"{name}-{seed}" for seed in range(3) for name in AUTHORS]


def main(source: str, folder: str, image_size: str, epochs: str, *fits: str) -> None:
    for fit in fits or FITS:
        name, seed = fit.split("-")
        profile = "paper" if name.startswith("author_") else "finetune"
        asked = COMMON | {"dataset": source, "profile": profile, "out": Path(folder, fit)}
        own = {"image_size": int(image_size), "epochs": int(epochs), "first_seed": int(seed)}
        study = Study.start("04_incomplete_cub", asked | {"n_seeds": 1}, **own)
        recipe = replace(study.presets[name], seed=int(seed))
        if not (path := Path(folder, f"{fit}.safetensors")).exists():
            cmlib.save(cmlib.train(study.data, recipe), path)
        measures = [] if recipe.predictor_hidden else ["readability"]  # which needs a linear f
        if recipe.model == "hybrid" and study.can_measure():
            measures += ["sufficiency", "localization", "conflict"]
        print(study.compare({name: [cmlib.load(path)]}, *measures), flush=True)
        study.verdicts()  # which also records the device and the packages' versions


if __name__ == "__main__":
    main(*sys.argv[1:])
