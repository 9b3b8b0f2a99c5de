"""From two estimates to a verdict on Definition 5.1's ≈.

Each test has a control that must pass and one that must fail. On real data the literal test seldom
gets both right, so a relative test stands beside it. That one is ours: it compares one probe with
another, and can miss whatever no probe finds.
"""

import math
from typing import Any

import pandas as pd

from cmlib.measures.estimates import TOLERANCE, TOO_SMALL, Estimate

ENOUGH = 1 - TOLERANCE
WORST_FIRST = ("fail", "untestable", "undetermined", "pass")
CERTIFIED = "its held-out L_int is low enough to prove it, with no probe"
NOTHING_TO_COMPARE = "the right side is too near zero to compare with"

Control = tuple[str, Estimate]  # a representation whose verdict is known, and what we find for it


def near_one(low: float, high: float, can_exceed: bool) -> tuple[str, str]:
    """The verdict on a ratio that lies between these limits, and its reason.

    Without `can_exceed`, the ratio is known to be 1 at most, and only a shortfall counts.
    """
    most = 1 + TOLERANCE if can_exceed else math.inf
    if low >= ENOUGH and high <= most:
        return "pass", f"the sides agree to within {TOLERANCE:.0%}"
    if high < ENOUGH:
        return "fail", "the left side is too small"
    if low > most:
        return "fail", "the left side is too large"
    return "undetermined", "the intervals are too wide to tell"


def literal_test(
    left: Estimate, right: Estimate, must_pass: Control, must_fail: Control, can_exceed: bool = True
) -> dict[str, Any]:
    """Is left ≈ right, wherever in their intervals the two lie?"""

    def result(side: Estimate) -> tuple[str, str]:
        return near_one(side.low / right.high, side.high / right.low, can_exceed)

    if not (right.value >= TOO_SMALL and right.low > 0):
        verdict, reason = "undetermined", NOTHING_TO_COMPARE
    elif result(must_pass[1])[0] != "pass":
        verdict, reason = "untestable", f"even {must_pass[0]} does not pass this test"
    elif result(must_fail[1])[0] != "fail":
        verdict, reason = "untestable", f"even {must_fail[0]} does not fail this test"
    else:
        verdict, reason = result(left)
    gap = math.nan
    if right.low > 0:
        gap = max(1 - left.low / right.high, left.high / right.low - 1 if can_exceed else 0)
    controls = {"must_pass": must_pass[1].value, "must_fail": must_fail[1].value}
    return {"verdict": verdict, "reason": reason, "gap": gap, **controls}


def relative_test(
    ratio: Estimate, of_bits: float, must_pass: Control, must_fail: Control, can_exceed: bool = True
) -> dict[str, Any]:
    """Is `ratio` near 1?

    If the control that must pass falls short, the test is too strict. That voids only a shortfall,
    and not even that if `ratio` is clearly under 0.8 of the control's own.
    """
    best_name, best = must_pass
    worst_name, worst = must_fail
    verdict, reason = near_one(ratio.low, ratio.high, can_exceed)
    if not of_bits >= TOO_SMALL:
        verdict, reason = "undetermined", NOTHING_TO_COMPARE
    elif not worst.high < ENOUGH:
        verdict, reason = "untestable", f"even {worst_name} does not fail this test"
    elif not (ratio.low >= ENOUGH or best.low > ENOUGH or ratio.high < ENOUGH * best.low):
        verdict, reason = "untestable", f"even {best_name} does not pass this test"
    controls = {"relative_must_pass": best.value, "relative_must_fail": worst.value}
    return {"relative_verdict": verdict, "relative_reason": reason, **controls}


def decided(table: pd.DataFrame) -> pd.DataFrame:
    """The table with the relative verdict where the literal one is untestable. `test` says which."""
    literal = table["verdict"] != "untestable"
    return table.assign(
        verdict=table["verdict"].where(literal, table["relative_verdict"]),
        reason=table["reason"].where(literal, table["relative_reason"]),
        test=literal.map({True: "literal", False: "relative"}),
    )


def overall(table: pd.DataFrame) -> pd.Series:
    """The row that decides for the whole table: any failure fails, and only all passes pass."""
    rows = decided(table)
    return rows.loc[rows["verdict"].map(WORST_FIRST.index).idxmin()]
