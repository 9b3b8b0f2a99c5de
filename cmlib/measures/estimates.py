"""A number with its uncertainty, and the rule for when two of them are "about equal"."""

import math
from dataclasses import dataclass

from torch import Tensor

TOLERANCE = 0.2  # Definition 5.1's ≈, as a share of the right side: each side is good to about 10%
TOO_SMALL = 0.1  # bits: twice what the estimators resolve


@dataclass(frozen=True)
class Estimate:
    """A mean over samples. `low` to `high` is its 95% interval, for sampling noise alone."""

    value: float
    standard_error: float

    @classmethod
    def of(cls, per_sample: Tensor) -> "Estimate":
        values = per_sample.cpu().double()  # Apple's GPUs have no float64
        return cls(values.mean().item(), values.std().item() / math.sqrt(len(values)))

    @property
    def low(self) -> float:
        return self.value - 1.96 * self.standard_error

    @property
    def high(self) -> float:
        return self.value + 1.96 * self.standard_error

    def columns(self, name: str) -> dict[str, float]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


def compare(left: Tensor, right: Tensor) -> dict[str, object]:
    """Both sides of a condition, from their values on the same samples, and whether it holds."""
    gap, needed = Estimate.of(left - right), Estimate.of(right)
    allowed = TOLERANCE * needed.value
    if not needed.value >= TOO_SMALL or needed.low <= 0:
        verdict, reason = "undetermined", "the right side is too near zero to compare with"
    elif -allowed <= gap.low and gap.high <= allowed:
        verdict, reason = "pass", f"the sides agree to within {TOLERANCE:.0%}"
    elif gap.high < -allowed or gap.low > allowed:
        verdict, reason = "fail", f"the left side is too {'small' if gap.value < 0 else 'large'}"
    else:
        verdict, reason = "undetermined", "the interval is too wide to tell"
    sides = Estimate.of(left).columns("left") | needed.columns("right")
    return {**sides, "verdict": verdict, "reason": reason}
