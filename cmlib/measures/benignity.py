"""The two conditions of Definition 5.1, each with a control that must pass and one that must fail.

C̄_i is a concept's value: the part that an intervention changes. R is everything else that g hands
to f: a Hybrid's shared residual, or every concept's own embeddings in a CEM. A CBM has none.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace

import pandas as pd
import torch
from torch import Tensor

from cmlib.core.interface import ConceptModel
from cmlib.data.dataset import Dataset
from cmlib.data.photos.features import frozen
from cmlib.devices import CPU, seeded
from cmlib.errors import unknown
from cmlib.measures import probes
from cmlib.measures.caching import cached_table, cached_tensor
from cmlib.measures.estimates import TOO_SMALL, Control, Estimate, judge
from cmlib.measures.evidence import Evidence, as_features
from cmlib.measures.handbuilt import ideal_encoder
from cmlib.progress import Progress
from cmlib.training.fitting import fit
from cmlib.training.recipes import Recipe, build_model, kind_of, stages
from cmlib.versions import code_version

Parts = Mapping[str, list[int]]  # the concepts of each group

# A network that is trained to predict Y from X and C together: the strongest probe on X we have.
WITNESS = Recipe(model="hybrid", lambda_int=5, predictor_hidden=256, predictor_lr=1e-2, epochs=40)


def sufficiency(model: ConceptModel, data: Dataset, *, probes_only: bool = False) -> pd.DataFrame:
    """One row: `left` I(Y;R|C), `right` I(Y;X|C), and the `verdict` on left ≈ right.

    `right` belongs to the data, and is the same for every model. Its interval runs from what the
    best probe finds up to H(Y|C). In a generated world, the verdict uses `right_exact` instead.
    `certified` is H(Y|C) - L_int, the bound on `left` that needs no probe. `probes_only` does
    without the model's own f and the witness network.
    """
    seen, features = Evidence(model, data), frozen(data)  # pictures are probed through a backbone
    witness = WITNESS, stages(WITNESS), code_version(kind_of(WITNESS).build)
    of_the_data = features.fingerprint, probes_only, witness

    def build() -> pd.DataFrame:
        prior = seen.given_concepts(range(len(data.concept_names)))
        blind = seen.bits(prior)

        def found(scores: list[Tensor]) -> Tensor:
            return seen.bits(seen.blend(prior, scores)) - blind

        def estimate(bits: Tensor) -> Estimate:
            return seen.bias.found(bits, unexplained=-(blind + bits).mean().item())

        def in_the_input_and_in_noise() -> Tensor:
            noise = torch.randn(len(blind), 16, generator=torch.Generator().manual_seed(0))
            on_x = _probes_on_x(seen, features, probes_only)
            return torch.stack([found(on_x), found(seen.scores(noise))])

        in_x, in_noise = cached_tensor("on-x", of_the_data, in_the_input_and_in_noise)
        left = estimate(found(_probes_on_r(seen, probes_only)))
        whole_input = estimate(in_x)
        right = replace(whole_input, above=0)
        right = replace(right, above=max(Estimate.of(-blind).high - right.high, 0))
        exact = None
        if data.world is not None and not data.has_images:  # Bayes' rule is a perfect probe
            likelihood = data.world.log_posterior(_held_inputs(seen, data)) - data.world.prior.log()
            exact = Estimate.of(seen.bits((prior + likelihood).log_softmax(1)) - blind)

        must_pass = Control("the whole input", whole_input)
        must_fail = Control("a residual of noise", estimate(in_noise))
        certified = Estimate.of(seen.bits(seen.corrected.log_softmax(1)) - blind)
        row = {
            **left.columns("left"),
            **right.columns("right"),
            **dict.fromkeys(["verdict", "reason"]),  # this keeps their place among the columns
            **certified.columns("certified"),
            **judge(left, exact or right, must_pass, must_fail, can_exceed=False),
            "right_exact": exact.value if exact else math.nan,
            "n": len(blind),
        }
        return pd.DataFrame([row])

    world = data.world and data.world.fingerprint
    return cached_table("sufficiency", (seen.key, of_the_data, world), build)


def _held_inputs(seen: Evidence, data: Dataset) -> Tensor:
    return torch.cat([data.val.x, data.test.x])[seen.rows]


def _probes_on_r(seen: Evidence, probes_only: bool) -> list[Tensor]:
    """Where a label is missing, an intervention leaves that slot alone too, so it counts as R."""
    residual, uncorrected = seen.residual(), seen.uncorrected()
    if not residual.shape[1] + uncorrected.shape[1]:
        return []
    scores = seen.scores(residual) + seen.scores(uncorrected)
    if seen.data.concept_table is None:  # then R may mean something only together with C
        together = torch.cat([as_features(seen.c), uncorrected, residual], 1)
        scores.append(probes.network_scores(together, seen.y, seen.folds, seen.n_classes))
    return scores if probes_only else [*scores, seen.corrected]


def _probes_on_x(seen: Evidence, data: Dataset, probes_only: bool) -> list[Tensor]:
    """X cannot have been memorised, so the training samples help to fit these probes."""
    x = probes.narrowed(torch.cat([_held_inputs(seen, data), data.train.x]))
    folds = torch.cat([seen.folds, torch.full_like(data.train.y, -1)])
    scores = probes.class_scores(x, torch.cat([seen.y, data.train.y]), folds, seen.n_classes)
    if probes_only:
        return scores
    with seeded(WITNESS.seed, CPU):
        witness = build_model(data, WITNESS)
    return [*scores, seen.run(fit(witness, data, WITNESS, device="cpu"), data)[1]]


def localization(
    model: ConceptModel, data: Dataset, by: str = "group", *, only: Collection[str] | None = None
) -> pd.DataFrame:
    """For each group or concept i: `left` I(Y;C̄_i|R,Ĉ_-i), `right` I(Y;C_i|C_-i), and `verdict`.

    `left` falls short if R holds a copy of the slot, and also if the slot is merely noisy. Two
    measures of our own tell these apart. `alone` is I(Y;C̄_i|C̄_-i), what the slot adds with no R
    beside it, and `share` is left / alone: 1 if R holds no copy, and 0 if it holds a full one.
    `only` names the groups or concepts to test, if not all.
    """
    seen = Evidence(model, data)
    parts = _chosen(data.parts(by), only, by)
    every, ideal = range(len(data.concept_names)), ideal_encoder(data)

    def build() -> pd.DataFrame:
        residual, nothing = seen.residual(), seen.c[:, :0]
        left, alone = (_added_by_slots(seen, r, parts) for r in (residual, nothing))
        copied = _added_by_slots(seen, _scrambled(seen.slots(every)), parts)
        best_name, best = "a model with no residual", alone
        if ideal is not None:
            known = Evidence(ideal, data)
            best_name, best = "the ideal encoder", _added_by_slots(known, known.residual(), parts)

        rows = []
        for name, part in parts.items():
            right = seen.bias.counted(seen.added_by(part, [i for i in every if i not in part]))
            must_pass = Control(best_name, best[name])
            must_fail = Control("a full copy", copied[name])
            rows.append(
                {
                    by: name,
                    **left[name].columns("left"),
                    **right.columns("right"),
                    **judge(left[name], right, must_pass, must_fail),
                    **alone[name].columns("alone"),
                    **_share(left[name], alone[name], has_residual=residual.shape[1] > 0),
                    "n": len(seen.y),
                }
            )
        return pd.DataFrame(rows)

    of_the_control = None if ideal is None else (data.fingerprint, ideal.world.fingerprint)
    return cached_table("localization", (seen.key, by, list(parts), of_the_control), build)


def _chosen(parts: Parts, only: Collection[str] | None, kind: str) -> Parts:
    if only is None:
        return parts
    names = [only] if isinstance(only, str) else list(only)
    for name in names:
        if name not in parts:
            raise unknown(kind, name, parts)
    return {name: part for name, part in parts.items() if name in names}


def left_and_alone(model: ConceptModel, data: Dataset) -> pd.DataFrame:
    """Just those two columns of `localization`. They give a share, and need no controls."""
    seen = Evidence(model, data)
    residuals = {"left": seen.residual(), "alone": seen.c[:, :0]}
    sides = {side: _added_by_slots(seen, r, data.groups) for side, r in residuals.items()}
    return pd.DataFrame(sides).map(lambda estimate: estimate.value)


def _added_by_slots(seen: Evidence, residual: Tensor, parts: Parts) -> dict[str, Estimate]:
    """The bits that each part's slots add to this residual and all the other slots."""
    whole, *without = _leaving_out(seen, residual, parts)
    bare, *bare_without = _leaving_out(seen, residual[:, :0], parts)
    unexplained, width = -whole.mean().item(), residual.shape[1]
    return {
        name: seen.bias.difference(
            whole - rest, (bare - bare_rest).mean().item(), unexplained, width
        )
        for name, rest, bare_rest in zip(parts, without, bare_without, strict=True)
    }


