"""A number with its uncertainty, and the rule for when two of them are "about equal"."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

TOLERANCE = 0.2  # Definition 5.1's ≈, as a fraction of the right side
TOO_SMALL = 0.1  # bits: twice what the estimators resolve
NOTHING_TO_COMPARE = "the right side is too near zero to compare with"
RESAMPLES = 400


@dataclass(frozen=True)
class Estimate:
    """A mean over samples. `low` to `high` is its 95% interval.

    Besides sampling noise, the interval allows for a bias: the truth may lie further `below` the
    value, or further `above` it.
    """

    value: float
    standard_error: float
    below: float = 0.0
    above: float = 0.0
    limits: tuple[float, float] = (-math.inf, math.inf)  # what the quantity can be at all

    @classmethod
    def of(
        cls,
        per_sample: Tensor,
        below: float = 0.0,
        above: float = 0.0,
        clusters: Tensor | None = None,
    ) -> "Estimate":
        """The standard error is the one that resampling whole `clusters` would give."""
        values = per_sample.cpu().double()  # Apple's GPUs have no float64
        deviations = _totals(values - values.mean(), clusters)
        if len(deviations) < 2:
            return cls(values.mean().item(), math.nan, below, above)
        error = deviations.std().item() * math.sqrt(len(deviations)) / len(values)
        return cls(values.mean().item(), error, below, above)

    @classmethod
    def ratio(cls, part: Tensor, whole: Tensor, clusters: Tensor | None = None) -> "Estimate":
        """One mean divided by another. Each sample's two numbers are resampled as a pair."""
        if whole.mean() < TOO_SMALL / 2:
            return cls(math.nan, math.nan)
        part, whole = _totals(part.double(), clusters), _totals(whole.double(), clusters)
        generator = torch.Generator().manual_seed(0)
        draws = torch.randint(len(part), (RESAMPLES, len(part)), generator=generator)
        ratios = part[draws].sum(1) / whole[draws].sum(1)
        return cls((part.sum() / whole.sum()).item(), ratios.std().item())

    @property
    def low(self) -> float:
        return max(self.value - 1.96 * self.standard_error - self.below, self.limits[0])

    @property
    def high(self) -> float:
        return min(self.value + 1.96 * self.standard_error + self.above, self.limits[1])

    def __repr__(self) -> str:
        return f"Estimate(value={self.value}, low={self.low}, high={self.high})"

    def columns(self, name: str) -> dict[str, float]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


def _totals(values: Tensor, clusters: Tensor | None) -> Tensor:
    """The sum within each cluster. Without clusters, each sample is its own."""
    if clusters is None:
        return values
    return clusters.cpu().unique(return_inverse=True)[1].bincount(values)


def widest_gap(left: Estimate, right: Estimate, can_exceed: bool = True) -> float:
    """The most that the intervals let the two sides differ by, as a fraction of the right one."""
    if right.low <= 0:
        return math.nan
    return max(1 - left.low / right.high, left.high / right.low - 1 if can_exceed else 0)


def compare(left: Estimate, right: Estimate, can_exceed: bool = True) -> tuple[str, str]:
    """Whether left ≈ right, wherever in their intervals the two lie. Also the reason.

    Without `can_exceed`, the left side is known to be the smaller, and only a shortfall counts.
    """
    if not right.value >= TOO_SMALL or right.low <= 0:
        return "undetermined", NOTHING_TO_COMPARE
    least, most = 1 - TOLERANCE, 1 + TOLERANCE if can_exceed else math.inf
    if widest_gap(left, right, can_exceed) <= TOLERANCE:
        return "pass", f"the sides agree to within {TOLERANCE:.0%}"
    if left.high < least * right.low:
        return "fail", "the left side is too small"
    if left.low > most * right.high:
        return "fail", "the left side is too large"
    return "undetermined", "the intervals are too wide to tell"


@dataclass(frozen=True)
class Control:
    """A representation whose verdict is known beforehand, and the left side that we find for it."""

    name: str
    left: Estimate


def judge(
    left: Estimate, right: Estimate, must_pass: Control, must_fail: Control, can_exceed: bool = True
) -> dict[str, object]:
    """`compare`, except that a test which gets a control wrong says nothing about any model."""
    verdict, reason = compare(left, right, can_exceed)
    if reason != NOTHING_TO_COMPARE:
        for control, expected in ((must_fail, "fail"), (must_pass, "pass")):
            if compare(control.left, right, can_exceed)[0] != expected:
                verdict, reason = "untestable", f"even {control.name} does not {expected} this test"
    return {
        "verdict": verdict,
        "reason": reason,
        "gap": widest_gap(left, right, can_exceed),
        "must_pass": must_pass.left.value,
        "must_fail": must_fail.left.value,
    }


def judge_relative(
    fraction: Estimate, reference: float, must_pass: Control, must_fail: Control
) -> dict[str, object]:
    """Our relative test: is `fraction` above 0.8? It is a fraction of `reference` bits.

    If the control that must pass does not, the test is too strict. That never voids a pass, and it
    voids a fail unless `fraction` is clearly under 0.8 of that control's own.
    """

    def result(estimate: Estimate) -> str:
        if estimate.low > 1 - TOLERANCE:
            return "pass"
        return "fail" if estimate.high < 1 - TOLERANCE else "undetermined"

    verdict = result(fraction)
    far_below = verdict == "fail" and fraction.high < (1 - TOLERANCE) * must_pass.left.low
    reason = {
        "pass": f"it is clearly above {1 - TOLERANCE:.0%}",
        "fail": f"it is clearly below {1 - TOLERANCE:.0%}",
        "undetermined": "the interval is too wide to tell",
    }[verdict]
    if not reference >= TOO_SMALL:
        verdict, reason = "undetermined", NOTHING_TO_COMPARE
    elif result(must_fail.left) != "fail":
        verdict, reason = "untestable", f"even {must_fail.name} does not fail this test"
    elif result(must_pass.left) != "pass" and verdict != "pass" and not far_below:
        verdict, reason = "untestable", f"even {must_pass.name} does not pass this test"
    return {
        "relative_verdict": verdict,
        "relative_reason": reason,
        "relative_must_pass": must_pass.left.value,
        "relative_must_fail": must_fail.left.value,
    }
