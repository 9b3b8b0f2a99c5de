"""What a predictor does with its slots, as against what a representation holds."""

import math
from functools import cached_property, partial

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from cmlib.core.evaluation import concept_auc
from cmlib.core.interface import Bottleneck, ConceptModel
from cmlib.data.dataset import Dataset
from cmlib.devices import seeded
from cmlib.errors import InputError
from cmlib.measures.curves import intervention_curve, labelled_split
from cmlib.measures.estimates import UNKNOWN, Estimate, mean_of, resamples, shuffled
from cmlib.measures.held_out import HeldOut, check_classes, predicted

REPAIRED = 0.2  # an intervenable model's gain is clearly above this share of its correctable errors
MIN_CORRECTABLE = 20
UNREAD = 0.002  # f never reads a group if reversing it moves less than this much probability,
UNREAD_NATS = 0.1  # and changes no class's log-probability by this much
BEARS_ON = 0.3  # nats: how much a misreading must favour the wrong class, to be blamed for it


def intervenable(low: float, high: float, scale: float = 1) -> bool | None:
    """From the interval of `repaired`. It is None if that holds the bar, which `scale` moves."""
    if low > REPAIRED * scale:
        return True
    return False if high < REPAIRED * scale else None


def conflict(seen: HeldOut, by: str = "group") -> pd.DataFrame:
    """How often f follows slots that contradict the residual."""
    if seen.table is None:
        raise InputError(f"conflict needs concepts fixed per class, unlike {seen.data.name}'s.")
    c = seen.table[seen.y]  # a class's row has no gaps
    donor = c[shuffled(len(c))]
    differ = donor != c
    followed = differ & (seen.table[predicted(seen.model, seen.b, donor).argmax(1)] == donor)
    rows = []
    for name, part in seen.data.parts(by).items():
        fractions = (followed[:, part].sum(1) / differ[:, part].sum(1))[differ[:, part].any(1)]
        estimate = mean_of(fractions) if len(fractions) >= 10 else UNKNOWN
        rows.append({by: name, **estimate.columns("follows_slots"), "n": len(fractions)})
    return pd.DataFrame(rows)


