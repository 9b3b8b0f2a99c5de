"""A generated world whose posterior is known in closed form.

A class is a row of binary traits. A sample is that row plus Gaussian noise, padded with columns
of pure noise and rotated, so that no single feature is a trait. Only some traits are annotated.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from cmlib.core.interface import Split
from cmlib.devices import same_draws
from cmlib.storage import digest


@dataclass(frozen=True, eq=False)
class World:
    traits: Tensor  # (classes, t), 0 or 1
    prior: Tensor  # (classes,), p(y)
    annotated: list[int]  # the traits that are concepts; the others are hidden
    noise: float  # the standard deviation on every trait
    n_features: int = 32

    @property
    def concepts(self) -> Tensor:
        """Each class's annotated traits, (classes, k)."""
        return self.traits[:, self.annotated]

    @property
    def hidden(self) -> list[int]:
        return [trait for trait in range(self.traits.shape[1]) if trait not in self.annotated]

    @property
    def fingerprint(self) -> str:
        return digest(self.traits, self.prior, self.annotated, self.noise, self.n_features)

    @cached_property
    def rotation(self) -> Tensor:
        """An orthogonal matrix (d, d): the same for every world of this size."""
        shape, generator = (self.n_features, self.n_features), same_draws()
        q, r = torch.linalg.qr(torch.randn(shape, generator=generator, dtype=torch.float64))
        return (q * r.diagonal().sign()).float()  # the signs make QR unique

    def sample(self, n: int, generator: torch.Generator) -> Split:
        y = torch.multinomial(self.prior, n, True, generator=generator)
        z = self.noise * torch.randn(n, self.n_features, generator=generator)
        z[:, : self.traits.shape[1]] += self.traits[y]
        return Split(z @ self.rotation, self.concepts[y], y)

    def noisy_traits(self, x: Tensor) -> Tensor:
        """Undo the rotation: (n, t), all that the features say about the class."""
        return (x @ self.rotation.T)[..., : self.traits.shape[1]]

    def log_posterior(self, x: Tensor) -> Tensor:
        """log p(y | x) for every class, (n, classes)."""
        # p(y | x) ∝ p(y) exp(-|z - t_y|² / 2σ²), and |z|² is the same for every class
        fit = self.noisy_traits(x) @ self.traits.T - self.traits.square().sum(1) / 2
        return (self.prior.log() + fit / self.noise**2).log_softmax(-1)
