"""Try our fine-tuning recipe, or a neighbour of it, on validation data alone.

python benchmarks/finetune.py DATASET IMAGE_SIZE [NAME=VALUE ...]

A pair changes a field of the recipe, as `epochs=12` does. `preset=cem_lint` and `backbone=resnet50`
change what is trained, and `save=FILE` keeps the model.
"""

import ast
import sys
import time
from dataclasses import replace

import cmlib
from cmlib.training.jobs import Job


def main(source: str, image_size: str, *pairs: str) -> None:
    settings = dict(pair.split("=") for pair in pairs)
    preset = settings.pop("preset", "hybrid_lint")
    backbone = settings.pop("backbone", None)
    file = settings.pop("save", None)
    changes = {name: ast.literal_eval(text) for name, text in settings.items()}
    recipe = replace(cmlib.end_to_end(preset), **changes)
    data = cmlib.load_dataset(source, backbone, images=True, image_size=int(image_size))
    data = data.incomplete()
    started = time.process_time()

    def report(model: object, scores: dict[str, float]) -> None:
        minutes = (time.process_time() - started) / 60
        numbers = ", ".join(f"{name} {value:.4g}" for name, value in scores.items())
        print(f"{minutes:.1f} core-minutes: {numbers}", flush=True)

    model = cmlib.fit(Job(data, recipe).untrained(), data, recipe, on_epoch=report)
    if file:
        cmlib.save(model, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
