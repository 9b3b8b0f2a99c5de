"""The core's evaluation, for any model and any amount of data: with progress, checks and a cache."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain

import torch
from torch import Tensor, nn

from cmlib.core import evaluation as core
from cmlib.core.evaluation import column_auc, concept_auc
from cmlib.core.interface import Bottleneck, ConceptModel, Split
from cmlib.data.photos.features import cached_features
from cmlib.errors import InputError
from cmlib.models.images import ImageEncoder
from cmlib.progress import Progress
from cmlib.storage import digest

__all__ = ["column_auc", "concept_auc", "encode_all", "validate"]


def encode_all(model: ConceptModel, *inputs: Tensor) -> Bottleneck:
    """One pass of the encoder over the inputs, in order and in batches, on the model's device."""
    batched = [x.split(core.batch_size_for(x)) for x in inputs]
    batches = Progress("Encoding", chain(*batched), total=sum(map(len, batched)))
    try:
        return core.concatenate([core.encode_all(model, batch) for batch in batches])
    except RuntimeError as error:
        other = {p.dtype for p in model.parameters() if p.is_floating_point()} - {torch.float32}
        if other:
            raise InputError(
                f"This model has weights of type {other.pop()}, and the data is float32. Convert "
                "it with model.float()."
            ) from error
        raise


def validate(model: ConceptModel, split: Split) -> core.Scores:
    """Accuracy, concept AUC and losses (in nats), in eval mode, from one encoder pass."""
    b = encode_all(model, split.x)
    return core.scores_of(model, b, split.c.to(b.probs.device), split.y.to(b.probs.device))


def accuracy_ceiling(table: Tensor, frequency: Tensor) -> float:
    """The best accuracy of any rule that sees only a class's row of `table` (classes, k).

    Of the classes that have the same row, it can only name the one of highest `frequency`.
    """
    row = table.unique(dim=0, return_inverse=True)[1]
    commonest = torch.zeros_like(frequency).scatter_reduce(0, row, frequency, "amax")
    return commonest.sum().item() / frequency.sum().item()


def cache_features(model: nn.Module, device: str | None) -> None:
    """From now on, a fine-tuned backbone runs once for each batch of pictures, on `device`.

    Its features are cached by its weights and the pictures. With None, it stops doing that.
    """
    for module in model.modules():
        if isinstance(module, ImageEncoder):
            module.feature_cache = partial(_cached, device) if device else None


@contextmanager
def caching_features(model: nn.Module, device: str | None) -> Iterator[None]:
    """`cache_features` for a block."""
    before = {m: m.feature_cache for m in model.modules() if isinstance(m, ImageEncoder)}
    cache_features(model, device)
    try:
        yield
    finally:
        for encoder, feature_cache in before.items():
            encoder.feature_cache = feature_cache


def _cached(device: str, encoder: ImageEncoder, x: Tensor) -> Tensor:
    key = digest(x, *encoder.state_dict().values())
    return cached_features(key, lambda: encoder, lambda: x, device).to(x.device)
