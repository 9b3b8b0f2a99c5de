"""The site's explorer. Every answer is computed here, and the page only looks it up."""

import base64
import itertools
import json
from collections.abc import Mapping

import torch

from cmlib.course import plots
from cmlib.course.explorers import views
from cmlib.course.explorers.scene import Scene
from cmlib.course.profiles import get_profile
from cmlib.course.sizing import sized
from cmlib.data import load_dataset
from cmlib.data.dataset import Dataset
from cmlib.fits import Job, train_all
from cmlib.models import ConceptModel
from cmlib.recipes import PRESETS

NAMES, SAMPLES = ("independent", "hybrid_plain", "hybrid_lint"), 6
POSITIONS = (0.0, torch.nan, 1.0)  # absent, the model's own guess, present
PAGE = """\
<h1>Correct a model yourself</h1>
<p>Three models have looked at a bird and guessed its traits. The first passes on only those traits.
The other two also have a side channel, and only the last was trained to listen. In the middle, a
slider leaves each model its own guess, and shows the last model's. Move it left for absent, or right
for present. Which models change their minds?</p>
<div id="explorer"><noscript>This page needs JavaScript.</noscript></div>
<p class="note">The aviary is a generated world, and the models are from seed 0. These are the first
test birds on which the last model misreads a trait and names the wrong species, so they are harder
than most. <a href="01_concept_models.html">Chapter 1</a> explains what you see.</p>
<script type="application/json" id="answers">{}</script><script src="explorer.js"></script>
"""


def standard_models(tiny: bool) -> tuple[dict[str, ConceptModel], Dataset]:
    data, profile = load_dataset("aviary"), get_profile("smoke" if tiny else "laptop")
    fits = train_all([Job(data, sized(PRESETS[name], data, profile)) for name in NAMES])
    return dict(zip(NAMES, fits, strict=True)), data


def answers(models: Mapping[str, ConceptModel], data: Dataset) -> dict[str, object]:
    """For a few samples, each model's top classes at every combination of the sliders' positions."""
    scene, samples = Scene(models, data, "test"), []
    for index in scene.misread()[:SAMPLES]:
        found = {}
        for at in itertools.product(range(len(POSITIONS)), repeat=len(data.concept_names)):
            readings = scene.read(index, torch.tensor([POSITIONS[i] for i in at])).values()
            tops = [reading.probabilities.topk(views.TOP) for reading in readings]
            found["".join(map(str, at))] = [
                [[int(y), round(100 * float(p), 1)] for p, y in zip(*top, strict=True)]
                for top in tops
            ]
        samples.append(
            {
                "index": index,
                "picture": base64.b64encode(views.png(data.picture(index))).decode(),
                "label": int(scene.y[index]),
                "truth": scene.c[index].int().tolist(),
                "guess": [round(100 * p) for p in scene.start(index).tolist()],
                "answers": found,
            }
        )
    return {
        "models": [plots.label(name) for name in models],
        "concepts": [plots.short(name) for name in data.concept_names],
        "classes": data.class_names,
        "samples": samples,
    }


def explorer_page(tiny: bool = False) -> str:
    text = json.dumps(answers(*standard_models(tiny)), separators=(",", ":"))
    return PAGE.format(text.replace("<", "\\u003c"))  # so that no name can end the script
