"""Definition 5.1: leakage is benign if it is sufficient and localized.

    sufficiency     I(Y; R | C)            ≈  I(Y; X | C)
    localization    I(Y; C̄_i | R, Ĉ_-i)    ≈  I(Y; C_i | C_-i)    for every concept i

Y is the label, X the input and C the true concepts. C̄_i is concept i's slot, Ĉ_-i the other slots,
and R the residual. Each function below estimates a `left` and a `right` side, and verdicts.py
compares them. A side is a mean of bits over the held-out samples.
"""

from collections.abc import Mapping, Sequence

import pandas as pd
import torch
from torch import Tensor

from cmlib.devices import same_draws
from cmlib.measures import probes
from cmlib.measures.caching import cached_measure, cached_tensor
from cmlib.measures.estimates import TOO_SMALL, UNKNOWN, Estimate
from cmlib.measures.exact import HandBuilt
from cmlib.measures.held_out import HeldOut
from cmlib.measures.inputs import InputProbes, fine_tuned_scores
from cmlib.measures.verdicts import CERTIFIED, ENOUGH, literal_test, relative_test
from cmlib.progress import progress

Parts = Mapping[str, list[int]]  # the concepts of each group, or each concept on its own


@cached_measure
def sufficiency(seen: HeldOut, probes_only: bool) -> pd.DataFrame:
    """Does the residual add as much to the true concepts as the whole input does?"""
    x = InputProbes(seen, probes_only)
    # Where a label is missing, an intervention leaves that slot alone too, so it is part of R.
    on_r = seen.residual_scores(seen.residual(), seen.uncorrected())
    if on_r and not probes_only:
        on_r.append(seen.corrected)  # the model's own f is a probe too
    from_r = seen.saved(x.given_c, on_r)

    left = seen.found(x.given_c, from_r)  # I(Y; R | C)
    right = x.information  # I(Y; X | C)

    row = left.columns("left") | right.columns("right") | {"right_exact": x.exact.value}
    target = x.exact if seen.world else right
    must_pass = "the whole input", seen.found(x.given_c, x.from_x)
    must_fail = "a residual of noise", seen.found(x.given_c, x.from_noise)
    verdicts = literal_test(left, target, must_pass, must_fail, can_exceed=False)

    # H(Y | C) - L_int is a lower bound on the left side that needs no probe.
    certified = seen.estimate(seen.bits(seen.corrected.log_softmax(1)) - seen.bits(x.given_c))
    if not probes_only and certified.low >= max(ENOUGH * target.high, TOO_SMALL):
        verdicts |= {"verdict": "pass", "reason": CERTIFIED}

    # Our relative test: what probes on R find, as a fraction of what they find in R and X together
    from_both = seen.saved(x.given_c, on_r + x.scores + fine_tuned_scores(seen))
    kept = seen.ratio(from_r, from_both)
    must_pass = "the whole input", seen.ratio(x.from_x_as_residual, x.from_every_probe)
    must_fail = "a residual of noise", seen.ratio(x.from_noise, from_both)
    verdicts |= relative_test(kept, from_both.mean().item(), must_pass, must_fail, can_exceed=False)

    row |= certified.columns("certified") | kept.columns("kept") | {"n": len(seen.y)}
    return pd.DataFrame([row | verdicts])


