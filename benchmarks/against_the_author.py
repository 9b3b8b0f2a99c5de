"""The time of a fit with our fine-tuning recipe, against the author's at 176 pixels and 50 epochs.

python -m benchmarks.against_the_author DATASET [PHOTOS]

A whole fit of the author's takes hours. So both train in turn on the first PHOTOS photos, 512 by
default, with a quarter as many for validation, as CUB has. Ours runs all of its epochs, since its
pictures grow. The author's runs five, which is one round of its validation, and counts ten times.
"""

import sys
import time
from dataclasses import replace

import cmlib
from cmlib.course.profiles import get_profile
from cmlib.course.sizing import sized
from cmlib.training.jobs import Job


def seconds(source: str, size: int, recipe: cmlib.Recipe, photos: int) -> float:
    data = cmlib.load_dataset(source, images=True, image_size=size).incomplete()
    # The loop cuts a small set into 8 batches, so fewer than 512 photos mean smaller batches.
    data = replace(data, train=data.train[:photos], val=data.val[: photos // 4])
    recipe = sized(recipe, data, get_profile("paper"))
    model = Job(data, recipe).untrained()
    started = time.process_time()
    cmlib.fit(model, data, recipe)
    return time.process_time() - started


def main(source: str, photos: str = "512") -> None:
    ours = seconds(source, 224, cmlib.end_to_end("hybrid_lint"), int(photos))
    five_epochs = replace(cmlib.PRESETS["author_hybrid_lint"], epochs=5)
    authors = 10 * seconds(source, 176, five_epochs, int(photos))
    print(
        f"Ours takes {ours:.0f} CPU-seconds, and the author's {authors:.0f}: {ours / authors:.3f}"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
