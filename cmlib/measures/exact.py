"""True information values, in bits: of a known distribution, and of models built by hand on one."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import torch
from scipy.special import chdtrc, entr
from torch import Tensor

from cmlib.core.interface import Bottleneck, ConceptModel
from cmlib.data.dataset import Dataset
from cmlib.data.world import World
from cmlib.devices import same_draws
from cmlib.errors import InputError
from cmlib.measures.caching import cached_tensor
from cmlib.measures.estimates import Estimate, mean_of

Names = str | Sequence[str]
DRAWS = 40_000  # samples in a Monte Carlo average
UNLIKELY = 1e-9  # samples that a world would give less often than this are not that world's


def known_world(data: Dataset) -> World | None:
    """The world that the data was drawn from, unless the data has been changed since."""
    world, splits = data.world, (data.train, data.val, data.test)
    if world is None or (len(data.class_names), len(data.concept_names)) != world.concepts.shape:
        return None
    if not all(isinstance(s.x, Tensor) and s.x.shape[1:] == (world.n_features,) for s in splits):
        return None
    c, y = data.labels()
    # Chi-squared tests: each column's noise has the world's size, and each class its frequency.
    noise = torch.cat([s.x for s in splits]).float() @ world.rotation.T
    noise[:, : world.traits.shape[1]] -= world.traits[y]
    of_noise = chdtrc(len(y), (noise / world.noise).square().sum(0).double().numpy())
    counts, expected = y.bincount(minlength=len(world.prior)), world.prior / world.prior.sum()
    surprise = (counts.xlogy(counts / len(y)) - counts.xlogy(expected)).sum().abs().item()
    chances = np.r_[of_noise, 1 - of_noise, chdtrc(len(counts) - 1, 2 * surprise)]
    same_concepts = ((c == world.concepts[y]) | c.isnan()).all()
    return world if same_concepts and chances.min() > UNLIKELY else None


def entropy(joint: pd.DataFrame, of: Names, given: Names = ()) -> float:
    """H(of | given), by enumeration. `joint` has a row for each outcome and its probability `p`."""
    return max(0.0, _joint_entropy(joint, of, given) - _joint_entropy(joint, given))


def mutual_information(joint: pd.DataFrame, a: Names, b: Names, given: Names = ()) -> float:
    """I(a; b | given) = H(a | given) - H(a | b, given)."""
    left = _joint_entropy(joint, a, b, given) - _joint_entropy(joint, b, given)
    return max(0.0, entropy(joint, a, given) - left)


def _joint_entropy(joint: pd.DataFrame, *groups: Names) -> float:
    if joint.isna().any(axis=None) or (joint["p"] < 0).any() or abs(joint["p"].sum() - 1) > 1e-5:
        raise InputError("A joint table needs probabilities `p` that sum to 1, and no NaN.")
    names = list(dict.fromkeys(n for g in groups for n in ([g] if isinstance(g, str) else g)))
    return entr(joint.groupby(names)["p"].sum()).sum() / math.log(2) if names else 0


def view_information(
    world: World,
    view: Tensor,
    given_view: Tensor | None = None,
    given_concepts: bool = False,
    labels: Tensor | None = None,
) -> Estimate:
    """I(Y; view | given_view, C), by Monte Carlo on the closed-form posterior.

    A view is a matrix (m, t) that mixes the t noisy traits into m numbers. The identity is all of
    X. `labels` gives Y for each of the world's classes, if several of them are to share one.
    """
    given = view[:0] if given_view is None else given_view
    label = torch.arange(len(world.prior)) if labels is None else labels

    def log_posterior(seen: Tensor) -> Tensor:
        # The noise is round, so a view tells as much as the projection onto its rows' span.
        projection = torch.linalg.pinv(seen, rtol=1e-5) @ seen

        def build() -> Tensor:
            samples = world.sample(DRAWS, same_draws(12345))
            z, centres = world.noisy_traits(samples.x), world.traits @ projection
            fit = world.prior.log() + (z @ centres.T - centres.square().sum(1) / 2) / world.noise**2
            if given_concepts:
                row = world.concepts.unique(dim=0, return_inverse=True)[1]
                fit = fit.masked_fill(row[samples.y, None] != row, -math.inf)
            return (fit.softmax(1) * (label[samples.y, None] == label)).sum(1).log()

        span = (1e5 * projection).round().long()  # many views have the same one
        return cached_tensor("exact", (world.fingerprint, span, given_concepts, label), build)

    return mean_of((log_posterior(torch.cat([given, view])) - log_posterior(given)) / math.log(2))


def missing_information(world: World) -> Estimate:
    """I(Y; X | C): what the input says about the label that the concepts do not."""
    return view_information(world, torch.eye(world.traits.shape[1]), given_concepts=True)


class NoPredictor(ConceptModel):
    """A model whose f says nothing, so that only probes read its bottleneck."""

    def __init__(self, n_classes: int) -> None:
        super().__init__()
        self.n_classes = n_classes

    def predict(self, b: Bottleneck) -> Tensor:
        return torch.zeros(len(b.probs), self.n_classes)


class HandBuilt(NoPredictor):
    """An encoder in which each slot reads its own trait, and the residual the traits in `carried`.

    With `leak`, that much of the last trait is added to every slot. The residual is squashed, has two
    more units of pure noise, and may get a `disguise` that can be undone. None of that changes its
    information, but a probe has to work for it.
    """

    def __init__(
        self, world: World, carried: list[int], leak: float = 0, disguise: Callable = torch.clone
    ) -> None:
        super().__init__(len(world.prior))
        traits = torch.eye(world.traits.shape[1])
        self.world, self.carried, self.disguise = world, carried, disguise
        self.slot_view = traits[world.annotated] + leak * traits[-1]  # (k, t)
        self.residual_view = traits[carried]

    def encode(self, x: Tensor) -> Bottleneck:
        z, noise = self.world.noisy_traits(x) - 0.5, (x @ self.world.rotation.T)[:, -2:]
        residual = self.disguise(torch.cat([z[:, self.carried], noise], 1).tanh())
        return Bottleneck.from_logits(6 * z @ self.slot_view.T, residual=residual)

    def exact_sufficiency(self) -> float:
        """I(Y; R | C)."""
        return view_information(self.world, self.residual_view, given_concepts=True).value

    def exact_localization(self, part: list[int]) -> float:
        """I(Y; C̄_i | R, Ĉ_-i), for the concepts in `part` together."""
        others = [i for i in range(len(self.slot_view)) if i not in part]
        rest = torch.cat([self.residual_view, self.slot_view[others]])
        return view_information(self.world, self.slot_view[part], rest).value
