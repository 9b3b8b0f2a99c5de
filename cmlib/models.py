"""Concept models. Each is a plain module with three methods: the paper's g, C := c and f.

    b = model.encode(x)               # g
    b = model.intervene(b, c, mask)   # C := c
    logits = model.predict(b)         # f

Shapes: n samples, d features, k concepts, r residual units, m embedding units.
"""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cmlib.errors import InputError


@dataclass(frozen=True, eq=False)
class Bottleneck:
    """Everything that passes from g to f."""

    probs: Tensor  # (n, k) the concept values that f will see
    logits: Tensor  # (n, k) the encoder's scores, which no intervention changes
    intervened: Tensor  # (n, k) which values an expert has set
    embeddings: Tensor | None = None  # (n, k, ...) what each concept carries besides its value
    residual: Tensor | None = None  # (n, r) the shared side channel

    @classmethod
    def from_logits(
        cls, logits: Tensor, embeddings: Tensor | None = None, residual: Tensor | None = None
    ) -> "Bottleneck":
        untouched = torch.zeros_like(logits, dtype=torch.bool)
        return cls(logits.sigmoid(), logits, untouched, embeddings, residual)

    def __getitem__(self, rows: Tensor | slice) -> "Bottleneck":
        return Bottleneck(**{k: v[rows] for k, v in vars(self).items() if v is not None})


class ConceptModel(nn.Module):
    """The interface. A subclass writes `encode` and `predict`."""

    def encode(self, x: Tensor) -> Bottleneck:
        raise NotImplementedError

    def intervene(self, b: Bottleneck, c: Tensor, mask: Tensor | None = None) -> Bottleneck:
        """Set the concepts under `mask`, (k,) or (n, k), to `c`. None means all; NaN is skipped."""
        c = torch.as_tensor(c, device=b.probs.device).to(b.probs.dtype)
        mask = ~c.isnan() if mask is None else torch.as_tensor(mask, device=c.device)
        n, k = b.probs.shape
        for name, given in (("c", c), ("mask", mask)):
            if given.shape not in ((k,), (1, k), (n, k)):
                raise InputError(
                    f"{name} has shape {tuple(given.shape)}, not ({k},) or ({n}, {k})."
                )
        if mask.dtype != torch.bool:
            raise InputError(f"mask must be boolean, not {mask.dtype}.")
        mask = mask & ~c.isnan()
        return replace(b, probs=torch.where(mask, c, b.probs), intervened=b.intervened | mask)

    def predict(self, b: Bottleneck) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        return self.predict(self.encode(x))


class Dropout(nn.Dropout):
    """Dropout with its mask from `rand`, which a CPU draws several times faster than Bernoulli."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return x
        return x * torch.rand_like(x).ge_(self.p).div_(1 - self.p)


class Encoder(nn.Module):
    """The trunk of g: standardised features through one hidden layer."""

    mean: Tensor
    std: Tensor

    def __init__(self, x_train: Tensor, width: int, dropout: float) -> None:
        super().__init__()
        std = x_train.std(0, correction=0)
        self.register_buffer("mean", x_train.mean(0))
        self.register_buffer("std", torch.where(std > 1e-6 * self.mean.abs(), std, 1))
        self.dropout = Dropout(dropout)
        self.layer = nn.Linear(x_train.shape[1], width)
        self.width = width

    def forward(self, x: Tensor) -> Tensor:
        return self.layer(self.dropout((x - self.mean) / self.std)).relu()


class CBM(ConceptModel):
    """Concept bottleneck model (Koh et al., 2020): f sees the k probabilities and nothing else.

    Independent, sequential and joint CBMs are this module, trained in three ways.
    """

    def __init__(self, encoder: Encoder, k: int, n_classes: int, hard: bool = False) -> None:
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

    def __init__(self, encoder: Encoder, k: int, n_classes: int) -> None:
        super().__init__(encoder, k, n_classes)
        self.register_buffer("low", torch.zeros(k))
        self.register_buffer("high", torch.zeros(k))

    def calibrate(self, train: Bottleneck) -> None:
        """0 will mean the 5th percentile of a concept's training logits, and 1 the 95th."""
        self.low, self.high = (train.logits.quantile(q, dim=0) for q in (0.05, 0.95))

    def predict(self, b: Bottleneck) -> Tensor:
        # Straight lines from the model's own (probability, logit) to (0, low) and to (1, high),
        # so a value that is moved a little moves the logit a little.
        own, value = b.logits.sigmoid().detach(), b.probs
        rising = (value > own) | (value == 1)
        end = rising.to(value.dtype)
        share = torch.where(value == end, 1, (value - own).abs() / (end - own).abs().clamp(1e-12))
        written = b.logits.lerp(torch.where(rising, self.high, self.low), share)
        return self.predictor(torch.where(b.intervened, written, b.logits))


class HybridCBM(CBM):
    """A CBM with r more units that nothing supervises (Mahinpei et al., 2021): the residual."""

    def __init__(self, encoder: Encoder, k: int, n_classes: int, r: int, dropout: float) -> None:
        super().__init__(encoder, k, n_classes)
        self.side = nn.Sequential(nn.Linear(encoder.width, r), Dropout(dropout))
        self.side_predictor = nn.Linear(r, n_classes, bias=False)

    def encode(self, x: Tensor) -> Bottleneck:
        h = self.encoder(x)
        return Bottleneck.from_logits(self.scorer(h), residual=self.side(h))

    def predict(self, b: Bottleneck) -> Tensor:
        return self.predictor(b.probs) + self.side_predictor(b.residual)


class BlackBox(HybridCBM):
    """An ordinary classifier. It has k slots, so that it can be evaluated, and f ignores them."""

    def predict(self, b: Bottleneck) -> Tensor:
        return self.predictor.bias + self.side_predictor(b.residual)

    def concept_weights(self) -> Tensor:
        return torch.zeros_like(self.predictor.weight)


class CEM(ConceptModel):
    """Concept embedding model (Espinosa Zarlenga et al., 2022).

    Each concept has two embeddings computed from the input, one for present and one for absent.
    Its probability mixes them, and f sees the mixtures.
    """

    def __init__(self, encoder: Encoder, k: int, n_classes: int, m: int, dropout: float) -> None:
        super().__init__()
        self.encoder = encoder
        self.embed = nn.Sequential(nn.Linear(encoder.width, k * 2 * m), nn.Unflatten(1, (k, 2, m)))
        self.scorer = nn.Linear(2 * m, 1)  # shared by all concepts
        self.dropout = Dropout(dropout)
        self.predictor = nn.Linear(k * m, n_classes)

    def encode(self, x: Tensor) -> Bottleneck:
        embeddings = F.leaky_relu(self.embed(self.encoder(x)))  # (n, k, 2, m)
        logits = self.scorer(embeddings.flatten(2)).squeeze(2)
        return Bottleneck.from_logits(logits, embeddings=self.dropout(embeddings))

    def predict(self, b: Bottleneck) -> Tensor:
        assert b.embeddings is not None
        absent, present = b.embeddings.unbind(2)
        # ĉ_i = p_i ĉ_i⁺ + (1 - p_i) ĉ_i⁻
        return self.predictor(absent.lerp(present, b.probs[..., None]).flatten(1))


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
