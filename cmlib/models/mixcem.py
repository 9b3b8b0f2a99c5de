"""MixCEM (Espinosa Zarlenga et al., 2025, arXiv:2504.17921).

Ours has our optimiser and trunk. Evaluation takes the exact mean over the dropout, where the
author's takes 50 draws. Platt scaling uses L-BFGS and a weak prior, in place of 30 epochs. It is
fitted on the validation data, and so slightly flatters the scores there.
"""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cmlib.core.evaluation import encode_all
from cmlib.core.interface import Bottleneck, Split
from cmlib.core.losses import concept_loss, intervention_loss
from cmlib.core.models import CEM, Trunk


class MixCEM(CEM):
    """A CEM whose embeddings are learnt constants, plus a part that comes from the input.

    Only that second part can leak. It fades out where the model is unsure of the concept.
    """

    DROP = 0.5  # the chance that training drops a concept's part from the input

    def __init__(self, encoder: Trunk, k: int, n_classes: int, m: int, dropout: float) -> None:
        super().__init__(encoder, k, n_classes, m, dropout)
        self.constants = nn.Parameter(torch.randn(k, 2, m))
        self.platt: Tensor = nn.Buffer(torch.stack([torch.ones(k), torch.zeros(k)]))  # scale, shift

    def encode(self, x: Tensor) -> Bottleneck:
        from_input = F.leaky_relu(self.embed(self.encoder(x)))  # (n, k, 2, m)
        logits = self.scorer((self.constants + from_input).flatten(2)).squeeze(2)
        logits = self.platt[0] * logits + self.platt[1]
        entropy = F.binary_cross_entropy_with_logits(logits, logits.sigmoid(), reduction="none")
        certainty = 1 - entropy / math.log(2)
        # f is linear, so in evaluation the mean over all draws is f of the mean draw.
        kept = torch.rand_like(logits) >= self.DROP if self.training else 1 - self.DROP
        scaled = (certainty * kept)[..., None, None] * from_input
        return Bottleneck.from_logits(logits, embeddings=self.dropout(scaled))

    def mixtures(self, b: Bottleneck) -> Tensor:
        assert b.embeddings is not None
        return super().mixtures(replace(b, embeddings=self.constants + b.embeddings))

    def extra_loss(self, b: Bottleneck, c: Tensor, y: Tensor) -> Tensor:
        """The task loss from the true concepts and the constants alone."""
        assert b.embeddings is not None
        return intervention_loss(self, replace(b, embeddings=torch.zeros_like(b.embeddings)), c, y)

    def after_training(self, train: Split, val: Split) -> None:
        """Platt scaling: fit a scale and a shift for each concept's logit, on validation data."""
        logits = encode_all(self, val.x).logits.cpu()
        identity = torch.stack([torch.ones_like(logits[0]), torch.zeros_like(logits[0])])
        correction = identity.clone().requires_grad_()
        optimizer = torch.optim.LBFGS([correction], line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimizer.zero_grad()
            scaled = Bottleneck.from_logits(correction[0] * logits + correction[1])
            # A weak prior keeps the scale finite where the validation set has no mistakes.
            prior = (correction - identity).square().mean() / len(logits)
            total = concept_loss(scaled, val.c.cpu()) + prior
            total.backward()
            return total

        optimizer.step(loss)
        scale, shift = correction.detach().to(self.platt.device)
        self.platt = torch.stack([scale * self.platt[0], scale * self.platt[1] + shift])
