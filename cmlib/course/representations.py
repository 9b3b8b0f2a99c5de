"""Representations that are hard to probe, though their true information is known.

A map that can be undone changes no information. So however a representation is bent or widened, it
knows exactly as much as the linear view of the world that it was made from.
"""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from cmlib.core.interface import ConceptModel
from cmlib.core.models import Encoder, HybridCBM
from cmlib.data.dataset import Dataset
from cmlib.data.world import World
from cmlib.devices import same_draws
from cmlib.measures.exact import HandBuilt
from cmlib.training.jobs import train
from cmlib.training.recipes import Recipe

TRAINED = Recipe(lambda_int=5, hidden=0, dropout=0, residual_dropout=0, epochs=20, lr=0.01)


@dataclass(frozen=True)
class Representation:
    """A model, and the views of the world's unrotated features that its parts are equivalent to."""

    model: ConceptModel
    slot_view: Tensor | None  # (k, d), or None where R holds everything and the slots add nothing
    residual_view: Tensor  # (r, d)


def skewed(r: Tensor) -> Tensor:
    """Each unit gets a long tail on one side, and then the units are mixed."""
    mixing = torch.randn(r.shape[1], r.shape[1], generator=same_draws())
    return (2 * r).exp() @ torch.linalg.qr(mixing).Q


def widened(r: Tensor) -> Tensor:
    """128 units: 64 random directions, each through a ReLU for either sign."""
    mixed = r @ torch.randn(r.shape[1], 64, generator=same_draws())
    return torch.cat([mixed, -mixed], 1).relu()


def known_representations(world: World, data: Dataset) -> dict[str, Representation]:
    def by_hand(model: HandBuilt) -> Representation:
        model.n_classes = len(data.class_names)  # several of the world's may share a label
        padding = 0, world.n_features - world.traits.shape[1]
        views = (F.pad(view, padding) for view in (model.slot_view, model.residual_view))
        return Representation(model, *views)

    known = {
        "plain": by_hand(HandBuilt(world, world.hidden)),  # as benign as the world allows
        # This one has half of the hidden traits, a copy of a concept, and leaky slots.
        "non-Gaussian": by_hand(HandBuilt(world, [0, *world.hidden[::2]], 0.5, skewed)),
        "wide": by_hand(HandBuilt(world, world.hidden, disguise=widened)),
        "trained, narrow": _linear(world, data, replace(TRAINED, residual=3)),
        "trained, wide": _linear(world, data, replace(TRAINED, sigmoid_residual=True)),
    }
    if world.n_features <= TRAINED.residual // 4:
        # A hidden layer and a residual that are both so much wider than the input lose none of it.
        model = train(data, replace(TRAINED, hidden=256, dropout=0.5, residual_dropout=0.5))
        known["trained, deep"] = Representation(model, None, torch.eye(world.n_features))
    return known


def _linear(world: World, data: Dataset, recipe: Recipe) -> Representation:
    """With no hidden layer, a Hybrid's weights are its views."""
    model = train(data, recipe)
    assert isinstance(model, HybridCBM) and isinstance(model.encoder, Encoder)
    weights = model.scorer.weight, model.get_parameter("side.0.weight")
    slots, residual = (w.detach() / model.encoder.std @ world.rotation.T for w in weights)
    return Representation(model, slots, residual)
