"""The objective of "In Defense of Information Leakage in Concept-based Models":

L = L_y + λ_c L_c + λ_int L_int
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from cmlib.errors import InputError
from cmlib.models import Bottleneck, ConceptModel


def task_loss(
    model: ConceptModel,
    b: Bottleneck,
    c: Tensor,
    y: Tensor,
    randint: float = 0,
    together: bool = False,
    class_weights: Tensor | None = None,
) -> Tensor:
    """L_y. With RandInt, each concept is first set to its true value with that probability.

    With `together`, one draw decides for all of a sample's concepts.
    """
    if randint:
        draws = torch.rand_like(c[:, :1]).expand_as(c) if together else torch.rand_like(c)
        b = model.intervene(b, c, draws < randint)
    return F.cross_entropy(model.predict(b), y, class_weights)


def concept_loss(
    b: Bottleneck, c: Tensor, balance: Tensor | None = None, weight: Tensor | None = None
) -> Tensor:
    """L_c: binary cross-entropy, averaged over the labels that are not missing.

    `balance` (k,) is the weight of each concept's "present" against its "absent", and
    `weight` (k,) that of its whole loss against the other concepts'.
    """
    known = ~c.isnan()
    each = F.binary_cross_entropy_with_logits(
        b.logits, c.nan_to_num(), weight, reduction="none", pos_weight=balance
    )
    return (each * known).sum() / known.sum().clamp(min=1)


def intervention_loss(
    model: ConceptModel, b: Bottleneck, c: Tensor, y: Tensor, class_weights: Tensor | None = None
) -> Tensor:
    """L_int, in nats: the task loss with every concept set to its true value.

    `b` is the encoder's output for this batch, so the cost is one more pass of f and none of g.
    """
    # L_int = E[ L_y( f(g(x | C := c)), y ) ]
    corrected = model.intervene(b, c, None)
    return F.cross_entropy(model.predict(corrected), y, class_weights)


def decorrelation_loss(b: Bottleneck, c: Tensor) -> Tensor:
    """The mean squared correlation, over a batch, of each residual unit with each true concept.

    It is not the paper's. It pushes the concepts out of the residual: see chapter 06.
    """
    if b.residual is None:
        raise InputError(
            "lambda_decorrelate needs a model with a shared residual, such as a hybrid."
        )
    centred = (b.residual - b.residual.mean(0), (c - c.nanmean(0)).nan_to_num())
    residual, concepts = (v / (v.square().mean(0) + 1e-6).sqrt() for v in centred)
    return (residual.T @ concepts / len(c)).square().mean()
