"""A shortcut for running a Hybrid's f several times on one batch. It changes no result."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor

from cmlib.models.base import Bottleneck, ConceptModel
from cmlib.models.bottlenecks import HybridCBM


@contextmanager
def residual_read_once(model: ConceptModel, b: Bottleneck) -> Iterator[None]:
    """No intervention changes the residual, so within the block its scores are computed once.

    They are most of f's work. The weights must not change within the block.
    """
    if getattr(type(model), "predict", None) is not HybridCBM.predict:
        yield
        return
    layer = model.get_submodule("side_predictor")
    usual, scores = layer.forward, layer(b.residual)

    def forward(residual: Tensor) -> Tensor:
        return scores if residual is b.residual else usual(residual)

    vars(layer)["forward"] = forward
    try:
        yield
    finally:
        del vars(layer)["forward"]
