"""Fine-tuning against the frozen backbone, at a size that a CPU can manage.

python benchmarks/finetune.py DATASET IMAGE_SIZE EPOCHS
"""

import sys
import time
from dataclasses import replace

import cmlib
from cmlib.course.experiments import evaluate
from cmlib.data.photos.features import frozen


def main(source: str, image_size: str, epochs: str) -> None:
    data = cmlib.load_dataset(source, "resnet18", images=True, image_size=int(image_size))
    data = data.incomplete()
    for name in ("independent", "hybrid_lint"):
        preset = cmlib.PRESETS[name]
        recipe = replace(cmlib.end_to_end(preset), epochs=int(epochs))
        adam = replace(recipe, optimizer="adamw", lr=1e-3, predictor_lr=0.01, weight_decay=0.01)
        runs = ("frozen", frozen(data), preset), ("SGD", data, recipe), ("AdamW", data, adam)
        for kind, on, how in runs:
            started = time.monotonic()
            results = evaluate({(f"{name}, {kind}", how.seed): cmlib.train(on, how)}, on)[0]
            print(
                results.assign(seconds=time.monotonic() - started).round(3).to_string(index=False)
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
