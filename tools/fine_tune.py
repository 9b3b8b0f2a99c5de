"""Fine-tune the main table's models, and keep each in FOLDER, where no change of code can lose it.

python tools/fine_tune.py DATASET FOLDER IMAGE_SIZE EPOCHS [NAME-SEED ...]

By default it trains the eight fits of the committed table. It skips those that FOLDER holds, and
resumes an interrupted one. Chapter 04 makes its tables from them, with `-p saved FOLDER`.
"""

import sys
from dataclasses import replace
from pathlib import Path

import cmlib
from cmlib.course.study import Study

HEADLINE, OTHERS = (
    ["author_hybrid_lint", "author_independent"],
    ["author_hybrid", "author_dnn_lint"],
)
FITS = [f"{name}-0" for name in HEADLINE + OTHERS]
FITS += [f"{name}-{seed}" for seed in (1, 2) for name in HEADLINE]


def main(source: str, folder: str, image_size: str, epochs: str, *fits: str) -> None:
    data = cmlib.load_dataset(source, images=True, image_size=int(image_size), centre_crop="auto")
    study = Study("04_incomplete_cub", data, "paper", "auto", "", 1, int(epochs))
    for fit in fits or FITS:
        name, seed = fit.split("-")
        if not (path := Path(folder, f"{fit}.safetensors")).exists():
            model = cmlib.train(study.data, replace(study.presets[name], seed=int(seed)))
            cmlib.save(model, path)
        print(cmlib.compare(study.data, {fit: [cmlib.load(path)]}, [int(seed)]), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