def _leaving_out(seen: Evidence, residual: Tensor, parts: Parts) -> Tensor:
    """(1 + parts, n): a probe's bits from the residual and every slot, and then without each part."""

    def bits(left_out: list[int]) -> Tensor:
        kept = [i for i in range(seen.c.shape[1]) if i not in left_out]
        return seen.bits_given(torch.cat([residual, seen.slots(kept)], 1))

    def build() -> Tensor:
        return torch.stack([bits(part) for part in Progress("Localization", [[], *parts.values()])])

    return cached_tensor("slots", (seen.key, residual, list(parts.values())), build)


def _scrambled(slots: Tensor) -> Tensor:
    """A residual that holds all that the slots do, though none of its units is any one slot."""
    width = slots.shape[1]
    mixing = torch.randn(width, width, generator=torch.Generator().manual_seed(0))
    return slots @ torch.linalg.qr(mixing).Q


def _share(left: Estimate, alone: Estimate, has_residual: bool) -> dict[str, float]:
    columns = left.columns("share")
    if not has_residual:
        return dict.fromkeys(columns, 1.0)
    if alone.value < TOO_SMALL / 2:  # a slot that adds nothing has nothing to lose
        return dict.fromkeys(columns, math.nan)
    return {name: bits / alone.value for name, bits in columns.items()}


def overall(table: pd.DataFrame) -> str:
    """One verdict for a table of them: any failure fails, and only all passes pass."""
    verdicts = set(table["verdict"])
    if verdicts == {"pass"}:
        return "pass"
    return next((v for v in ("fail", "untestable") if v in verdicts), "undetermined")
