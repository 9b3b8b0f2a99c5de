"""A number with its uncertainty: sampling noise, and how far a probe may be from the truth."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache

import torch
from torch import Tensor

from cmlib.devices import same_draws

TOLERANCE = 0.2  # Definition 5.1's ≈, as a fraction of the right side
TOO_SMALL = 0.1  # bits: twice what the estimators resolve

# With these round values, the intervals hold the truth 95% of the time in the calibration worlds
# of course/calibration.py. Other worlds there check them.
FLOOR = 0.02  # bits, whatever is being measured; less if the label has under one bit
MISSED = 0.1  # the fraction of the information that a probe may miss, however many samples it has
SCARCE = 1.5  # a further fraction: this, divided by the number of samples in a class
MIXED = 0.3  # and a further one if a class mixes many concept vectors, which suits no probe of ours
NARROW = 16  # units: in a residual no wider than this, a probe finds a copy even then

Allowance = tuple[float, float]  # how far below a value the truth may lie, and how far above it


@dataclass(frozen=True)
class Estimate:
    """`low` to `high` is a 95% interval."""

    value: float
    low: float
    high: float
    standard_error: float = field(default=0, repr=False)

    @classmethod
    def around(cls, value: float, error: float, bias: Allowance = (0, 0)) -> "Estimate":
        return cls(value, value - 1.96 * error - bias[0], value + 1.96 * error + bias[1], error)

    @classmethod
    def of(cls, row: Mapping[str, float], name: str) -> "Estimate":
        """The reverse of `columns`."""
        return cls(row[name], row[f"{name}_low"], row[f"{name}_high"])

    def within(self, lowest: float, highest: float = math.inf) -> "Estimate":
        """The same, for a quantity that cannot lie outside these limits."""
        return replace(self, low=max(self.low, lowest), high=min(self.high, highest))

    def __format__(self, style: str) -> str:
        return f"{self.value:{style}} (95% interval: {self.low:{style}} to {self.high:{style}})"

    def columns(self, name: str) -> dict[str, float]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


UNKNOWN = Estimate(math.nan, math.nan, math.nan)


def mean_of(values: Tensor, bias: Allowance = (0, 0), clusters: Tensor | None = None) -> Estimate:
    """A mean over samples, with the standard error that resampling whole `clusters` would give."""
    values = values.cpu().double()  # Apple's GPUs have no float64
    deviations = _cluster_sums(values - values.mean(), clusters)
    spread = deviations.std().item() if len(deviations) > 1 else math.nan
    error = spread * math.sqrt(len(deviations)) / max(len(values), 1)
    return Estimate.around(values.mean().item(), error, bias)


def ratio_of(part: Tensor, whole: Tensor, clusters: Tensor | None) -> Estimate:
    """One mean divided by another. Each sample's two numbers are resampled as a pair."""
    if whole.mean() < TOO_SMALL / 2:
        return UNKNOWN
    part = _cluster_sums(part.double(), clusters)
    whole = _cluster_sums(whole.double(), clusters)
    counts = resamples(len(part))
    ratios = (counts @ part) / (counts @ whole)
    return Estimate.around((part.sum() / whole.sum()).item(), ratios.std().item())


@lru_cache(maxsize=1)
def resamples(n: int, repeats: int = 400, size: int | None = None) -> Tensor:
    """The bootstrap: how often each resample draws each of n things, (repeats, n).

    A resample makes n draws, unless it is given another `size`.
    """
    draws = torch.randint(n, (repeats, size or n), generator=same_draws())
    return torch.stack([row.bincount(minlength=n) for row in draws]).double()


def _cluster_sums(values: Tensor, clusters: Tensor | None) -> Tensor:
    """Without clusters, each sample is its own."""
    if clusters is None:
        return values
    return clusters.cpu().unique(return_inverse=True)[1].bincount(values)


def shuffled(n: int) -> Tensor:
    return torch.randperm(n, generator=same_draws())


def label_bits(y: Tensor) -> float:
    """H(Y)."""
    return torch.special.entr(y.bincount() / len(y)).sum().item() / math.log(2)


class Bias:
    """What an interval in bits must allow for besides sampling noise, for labels `y`."""

    def __init__(self, y: Tensor, fixed_per_class: bool) -> None:
        classes = len(y.unique())
        self.floor = FLOOR * min(label_bits(y), 1)
        self.scarce = SCARCE * classes / len(y)
        self.mixed = 0 if fixed_per_class else MIXED
        # For information in true concepts. Counting gives a little too little (Miller, 1955).
        shortfall = (classes - 1) / (2 * len(y) * math.log(2))
        self.counted = (0, shortfall) if fixed_per_class else (self.floor, self.floor + shortfall)

    def of_a_probe(self, bits: float, unexplained: float) -> Allowance:
        """A probe that found `bits` cannot have missed more than it left `unexplained`."""
        missed = (MISSED + self.scarce + self.mixed) * max(bits, 0)
        return self.floor, self.floor + min(missed, unexplained)

    def of_a_difference(self, at_stake: float, unexplained: float, width: int) -> Allowance:
        """One probe's finding less another's is too high if the second is the weaker.

        It may have overlooked a copy of the bits `at_stake`, in a residual of this `width`.
        """
        overlooked = (self.scarce + (self.mixed if width > NARROW else 0)) * max(at_stake, 0)
        return self.floor + overlooked, self.of_a_probe(at_stake, unexplained)[1]
