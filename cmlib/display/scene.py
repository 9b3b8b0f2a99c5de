"""What the intervention explorer shows, as numbers."""

import io
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor

from cmlib.core.evaluation import encode_all
from cmlib.core.interface import ConceptModel, class_logits
from cmlib.data.dataset import Dataset
from cmlib.display.palette import label_of
from cmlib.errors import InputError
from cmlib.training.building import copy_of
from cmlib.training.checks import check_model


class Reading(NamedTuple):
    """One model's answer for one sample."""

    probabilities: Tensor  # (classes,)
    # (k + 1,) what each concept, and last the residual, adds to the top class's score, against an
    # average sample's. They are signed, and their sizes sum to 1.
    contributions: Tensor
    values: Tensor  # (k,) the concepts as f saw them
    has_residual: bool


class Scene:
    """Some models, and a split that each has encoded once. The last model places the sliders."""

    def __init__(self, models: Mapping[str, ConceptModel], data: Dataset, split: str) -> None:
        if not isinstance(models, Mapping) or not models:
            raise InputError("Give the explorer a dict with at least one name and model.")
        for model in models.values():
            check_model(model, data)
        self.models = {name: copy_of(model).eval() for name, model in models.items()}
        self.labels = {name: label_of(name, model) for name, model in models.items()}
        self.concept_names, self.class_names = list(data.concept_names), list(data.class_names)
        samples = data.split(split)
        # A saved notebook gets passed around, so it may hold our drawings, but no photo or text.
        self.is_public = data.is_built_in
        self.has_pictures, self._open = split in data.pictures, partial(data.picture, split=split)
        self.texts = data.about[split]["text"].tolist() if split in data.about else []
        self.name, self.groups = data.name, data.groups
        self.c, self.y = samples.c.clone(), samples.y.clone()
        self.encoded = {name: encode_all(model, samples.x) for name, model in self.models.items()}
        if any(b.probs.shape != self.c.shape for b in self.encoded.values()):
            raise InputError(f"Each model must have the {self.c.shape[1]} concepts of {data.name}.")
        self.average = {
            name: {k: v.float().mean(0) for k, v in b.tensors().items()}
            for name, b in self.encoded.items()
        }
        last = list(models)[-1]
        self.guesses = self.encoded[last].probs.float().cpu()  # where the sliders start
        wrong = self.logits(last, self.c * torch.nan).argmax(1) != self.y
        self.misclassified = wrong.nonzero()[:, 0].tolist()

        # The samples that best show a correction at work come first: it mends the last model's
        # answer, in a drawing that agrees with the truth, and does less for the other models.
        right = [self.logits(name, self.c).argmax(1) == self.y for name in models]
        merit = 8 * (wrong & right[-1]) + wrong - torch.stack(right).float().mean(0)
        if data.world is not None and samples.x.shape[1:] == (data.world.n_features,):
            drawn = data.world.noisy_traits(samples.x) > 0.5
            merit += 4 * (drawn == data.world.traits[self.y].bool()).all(1)
        self.telling = merit.argsort(descending=True, stable=True).tolist()

    def picture(self, index: int) -> bytes:
        """As a WebP file."""
        try:
            image = self._open(index)
        except (OSError, ValueError):  # a folder with features may have lost its photos
            image = Image.new("RGB", (190, 20), "#eeeeee")
        image.thumbnail((380, 380))
        image.save(file := io.BytesIO(), "webp")
        return file.getvalue()

    @torch.no_grad()
    def logits(self, name: str, c: Tensor, index: int | None = None) -> Tensor:
        """f's output with `c` set wherever it is not NaN. Its rows are for every sample, or all for one."""
        b = self.encoded[name]
        if index is not None:
            b = b[torch.full((len(c),), index)]
        return class_logits(self.models[name], b, c.to(b.probs.device)).float().cpu()

    @torch.no_grad()
    def read(self, name: str, index: int, sliders: Tensor) -> Reading:
        """A model's answer with the sliders at these values (k,), which are NaN where untouched."""
        # Of k + 2 copies of the sample, one has each concept averaged out, and one the residual.
        k, average = len(sliders), self.average[name]
        b = self.encoded[name][torch.full((k + 2,), index)]
        values = sliders.to(b.probs.device)
        c = values.repeat(k + 2, 1)
        c[:k].diagonal().copy_(average["probs"])
        leaky = average.keys() & {"residual", "embeddings"}
        for field in leaky:
            getattr(b, field)[k] = average[field]
        logits = class_logits(self.models[name], b, c).float().cpu()
        # Adding a constant to every class changes nothing, so the top class is set against the mean.
        score = logits[:, logits[-1].argmax()] - logits.mean(1)
        parts = score[-1] - score[:-1]
        contributions = parts / parts.abs().sum().clamp(min=1e-6)
        seen = torch.where(values.isnan(), b.probs[0], values).cpu()
        return Reading(logits[-1].softmax(0), contributions, seen, bool(leaky))
