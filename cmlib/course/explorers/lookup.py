"""An intervention explorer's answers, worked out beforehand so that a page only looks them up."""

import base64
import itertools
from collections.abc import Callable
from typing import Any

import torch
from PIL import Image

from cmlib.course import plots
from cmlib.course.explorers import views
from cmlib.course.explorers.scene import Scene

SAMPLES, MAX_CONCEPTS = 4, 5
POSITIONS = (0.0, torch.nan, 1.0)  # absent, the model's own guess, present


@torch.no_grad()
def answers(scene: Scene, drawing: Callable[[int], Image.Image] | None) -> dict[str, Any] | None:
    """For a few samples, each model's top classes at every combination of the sliders' positions."""
    k, samples = len(scene.concept_names), []
    if k > MAX_CONCEPTS:
        return None
    settings = torch.tensor(list(itertools.product(POSITIONS, repeat=k)))
    for index in scene.telling[:SAMPLES]:
        tops = []
        for name, model in scene.models.items():
            b = scene.encoded[name][torch.full((len(settings),), index)]
            p = (
                model.predict(model.intervene(b, settings.to(b.probs.device), None))
                .float()
                .softmax(1)
            )
            top = p.topk(min(views.TOP, p.shape[1]))
            tops.append(torch.stack([top.indices, (1000 * top.values).round().long()], 2).tolist())
        small = drawing(index).resize((190, 190)).convert("RGB").quantize(64) if drawing else None
        samples.append(
            {
                "index": index,
                "picture": small and base64.b64encode(views.png(small)).decode(),
                "label": int(scene.y[index]),
                "truth": scene.c[index].nan_to_num(-1).round().int().tolist(),
                "guess": [round(100 * p) for p in scene.start(index).tolist()],
                "answers": tops,  # [model][setting][rank] = [class, thousandths]
            }
        )
    return {
        "models": [plots.label(name) for name in scene.models],
        "concepts": [plots.short(name) for name in scene.concept_names],
        "classes": scene.class_names,
        "samples": samples,
    }
