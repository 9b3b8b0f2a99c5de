"""Interventions for a model whose f reads something other than a concept's probability."""

import torch
from torch import Tensor

from cmlib.models.base import Bottleneck


def pulled(b: Bottleneck, own: Tensor, absent: Tensor, present: Tensor) -> Tensor:
    """What f sees in a model that reads `own` (n, k, m), and not a probability, for each concept.

    An expert's 0 writes `absent` and a 1 writes `present`. Other values lie on a straight line from
    the model's own probability to one of those, so a small change of value is a small change to f.
    """
    start, value = b.logits.sigmoid().detach(), b.probs
    rising = (value > start) | (value == 1)
    end = rising.to(value.dtype)
    share = torch.where(value == end, 1, (value - start).abs() / (end - start).abs().clamp(1e-12))
    return own.lerp(
        torch.where(rising[..., None], present, absent), (share * b.intervened)[..., None]
    )
