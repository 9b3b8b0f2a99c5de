"""What every estimator starts from: a model's encoding of the samples that it was not trained on.

C̄_i is a concept's slot: the part that an intervention changes. R is everything else that g hands
to f: a Hybrid's shared residual, or every concept's own embeddings in a CEM. A CBM has none.
"""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from cmlib.core.evaluation import device_of, encode_all, evaluating, joined
from cmlib.core.interface import Bottleneck, ConceptModel, class_logits
from cmlib.data.dataset import Dataset
from cmlib.devices import device_for, is_large, one_core, visiting
from cmlib.errors import InputError, listed
from cmlib.measures import probes
from cmlib.measures.estimates import Bias, Estimate, mean_of, ratio_of
from cmlib.measures.exact import known_world
from cmlib.models.blackbox import contradictions
from cmlib.storage import digest
from cmlib.training.checks import LOGITS, check_model
from cmlib.training.seen import check_unseen

HELD_OUT = ("val", "test")
MIN_SAMPLES = 100
MIN_PER_CLASS = 4  # on average


def measurable_rows(data: Dataset, splits: Sequence[str] = HELD_OUT) -> Tensor:
    """Which rows of these splits, taken one after another, can be measured on.

    A class with one held-out sample is left out, since its own probe would never have seen it.
    """
    if "train" in splits:
        raise InputError("A model has memorised its training labels, so measure it on val or test.")
    c, y = data.labels(*splits)
    if len(y) < (needed := max(MIN_SAMPLES, MIN_PER_CLASS * len(y.unique()))):
        raise InputError(f"Too few samples to measure: {len(y)} are held out, and {needed} needed.")
    lone = [data.class_names[i] for i in (y.bincount() == 1).nonzero()]
    if len(lone) > 0.02 * len(y):
        raise InputError(f"These classes have one held-out sample, and need two: {listed(lone)}.")
    if c.isnan().all():
        raise InputError(f"No held-out sample of {data.name} has a concept label to measure with.")
    return (y.bincount()[y] > 1).nonzero()[:, 0]


def encoded(
    model: ConceptModel, data: Dataset, split: str, device: str | None = None
) -> Bottleneck:
    """g's output for a split. With `device`, a large model visits that one to compute it."""
    check_model(model, data)
    check_unseen(model, data, split)
    home = device_of(model)
    where = device_for(model, device, data.has_images) if device else home
    cores = nullcontext() if data.has_images or is_large(model) else one_core()
    with visiting(model, where, "Use smaller inputs"), cores:
        return encode_all(model, data.split(split).x).to(home)


def predicted(model: ConceptModel, b: Bottleneck, *change: Tensor) -> Tensor:
    """f's output on the CPU. `change` is an intervention's `c` and `mask`, if there is one."""
    with evaluating(model):
        logits = class_logits(model, b, *(part.to(b.probs.device) for part in change))
    if not logits.amax(1).isfinite().all():
        raise InputError(
            "Cannot measure this model: NaN or infinity in its prediction. The logit of a corrected "
            f"0 or 1 is infinite, which is one cause. {LOGITS}"
        )
    return logits.float().cpu()


def check_classes(logits: Tensor, data: Dataset) -> None:
    if logits.shape[1] != (classes := len(data.class_names)):
        raise InputError(f"predict gave {logits.shape[1]} logits, but there are {classes} classes.")


def _field(b: Bottleneck, name: str) -> Tensor:
    """A row of floats for each sample. It has no columns if the model has no such field."""
    value = b.tensors().get(name, b.probs[:, :0])
    if not value.isfinite().all():
        raise InputError(f"Cannot measure this model: NaN or infinity in its {name}.")
    return value.cpu().float().reshape(len(value), -1)


