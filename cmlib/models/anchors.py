"""Interventions for a model whose f reads something other than a concept's probability."""

import torch
from torch import Tensor

from cmlib.core.interface import Bottleneck


def moved_to_anchors(b: Bottleneck, own: Tensor, absent: Tensor, present: Tensor) -> Tensor:
    """What f sees in a model that reads a vector for each concept, `own` (n, k, m).

    An expert's 0 replaces it by the anchor `absent`, and a 1 by `present`. Any other value moves it
    part of the way there, so a small change of value is a small change to f.
    """
    predicted, value = b.logits.sigmoid().detach(), b.probs
    rising = (value > predicted) | (value == 1)
    end = rising.to(value.dtype)
    fraction = (value - predicted).abs() / (end - predicted).abs().clamp(min=1e-12)
    fraction = torch.where(value == end, 1, fraction) * b.intervened
    anchor = torch.where(rising[..., None], present, absent)
    return torch.lerp(own, anchor, fraction[..., None])
