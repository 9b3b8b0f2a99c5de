"""Try our fine-tuning recipe, or a neighbour of it, on validation data alone.

python benchmarks/finetune.py DATASET IMAGE_SIZE [NAME=VALUE ...]

A pair changes a field of the recipe, as `epochs=12` does. `preset=cem_lint` and `backbone=resnet50`
change what is trained, and `save=FILE` keeps the model.

The recipe was chosen from two fits, each seed 0 of the Hybrid + L_int on cub2011 with 22 concepts
and torchvision's ResNet-18, at 224 pixels. These are validation percentages, on a core without
bf16.

first_size           Accuracy  All corrected  Minutes
128                  71.5      96.2           55
192, which we chose  73.4      95.8           71

The rule for other backbones' rates was chosen on the validation photos of twelve species.

We also trained the recipe on two small sets that it was not tuned on: 370 photos of twelve species
from `cub2010-200`, and 600 pictures of ten kinds of clothing from Fashion-MNIST (Xiao et al.,
2017), with four model-labelled concepts. Each row is seed 0 on about 115 test pictures, so an
accuracy is uncertain by up to 9 points. Naming the commonest class would score 10 to 12%.

Data      Pixels  Model             Backbone                    Accuracy  Seconds
Birds     128     hybrid_lint       torchvision-resnet18        95        79
Clothing  64      hybrid_lint       torchvision-resnet18        83        43
Birds     64      Each of 12 kinds  torchvision-resnet18        64 to 74  27 to 69
Birds     64      hybrid_lint       dinov2-small                90        53
Birds     64      hybrid_lint       resnet18; resnet50.a1_in1k  61; 73    30; 61

None of these fits diverged. The last row is no clean check: those two backbones first scored 53%
and 55% there, which led us to scale the rate by the size of the weights.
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