class Response:
    """A model on one split, whose encoding is `b`: unaided, and with its concepts corrected."""

    def __init__(self, model: ConceptModel, data: Dataset, split: str, b: Bottleneck) -> None:
        self.model, self.data, self.split, self.b = model, data, split, b
        samples = labelled_split(data, split)
        self.c, self.y = samples.c, samples.y
        clusters = data.clusters(split)
        self.clusters = torch.arange(len(self.y)) if clusters is None else clusters
        self.mean = partial(mean_of, clusters=self.clusters)
        self.f = partial(predicted, model)
        replaced = getattr(model, "intervention_replaces_embeddings", False)
        has_embeddings = b.embeddings is not None and not replaced
        self.exposes_residual = has_embeddings or b.residual is not None

        self.unaided, corrected = self.f(b), self.f(b, self.c)
        check_classes(corrected[:, : len(data.class_names)], data)  # more logits do no harm here
        self.guesses = self.unaided.argmax(1)
        self.l_int = F.cross_entropy(corrected, self.y, reduction="none")  # (n,) in nats
        self.before = (self.guesses == self.y).float()  # (n,) 1 where it is right
        self.after = (corrected.argmax(1) == self.y).float()

        # If the effective number of classes is well under the real one, all classes count alike.
        p = torch.cat([data.train.y, self.y]).unique(return_counts=True)[1].float()
        self.balanced = bool(p.sum() ** 2 / p.square().sum() < 0.8 * len(p))
        # A sample with no concept label cannot be corrected, and would only water down a gain.
        weights = (~self.c.isnan().all(1)).float()
        if self.balanced:
            weights = weights / self.y.bincount(weights).clamp(min=1)[self.y]
        self.weights = weights / weights.mean()
        self.gain = self.weights * (self.after - self.before)

    def metrics(self) -> dict[str, Estimate]:
        metrics = {
            "accuracy": self.mean(self.before).within(0, 1),
            "full_intervention_accuracy": self.mean(self.after).within(0, 1),
            "gain": self.mean(self.after - self.before).within(-1, 1),
            "l_int_bits": self.mean(self.l_int / math.log(2)).within(0),
        }
        if self.balanced:
            metrics["balanced_accuracy"] = self.balanced_accuracy()
            metrics["balanced_gain"] = self.mean(self.gain).within(-1, 1)
        return metrics

    def balanced_accuracy(self) -> Estimate:
        """The mean of the classes' recalls. Only the spread within a class is noise."""
        counts = self.y.bincount()
        recall = self.y.bincount(self.before)[self.y] / counts[self.y]
        weights = len(self.y) / counts.count_nonzero() / counts[self.y]
        return self.mean((weights * recall).mean() + weights * (self.before - recall)).within(0, 1)

    def against_chance(self) -> tuple[bool, bool]:
        """Whether it is no better than always naming one class, and whether it is far below chance."""
        counts = self.y.unique(return_counts=True)[1]
        chance = 1 / len(counts)
        balanced = self.balanced_accuracy()
        near_chance = balanced.low <= 1.05 * chance and balanced.value <= chance + 0.05
        trivial = near_chance and self.mean(self.before).low <= int(counts.max()) / len(self.y)
        # "Far" is ten points or a half below what guessing would get, and by four standard errors.
        error = math.sqrt(chance * (1 - chance) * (1 / counts).sum()) / len(counts)
        return trivial, balanced.value < chance - max(min(0.1, chance / 2), 4 * error)

    def concept_auc(self) -> Estimate:
        """With an interval from a bootstrap, whose draws may be smaller than the split."""
        n = int(self.clusters.max()) + 1
        size = min(n, 2000)
        scores = Bottleneck.from_logits(self.b.logits)
        aucs = []
        for counts in resamples(n, 20, size).long():
            rows = torch.repeat_interleave(counts[self.clusters])
            aucs.append(concept_auc(scores[rows], self.c[rows]))
        error = float(np.std(aucs, ddof=1)) * math.sqrt(size / n)
        return Estimate.around(concept_auc(self.b, self.c), error).within(0, 1)

    def curve(self, repeats: int) -> pd.DataFrame:
        """The intervention curve of the test split, with an interval."""
        curve = intervention_curve(self.model, self.data, encoded=self.b, repeats=repeats)
        # Clusters are taken to widen every point's interval as much as they widen the first one's.
        independent, p = mean_of(self.before).standard_error, curve["accuracy"]
        widening = self.mean(self.before).standard_error / independent if independent else 1
        margin = 1.96 * widening * np.sqrt(p * (1 - p) / len(self.y))
        return curve.assign(low=(p - margin).clip(0, 1), high=(p + margin).clip(0, 1))

    def by_group(self) -> pd.DataFrame:
        """For each group, the `gain` from correcting it alone, and the `effect` of reversing it.

        The effect is how much of the predicted probability moves to other classes, on average.
        """
        unaided = self.unaided.log_softmax(1)
        found = []
        for group, mask in zip(self.data.groups, self.data.membership, strict=True):
            right = self.f(self.b, self.c, mask).argmax(1) == self.y
            gain = self.mean(self.weights * (right.float() - self.before))
            reverse = self.f(self.b, 1 - self.b.probs.round(), mask).log_softmax(1)
            effect = (self.weights * (reverse.exp() - unaided.exp()).abs().sum(1) / 2).mean().item()
            # Where other groups say the same, f may read this one and still not change its mind.
            shift = (reverse - unaided).nan_to_num().abs().amax(1).mean().item()
            read = not (effect < UNREAD and shift < UNREAD_NATS)
            found.append({"group": group, **gain.columns("gain"), "effect": effect, "read": read})
        return pd.DataFrame(found)

    @cached_property
    def has_side_channel(self) -> bool:
        """Give all samples the same concepts. If f still tells them apart, something else reaches it."""
        b, c = self.b[:2000], self.c[:2000].nan_to_num().round()
        others = b[torch.arange(len(c)).roll(1)]

        def answers(samples: Bottleneck, same: Tensor) -> Tensor:
            # With the same seed, an f that is random gives each row the same noise both times.
            with seeded(0, b.probs.device):
                return self.f(samples, same.expand_as(c)).log_softmax(1).clamp(min=-30)

        # One concept may switch the channel off, so several settings are tried.
        settings = *c[:6], torch.zeros_like(c[0]), torch.ones_like(c[0])
        return any((answers(b, s) - answers(others, s)).abs().max() > 1e-2 for s in settings)

    def repaired(self) -> Estimate:
        """The gain as a fraction of the correctable errors, unless those are too few to say."""
        at_stake = self.weights * self.correctable()
        if at_stake.count_nonzero() < MIN_CORRECTABLE:
            return UNKNOWN
        margin, share = self.mean(self.gain - REPAIRED * at_stake), at_stake.mean().item()
        return Estimate(*(REPAIRED + v / share for v in (margin.value, margin.low, margin.high)))

    def correctable(self) -> Tensor:
        """The errors that a misread concept can be blamed for, or if those are few, comes with.

        A misread concept that both classes have equally often cannot have confused them.
        """
        probs = self.b.probs.cpu()
        c, y = self.data.labels("train", self.split)
        blank = torch.ones(len(self.data.class_names), c.shape[1])
        present, absent = (blank.index_add(0, y, each.nan_to_num()) for each in (c, 1 - c))
        log_odds = (present / absent).log()  # (classes, k)
        mistakes = (probs.round() - self.c).nan_to_num()
        favours = (mistakes * (log_odds[self.guesses] - log_odds[self.y])).sum(1) > BEARS_ON
        misread = (self.before == 0) & ((probs - self.c).abs() > 0.5).any(1)
        return misread & favours if (misread & favours).sum() >= MIN_CORRECTABLE else misread
