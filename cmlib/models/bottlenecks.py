"""Models whose f sees one number for each concept, and perhaps a residual beside them."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from cmlib.errors import InputError
from cmlib.models.base import Bottleneck, ConceptModel
from cmlib.models.encoders import Dropout, Trunk
from cmlib.models.pulling import pulled


class CBM(ConceptModel):
    """Concept bottleneck model (Koh et al., 2020): f sees the k probabilities and nothing else.

    Independent, sequential and joint CBMs are this module, trained in three ways.
    """

    def __init__(self, encoder: Trunk, k: int, n_classes: int, hard: bool = False) -> None:
        super().__init__()
        self.encoder, self.hard = encoder, hard
        self.scorer = nn.Linear(encoder.width, k)
        self.predictor = nn.Linear(k, n_classes)

    def encode(self, x: Tensor) -> Bottleneck:
        b = Bottleneck.from_logits(self.scorer(self.encoder(x)))
        return replace(b, probs=b.probs.round()) if self.hard else b

    def predict(self, b: Bottleneck) -> Tensor:
        return self.predictor(b.probs)

    def concept_weights(self) -> Tensor:
        """What each concept adds to each class's score, (classes, k)."""
        return self.predictor.weight.detach()


class LogitCBM(CBM):
    """A CBM whose f sees logits, so that an expert's 0 or 1 has to be put on their scale."""

    low: Tensor
    high: Tensor

    def __init__(self, encoder: Trunk, k: int, n_classes: int) -> None:
        super().__init__(encoder, k, n_classes)
        self.register_buffer("low", torch.zeros(k))
        self.register_buffer("high", torch.zeros(k))

    def calibrate(self, train: Bottleneck) -> None:
        """0 will mean the 5th percentile of a concept's training logits, and 1 the 95th."""
        self.low, self.high = (train.logits.quantile(q, dim=0) for q in (0.05, 0.95))

    def predict(self, b: Bottleneck) -> Tensor:
        written = pulled(b, b.logits[..., None], self.low[:, None], self.high[:, None])
        return self.predictor(written[..., 0])


class HybridCBM(CBM):
    """A CBM with r more units that nothing supervises (Mahinpei et al., 2021): the residual."""

    def __init__(
        self, encoder: Trunk, k: int, n_classes: int, r: int, dropout: float, sigmoid: bool = False
    ) -> None:
        super().__init__(encoder, k, n_classes)
        squash = nn.Sigmoid() if sigmoid else nn.Identity()
        self.side = nn.Sequential(nn.Linear(encoder.width, r), squash, Dropout(dropout))
        self.side_predictor = nn.Linear(r, n_classes, bias=False)

    def encode(self, x: Tensor) -> Bottleneck:
        h = self.encoder(x)
        return Bottleneck.from_logits(self.scorer(h), residual=self.side(h))

    def predict(self, b: Bottleneck) -> Tensor:
        return self.predictor(b.probs) + self.side_predictor(b.residual)


class DeepHybridCBM(HybridCBM):
    """A Hybrid whose f has a hidden layer, in which concepts and residual can interact."""

    def __init__(
        self,
        encoder: Trunk,
        k: int,
        n_classes: int,
        r: int,
        dropout: float,
        width: int,
        sigmoid: bool = False,
    ) -> None:
        super().__init__(encoder, k, width, r, dropout, sigmoid)
        self.output = nn.Linear(width, n_classes)

    def predict(self, b: Bottleneck) -> Tensor:
        return self.output(super().predict(b).relu())

    def concept_weights(self) -> Tensor:
        raise InputError(
            "A predictor with a hidden layer has no weight for each class and concept."
        )


class BlackBox(HybridCBM):
    """An ordinary classifier. It has k slots, so that it can be evaluated, and f ignores them."""

    def predict(self, b: Bottleneck) -> Tensor:
        return self.predictor.bias + self.side_predictor(b.residual)

    def concept_weights(self) -> Tensor:
        return torch.zeros_like(self.predictor.weight)


class MaskedModel(ConceptModel):
    """Any model, intervened on by ruling out the classes that contradict a corrected concept.

    Around a black box this is a strong baseline, where `table` (classes, k) fixes the concepts.
    """

    PENALTY = 1e3  # for each contradiction; finite, so that a wrong expert still gets an answer
    table: Tensor

    def __init__(self, model: ConceptModel, table: Tensor) -> None:
        super().__init__()
        self.model = model
        self.register_buffer("table", table)
        self.train(model.training)

    def encode(self, x: Tensor) -> Bottleneck:
        return self.model.encode(x)

    def predict(self, b: Bottleneck) -> Tensor:
        present, absent = b.intervened * b.probs, b.intervened * (1 - b.probs)
        contradictions = present @ (1 - self.table).T + absent @ self.table.T
        return self.model.predict(b) - self.PENALTY * contradictions