@cached_measure
def localization(seen: HeldOut, parts: Parts, by: str) -> pd.DataFrame:
    """Beside the residual, does each part's slot add as much as its true concepts do?"""
    residual = seen.residual()
    slots = seen.slots(_kept_apart(seen, parts))
    noise = torch.randn(residual.shape, generator=same_draws())
    # This copy holds all that the slots do, though none of its units is any one slot.
    mixing = torch.randn(slots.shape[1], slots.shape[1], generator=same_draws())
    copy = slots @ torch.linalg.qr(mixing).Q
    beside_r, alone, beside_noise, beside_copy = (
        AddedBySlots(seen, each, parts)
        for each in progress("Localization", [residual, seen.nothing, noise, copy])
    )
    best, best_name = alone, "a model with no residual"
    if seen.world:  # where we know an encoder whose residual holds the hidden traits and no more
        ideal = HeldOut(HandBuilt(seen.world, seen.world.hidden), seen.data, seen.splits)
        best, best_name = AddedBySlots(ideal, ideal.residual(), parts), "the ideal encoder"

    rows = []
    for i, (name, part) in enumerate(parts.items()):
        left = beside_r.mean[i]  # I(Y; C̄_i | R, Ĉ_-i)
        # I(Y; C_i | C_-i)
        right = seen.estimate(seen.added_by(part, seen.every), seen.bias.counted)

        row = {by: name, "n": len(seen.y)} | left.columns("left") | right.columns("right")
        must_pass = best_name, best.mean[i]
        must_fail = "a full copy", beside_copy.mean[i]
        row |= literal_test(left, right, must_pass, must_fail)

        # Our relative test: the left side, as a fraction of that of the control that must pass
        relative = seen.ratio(beside_r.bits[i], best.bits[i])
        must_pass = "a residual of noise", seen.ratio(beside_noise.bits[i], alone.bits[i])
        must_fail = "a full copy", seen.ratio(beside_copy.bits[i], best.bits[i])
        row |= relative.columns("relative")
        row |= relative_test(relative, best.mean[i].value, must_pass, must_fail)
        rows.append(row | alone.mean[i].columns("alone"))

    table = pd.DataFrame(rows)
    shares = [share(table.loc[[i]]).columns("share") for i in table.index]
    return table.join(pd.DataFrame(shares))


@cached_measure
def left_and_alone(seen: HeldOut, parts: Parts) -> pd.DataFrame:
    """Just the columns of `localization` that a share needs. They take no controls."""
    beside_r = AddedBySlots(seen, seen.residual(), parts)
    alone = AddedBySlots(seen, seen.nothing, parts)
    table = pd.DataFrame([left.columns("left") for left in beside_r.mean])
    return table.assign(alone=[each.value for each in alone.mean])


def share(table: pd.DataFrame) -> Estimate:
    """What these rows' slots add beside the residual, as a fraction of what they add without it."""
    alone = table["alone"].sum()
    if alone < TOO_SMALL / 2:  # slots that add nothing have nothing to lose
        return UNKNOWN
    return Estimate(*(table[["left", "left_low", "left_high"]].sum() / alone))


class AddedBySlots:
    """What each part's slots add about the label to a residual and all the other slots."""

    def __init__(self, seen: HeldOut, residual: Tensor, parts: Parts) -> None:
        full = _leaving_out(seen, residual, parts)
        bare = _leaving_out(seen, seen.nothing, parts)
        self.bits = full[0] - full[1:]  # (parts, n), for each sample
        self.mean: list[Estimate] = []
        for bits, alone in zip(self.bits, bare[0] - bare[1:], strict=True):
            at_stake = max(bits.mean().item(), alone.mean().item())
            bias = seen.bias.of_a_difference(at_stake, -full[0].mean().item(), residual.shape[1])
            self.mean.append(seen.estimate(bits, bias))


def _kept_apart(seen: HeldOut, parts: Parts) -> Sequence[int]:
    """The slots that probes read one by one. Of hundreds, those that are not tested are summarised."""
    if 2 * len(seen.every) <= probes.MAX_WIDTH:
        return seen.every
    return [i for part in parts.values() for i in part]


def _leaving_out(seen: HeldOut, residual: Tensor, parts: Parts) -> Tensor:
    """(1 + parts, n): a probe's bits from the residual and every slot, and then without each part."""

    def probe() -> Tensor:
        apart = _kept_apart(seen, parts)
        rest = probes.narrowed(seen.slots([i for i in seen.every if i not in apart]))
        bits = []
        for part in [[], *parts.values()]:
            slots = seen.slots([i for i in apart if i not in part])
            scores = seen.scores(torch.cat([residual, rest, slots], 1))
            bits.append(seen.bits(seen.blend(seen.prior, scores)))
        return torch.stack(bits)

    # Models that have the same slots share the probes that read no residual of theirs.
    key = seen.slots(seen.every), seen.y, seen.folds, seen.classes, residual, parts
    return cached_tensor("slots", key, probe)