class HeldOut:
    """A model's view of the held-out samples, and probes for the label on any part of it.

    `parts` is the model's encoding of each of the `splits`, if the caller has that already.
    """

    def __init__(
        self,
        model: ConceptModel,
        data: Dataset,
        splits: Sequence[str] = HELD_OUT,
        parts: list[Bottleneck] | None = None,
    ) -> None:
        self.model, self.data, self.splits = model, data, splits
        self.rows = measurable_rows(data, splits)
        self.c, self.y = (each[self.rows] for each in data.labels(*splits))
        self.world = known_world(data)
        self.table = replace(data, world=self.world).concept_table
        self.classes = len(data.class_names)
        self.every = range(self.c.shape[1])  # all the concepts
        self.nothing = self.c[:, :0]  # a residual with no units

        clusters = data.clusters(*splits)
        self.clusters = None if clusters is None else clusters[self.rows]
        self.folds = probes.stratified_folds(self.y, self.clusters)
        self.bias = Bias(self.y, fixed_per_class=self.table is not None)
        frequency = self.y.bincount(minlength=self.classes) / len(self.y)
        self.prior = frequency.log().clamp(min=probes.RULED_OUT).expand(len(self.y), -1)
        # All probes use the same labels and folds, and all intervals the same clusters.
        self.scores = partial(probes.class_scores, y=self.y, folds=self.folds, classes=self.classes)
        self.blend = partial(probes.blend, y=self.y, folds=self.folds)
        self.estimate = partial(mean_of, clusters=self.clusters)
        self.ratio = partial(ratio_of, clusters=self.clusters)

        self.b = joined(parts or [encoded(model, data, name) for name in splits])[self.rows]
        self.probs = _field(self.b, "probs")  # (n, k)
        self.embeddings = _field(self.b, "embeddings").unflatten(1, (len(self.every), -1))
        self.shared = _field(self.b, "residual")  # (n, r)
        self.embeddings_are_slots = getattr(model, "intervention_replaces_embeddings", False)
        with one_core():
            self.corrected = predicted(model, self.b, self.c)
        check_classes(self.corrected, data)

        # A cached estimate is named by all that it reads: the model's outputs, and never the model.
        world = self.world and self.world.fingerprint
        self.data_key = digest(data.fingerprint, [*splits], self.clusters, world)
        outputs = self.probs, self.embeddings, self.shared, self.corrected
        self.key = digest(*outputs, self.embeddings_are_slots, self.data_key)

    def slots(self, concepts: Sequence[int]) -> Tensor:
        """These concepts' values, and their logits, in which a probe sees differences near 0 or 1."""
        values = self.probs[:, list(concepts)]
        replaced = [self.embeddings[:, i] for i in concepts if self.embeddings_are_slots]
        return torch.cat([values, values.logit(1e-7), *replaced], 1)

    def residual(self) -> Tensor:
        """R: all that an intervention leaves alone, whether shared or kept for each concept."""
        own = [] if self.embeddings_are_slots else [self.embeddings.flatten(1)]
        return probes.narrowed(torch.cat([*own, self.shared], 1))

    def uncorrected(self) -> Tensor:
        """The slots that an intervention leaves alone, for want of a label. The rest are zero."""
        gaps = self.c.isnan()
        return (gaps * self.probs.logit(1e-4))[:, gaps.any(0)]

    def residual_scores(self, *parts: Tensor) -> list[Tensor]:
        """The scores of the probes that a residual gets."""
        if not sum(part.shape[1] for part in parts):
            return []
        scores = [score for part in parts for score in self.scores(part)]
        if self.table is None:  # then R may mean something only together with C
            together = torch.cat([probes.as_features(self.c), *reversed(parts)], 1)
            scores.append(probes.network_scores(together, self.y, self.folds, self.classes))
        return scores

    def bits(self, log_p: Tensor) -> Tensor:
        """log2 of the probability that each sample's true label got."""
        return log_p.gather(1, self.y[:, None])[:, 0] / math.log(2)

    def saved(self, prior: Tensor, scores: Sequence[Tensor]) -> Tensor:
        """The bits that these probes add to what `prior` says about each sample's label."""
        return self.bits(self.blend(prior, scores)) - self.bits(prior)

    def found(self, prior: Tensor, saved: Tensor, excess: Tensor | None = None) -> Estimate:
        """What a probe `saved`, or its `excess` over the truth, allowing for what it may miss."""
        bias = self.bias.of_a_probe(saved.mean().item(), -(self.bits(prior) + saved).mean().item())
        return self.estimate(saved if excess is None else excess, bias)

    def added_by(self, part: Sequence[int], among: Sequence[int]) -> Tensor:
        """What the true concepts in `part` add to the others `among` these, for each sample."""
        bits = self.bits(self.given_concepts(among)) - self.bits(self.given_concepts(among, part))
        return self.where_labelled(bits, part)

    def where_labelled(self, bits: Tensor, part: Sequence[int]) -> Tensor:
        """Values for all samples, with the mean and standard error of those labelled in `part`."""
        labelled = ~self.c[:, list(part)].isnan().all(1)
        mean = bits[labelled].mean()
        return mean + labelled * (bits - mean) / labelled.float().mean()

    def given_concepts(self, concepts: Sequence[int], blanked: Sequence[int] = ()) -> Tensor:
        """log p(y | the labels that exist for these concepts), (n, classes).

        Of the `blanked` ones, it is told only whether there is a label.
        """
        if self.table is not None:  # a label rules out the classes that contradict it
            columns = [i for i in concepts if i not in blanked]
            ruled_out = contradictions(self.c[:, columns], self.table[:, columns]) > 0
            return self.prior.masked_fill(ruled_out, probes.RULED_OUT).log_softmax(1)

        # Otherwise count the labels seen with each concept vector, and let probes fill the gaps.
        # True concepts cannot have been memorised, so the training samples may help.
        c = torch.cat([self.c, self.data.train.c])
        y = torch.cat([self.y, self.data.train.y])
        c[:, list(blanked)] *= 0  # a NaN stays one
        c = probes.as_features(c[:, list(concepts)])
        if (c == c[0]).all():
            return self.prior
        folds = torch.cat([self.folds, torch.full_like(self.data.train.y, -1)])
        counted = probes.counted_scores(c, y, folds, self.prior)
        return self.blend(self.prior, [counted, *probes.class_scores(c, y, folds, self.classes)])
