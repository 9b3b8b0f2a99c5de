"""What concept models share. Each is a plain module with three methods: the paper's g, C := c and f.

    b = model.encode(x)               # g
    b = model.intervene(b, c, mask)   # C := c
    logits = model.predict(b)         # f

Shapes: n samples, d features, k concepts, r residual units, m embedding units.
"""

from dataclasses import dataclass, replace

import torch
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
        return replace(self, **{k: v[rows] for k, v in vars(self).items() if v is not None})

    def to(self, device: torch.device | str) -> "Bottleneck":
        return replace(
            self, **{k: v.to(device) for k, v in vars(self).items() if isinstance(v, Tensor)}
        )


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
