"""How far a probe's estimate may be from the truth, beyond sampling noise.

The constants are round values with which the intervals hold the truth 95% of the time in the
calibration worlds of course/calibration.py. Other worlds there check them.
"""

import math
from dataclasses import dataclass

from torch import Tensor

from cmlib.measures.estimates import Estimate

FLOOR = 0.02  # bits, whatever is being measured; less if the label has under one bit
MISSED = 0.1  # the fraction of the information that a probe may miss, however many samples it has
SCARCE = 1.5  # a further fraction: this, divided by the number of samples in a class
MIXED = 0.3  # and a further one if a class mixes many concept vectors, which suits no probe of ours
NARROW = 16  # units: in a residual no wider than this, a probe finds a copy even then


@dataclass(frozen=True)
class Bias:
    """Turns a measurement's bits, one number for each sample, into an estimate with an interval."""

    samples: int
    classes: int
    label_bits: float  # H(Y)
    fixed_per_class: bool
    clusters: Tensor | None = None

    @property
    def _floor(self) -> float:
        return FLOOR * min(self.label_bits, 1)

    def _allowance(self, bits: float, missed: float, mixed: bool = True) -> float:
        fraction = missed + SCARCE * self.classes / self.samples
        if mixed and not self.fixed_per_class:
            fraction += MIXED
        return self._floor + fraction * max(bits, 0)

    def found(self, bits: Tensor, unexplained: float) -> Estimate:
        """One probe's finding. It cannot have missed more than the bits that it left `unexplained`."""
        above = min(self._allowance(bits.mean().item(), MISSED), unexplained + self._floor)
        return Estimate.of(bits, self._floor, above, self.clusters)

    def difference(self, bits: Tensor, at_stake: float, unexplained: float, width: int) -> Estimate:
        """One probe's finding less another's. If the second is the weaker, this is too high.

        It may have overlooked a copy of the bits `at_stake`, in a residual of this `width`.
        """
        at_stake = max(at_stake, bits.mean().item())
        above = min(self._allowance(at_stake, MISSED), unexplained + self._floor)
        below = self._allowance(at_stake, 0, mixed=width > NARROW)
        return Estimate.of(bits, below, above, self.clusters)

    def counted(self, bits: Tensor) -> Estimate:
        """Information in true concepts. Counting gives a little too little (Miller, 1955)."""
        shortfall = (self.classes - 1) / (2 * self.samples * math.log(2))
        if self.fixed_per_class:
            return Estimate.of(bits, 0, shortfall, self.clusters)
        return Estimate.of(bits, self._floor, self._floor + shortfall, self.clusters)
