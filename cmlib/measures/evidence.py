"""What every estimator starts from: a model's encoding of the samples it was not trained on."""

import math
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

import torch
from torch import Tensor

from cmlib.data.dataset import Dataset
from cmlib.devices import one_core
from cmlib.errors import InputError
from cmlib.evaluation import encode_all, evaluating
from cmlib.measures import probes
from cmlib.models import Bottleneck, ConceptModel
from cmlib.storage import digest

MIN_SAMPLES, MIN_PER_CLASS = 100, 4  # the second is an average


def held_out(data: Dataset) -> tuple[Tensor, Tensor, Tensor]:
    """Which rows of the validation and then the test split can be measured on, and their c and y.

    On training samples a model's representation has memorised the labels, so they would mislead.
    """
    c, y = torch.cat([data.val.c, data.test.c]), torch.cat([data.val.y, data.test.y])
    rows = torch.arange(len(y))
    if (unlabelled := c.isnan().any(1)).any():
        warnings.warn(
            f"Leaving out {int(unlabelled.sum())} of {len(y)} held-out samples that have a "
            "missing concept label (NaN).",
            stacklevel=2,
        )
        rows = rows[~unlabelled]
    counts = y[rows].bincount()
    needed = max(MIN_SAMPLES, MIN_PER_CLASS * int((counts > 0).sum()))
    if len(rows) < needed:
        raise InputError(
            f"Too few samples to estimate information: {data.name} has {len(rows)} fully "
            f"labelled validation and test samples, and needs at least {needed}."
        )
    if (alone := counts[y[rows]] == 1).any():
        names = ", ".join(repr(data.class_names[label]) for label in y[rows[alone]].tolist())
        problem = f"A class with one held-out sample is missing from its own probe's folds: {names}"
        if alone.float().mean() > 0.02:
            raise InputError(f"{problem}. Give these classes more samples, or remove them.")
        warnings.warn(f"{problem}. The estimates leave these classes out.", stacklevel=2)
        rows = rows[~alone]
    return rows, c[rows], y[rows]


class Evidence:
    """A model's view of the held-out samples, and probes for the label on any part of it."""

    def __init__(self, model: ConceptModel, data: Dataset) -> None:
        self.data = data
        self.rows, self.c, self.y = held_out(data)
        self.n_classes, self.folds = len(data.class_names), probes.stratified_folds(self.y)
        self.b, self.corrected = self.run(model, data)
        self.embeddings_are_slots = getattr(model, "intervention_replaces_embeddings", False)
        encoded = self.corrected, self.embeddings_are_slots, *vars(self.b).values()
        labels = self.c, self.y, data.train.c, data.train.y, data.concept_table
        self.key = digest(data.concept_names, *labels, *encoded)  # all that the estimates read
        frequency = self.y.bincount(minlength=self.n_classes) / len(self.y)
        self.prior = frequency.log().clamp(min=probes.RULED_OUT).expand(len(self.y), -1)

    def run(self, model: ConceptModel, data: Dataset) -> tuple[Bottleneck, Tensor]:
        """A model's bottleneck, and its logits with every concept corrected, on the CPU."""
        with nullcontext() if data.has_images else one_core(), evaluating(model):
            b = encode_all(model, data.val.x, data.test.x)[self.rows]
            logits = model.predict(model.intervene(b, self.c.to(b.probs.device), None))
        parts = {name: value.cpu() for name, value in vars(b).items() if isinstance(value, Tensor)}
        parts = {name: v.float() if v.is_floating_point() else v for name, v in parts.items()}
        for name, value in (parts | {"prediction": logits}).items():
            if (value.isnan() if name in ("logits", "prediction") else ~value.isfinite()).any():
                raise InputError(f"Cannot measure this model: NaN or infinity in its {name}.")
        return replace(b, **parts), logits.float().cpu()

    def slots(self, concepts: Sequence[int]) -> Tensor:
        """These concepts' values, and their logits, in which a probe sees differences near 0 or 1."""
        values = self.b.probs[:, list(concepts)].float()
        swapped = [self.embedding(i) for i in concepts if self.embeddings_are_slots]
        return torch.cat([values, values.logit(1e-7), *swapped], 1)

    def embedding(self, concept: int) -> Tensor:
        if self.b.embeddings is None:
            return self.c[:, :0]
        return self.b.embeddings[:, concept].reshape(len(self.y), -1).float()

    def residual(self) -> Tensor:
        """R: all that an intervention leaves alone, whether shared or kept for each concept."""
        embeddings = None if self.embeddings_are_slots else self.b.embeddings
        parts = [p.flatten(1).float() for p in (embeddings, self.b.residual) if p is not None]
        return probes.narrowed(torch.cat([self.c[:, :0], *parts], 1))

    def scores(self, z: Tensor) -> list[Tensor]:
        return probes.class_scores(z, self.y, self.folds, self.n_classes)

    def blend(self, prior: Tensor, scores: Sequence[Tensor]) -> Tensor:
        return probes.blend(prior, scores, self.y, self.folds)

    def bits(self, log_p: Tensor) -> Tensor:
        """log2 of the probability that each sample's true label got."""
        return log_p.gather(1, self.y[:, None])[:, 0] / math.log(2)

    def bits_given(self, z: Tensor) -> Tensor:
        return self.bits(self.blend(self.prior, self.scores(z)))

    def given_concepts(self, concepts: Sequence[int]) -> Tensor:
        """log p(y | these true concepts), (n, classes). Exact if they are fixed per class."""
        columns, table = list(concepts), self.data.concept_table
        if not columns:
            return self.prior
        if table is not None:
            row = table[:, columns].unique(dim=0, return_inverse=True)[1]
            return self.prior.masked_fill(row[self.y, None] != row, probes.RULED_OUT).log_softmax(1)
        # Otherwise count the labels seen with each concept vector, and let probes fill the gaps.
        # True concepts cannot have been memorised, so the training samples may help.
        train = replace(self.data.train, x=self.data.train.c)  # x is not needed, and may be large
        train = train[~train.c.isnan().any(1)]
        c, y = torch.cat([self.c, train.c])[:, columns], torch.cat([self.y, train.y])
        folds = torch.cat([self.folds, torch.full_like(train.y, -1)])
        row, counted = c.unique(dim=0, return_inverse=True)[1], torch.zeros_like(self.prior)
        for fold in range(probes.FOLDS):
            seen, held = folds != fold, self.folds == fold
            counts = torch.zeros(int(row.max()) + 1, self.n_classes)
            counts.index_put_((row[seen], y[seen]), torch.ones(()), accumulate=True)
            counted[held] = (counts[row[folds == fold]] + self.prior[held].exp()).log()
        counted = (counted - self.prior).nan_to_num(neginf=0) * (self.prior > probes.RULED_OUT)
        return self.blend(self.prior, [counted, *probes.class_scores(c, y, folds, self.n_classes)])
