"""Representations that are hard to probe, though their true information is known.

A map that can be undone changes no information. So however a representation is bent or widened, it
knows exactly as much as the linear view of the world that it was made from.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from cmlib.core.interface import Bottleneck, ConceptModel
from cmlib.core.models import Encoder, HybridCBM
from cmlib.data.dataset import Dataset
from cmlib.data.world import World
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


class Disguised(ConceptModel):
    """A hand-built model with its residual disguised, and an f that is no help to the probes."""

    def __init__(
        self, model: HandBuilt, disguise: Callable[[Tensor], Tensor], classes: int
    ) -> None:
        super().__init__()
        self.model, self.disguise, self.classes = model, disguise, classes

    def encode(self, x: Tensor) -> Bottleneck:
        b = self.model.encode(x)
        assert b.residual is not None
        return replace(b, residual=self.disguise(b.residual))

    def predict(self, b: Bottleneck) -> Tensor:
        return torch.zeros(len(b.probs), self.classes)


def skewed(r: Tensor) -> Tensor:
    """Each unit gets a long tail on one side, and then the units are mixed."""
    mixing = torch.randn(r.shape[1], r.shape[1], generator=torch.Generator().manual_seed(0))
    return (2 * r).exp() @ torch.linalg.qr(mixing).Q


def widened(r: Tensor) -> Tensor:
    """128 units: 64 random directions, each through a ReLU for either sign."""
    mixed = r @ torch.randn(r.shape[1], 64, generator=torch.Generator().manual_seed(0))
    return torch.cat([mixed, -mixed], 1).relu()


def known_representations(world: World, data: Dataset) -> dict[str, Representation]:
    hidden = [trait for trait in range(world.traits.shape[1]) if trait not in world.annotated]
    clean = HandBuilt(world, hidden)  # as benign as the world allows
    mixed = HandBuilt(world, [0, *hidden[::2]], leak=0.5)  # half a residual, a copy, leaky slots

    def by_hand(model: HandBuilt, disguise: Callable[[Tensor], Tensor]) -> Representation:
        padding = 0, world.n_features - world.traits.shape[1]
        views = (F.pad(view, padding) for view in (model.slot_view, model.residual_view))
        return Representation(Disguised(model, disguise, len(data.class_names)), *views)

    known = {
        "plain": by_hand(clean, torch.clone),
        "non-Gaussian": by_hand(mixed, skewed),
        "wide": by_hand(clean, widened),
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
