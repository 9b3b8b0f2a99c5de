"""The paper's claims, its hypothesis and our own questions, each with the rule that decides it.

The thresholds are ours. A rule is called with the model to judge, the tables, and a `scale` for its
thresholds. The scale is 1, except when the ledger asks whether a small change would flip the verdict.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import pandas as pd

from cmlib.course.stored import PAPER
from cmlib.measures.benignity import NOTHING_TO_COMPARE, decided
from cmlib.measures.estimates import TOLERANCE
from cmlib.measures.response import REPAIRED

FLAT = 3  # points: a curve is flat if a full correction moves it by less
CLAIM, HYPOTHESIS, QUESTION = "The paper's claims", "The paper's hypothesis", "Our own questions"
VERDICTS = {  # the words for a rule that fails, that holds in part, and that holds
    CLAIM: ("not reproduced", "partly", "reproduced"),
    HYPOTHESIS: ("not supported", "partly", "supported"),
    QUESTION: ("no", "partly", "yes"),
}
UNDECIDED = "we cannot tell whether a model is intervenable"


class Judgement(NamedTuple):
    text: str  # what we measured
    holds: bool
    in_part: bool = False
    control: str = ""  # the same measurement without L_int, if the rule has taken it
    untestable: str = ""  # why these tables cannot decide it, if they cannot


class Evidence(NamedTuple):
    tables: list[str]  # the rule is given these, in this order
    models: list[str]  # the one that the claim is about, and any others that the rule needs
    twin: str = ""  # the first of them without L_int, on which the rule is tried too


class Claim(NamedTuple):
    judge: Callable[..., Judgement]
    name: str  # a few words
    paper: str
    rule: str
    evidence: Evidence
    kind: str = CLAIM

    def verdict(self, found: Judgement) -> str:
        fails, in_part, holds = VERDICTS[self.kind]
        if found.untestable:
            return "untestable"
        return holds if found.holds else in_part if found.in_part else fails


CLAIMS: dict[str, Claim] = {}
PAIR = ["hybrid_lint", "independent"]


def _claim(key: str, *fields: Any) -> Callable[[Any], Any]:
    """Add a Claim with these fields, which the function below it judges."""

    def register(judge: Callable[..., Judgement]) -> Callable[..., Judgement]:
        CLAIMS[key] = Claim(judge, *fields)
        return judge

    return register


def _means(table: pd.DataFrame) -> pd.DataFrame:
    """Percentages by model, with the `gain` from a full correction, from results or from curves."""
    mean = 100 * table.groupby("model").mean(numeric_only=True)
    if "n_corrected" in table:
        curves = 100 * table.pivot_table("accuracy", "model", "n_corrected")
        return mean.assign(gain=curves.iloc[:, -1] - curves.iloc[:, 0])
    return mean.assign(gain=mean["full_intervention_accuracy"] - mean["accuracy"])


def _intervenable(table: pd.DataFrame, model: str, scale: float) -> bool | None:
    """The audit's finding `response`, for most seeds. None if it is undetermined."""
    rows = table[table["model"] == model]
    if (rows["repaired_low"] > REPAIRED * scale).mean() > 0.5:
        return True
    return False if (rows["repaired_high"] < REPAIRED * scale).mean() > 0.5 else None


def _reported(metric: str) -> str:
    return f"{PAPER[metric]['hybrid_lint']:.2f} against {PAPER[metric]['independent']:.2f}"


def _auc(row: pd.Series) -> str:
    """We do not know which kind of AUC the paper reports, so both stand beside its figure."""
    other = row.get("concept_auc_thresholded")
    return f"{row['concept_auc']:.1f}" + (f" (thresholded {other:.1f})" if other else "")


def _response(table: pd.DataFrame, model: str) -> str:
    gain, repaired = _means(table).loc[model, ["gain", "repaired"]]
    part = "" if pd.isna(repaired) else f", {repaired:z.0f}% of its correctable errors"
    return f"gains {gain:+z.1f} points{part}"


@_claim(
    "C1",
    "Leakage adds accuracy",
    f"A Hybrid + L_int is far more accurate than an Independent CBM: {_reported('accuracy')}",
    "The gap is 10 points or more. Partly: 2 or more",
    Evidence(["main_results"], PAIR, twin="hybrid_tuned"),
)
def _c1(model: str, results: pd.DataFrame, scale: float) -> Judgement:
    ours, theirs = _means(results)["accuracy"][[model, "independent"]]
    text = f"accuracy {ours:.1f}% against the Independent CBM's {theirs:.1f}%"
    return Judgement(text, ours - theirs >= 10 * scale, ours - theirs >= 2 * scale)


@_claim(
    "C2",
    "Concepts are detected as well",
    f"It loses almost no concept ROC-AUC: {_reported('concept_auc')}",
    "It loses 1 point at most. Partly: 3 at most",
    Evidence(["main_results"], PAIR, twin="hybrid_tuned"),
)
def _c2(model: str, results: pd.DataFrame, scale: float) -> Judgement:
    ours, theirs = (_means(results).loc[name] for name in (model, "independent"))
    loss = theirs["concept_auc"] - ours["concept_auc"]
    text = f"ROC-AUC {_auc(ours)} against the Independent CBM's {_auc(theirs)}"
    return Judgement(text, loss <= scale, loss <= 3 * scale)


@_claim(
    "C3",
    "Interventions help it",
    "Its intervention curve rises monotonically and has the larger area",
    "It is intervenable, its mean curve rises at every step, and its area is the larger. Partly: it "
    "is intervenable, with one of the other two",
    Evidence(["intervention_curves", "main_results"], PAIR, twin="hybrid_tuned"),
)
def _c3(model: str, curves: pd.DataFrame, results: pd.DataFrame, scale: float) -> Judgement:
    ours, theirs = _means(results)["intervention_auc"][[model, "independent"]]
    mean = 100 * curves.pivot_table("accuracy", "n_corrected", "model")
    steps, above = mean[model].diff().dropna(), mean[model] > mean["independent"]
    responds, rises, larger = _intervenable(results, model, scale), (steps > 0).all(), ours > theirs
    text = (
        f"{_response(results, model)}, and rises at {(steps > 0).sum()} of {len(steps)} steps; "
        f"area {ours:.1f} against the Independent CBM's {theirs:.1f}; above that curve at "
        f"{above.sum()} of {len(above)} points"
    )
    holds, in_part = responds and rises and larger, responds and (rises or larger)
    untestable = UNDECIDED if responds is None else ""
    return Judgement(text, bool(holds), bool(in_part), untestable=untestable)


@_claim(
    "C4",
    "Its weights are as readable",
    "Its predictor's concept weights are no less readable",
    "They correlate with the classes' concepts at most 0.05 less than the Independent CBM's. "
    "Partly: at most 0.15 less",
    Evidence(["weight_agreement"], PAIR, twin="hybrid_tuned"),
)
def _c4(model: str, agreement: pd.DataFrame, scale: float) -> Judgement:
    mean = agreement.groupby("model").mean(numeric_only=True)
    ours, theirs = mean["with_data"][[model, "independent"]]
    text = (
        f"correlation {ours:.2f} against the Independent CBM's {theirs:.2f}, while the concepts "
        f"carry {mean['concept_share'][model]:.0%} of its class scores"
    )
    return Judgement(text, theirs - ours <= 0.05 * scale, theirs - ours <= 0.15 * scale)


@_claim(
    "C5",
    "RandInt models are about as intervenable",
    "A CEM and a ProbCBM with RandInt are at least as intervenable as a CBM with no side channel",
    "Each is intervenable, and repairs at least 80% as large a part of its correctable errors as the "
    "Independent CBM does. Partly: one of the two. Untestable unless that CBM is intervenable",
    Evidence(["randint_curves"], ["cem_randint", "probcbm_randint", "independent"]),
)
def _c5(model: str, curves: pd.DataFrame, scale: float) -> Judgement:
    repaired, texts, holds = _means(curves)["repaired"], [], []
    for label, name in {"CEM": model, "ProbCBM": "probcbm_randint"}.items():
        enough = repaired[name] >= (1 - TOLERANCE * scale) * repaired["independent"]
        holds.append(bool(enough and _intervenable(curves, name, scale)))
        texts.append(f"the {label} {_response(curves, name)}")
    text = "; ".join([*texts, f"the CBM {_response(curves, 'independent')}"])
    control = f"a plain CEM {_response(curves, 'cem_plain')}" if "cem_plain" in repaired else ""
    fair = _intervenable(curves, "independent", scale)
    untestable = "" if fair else "the CBM is not shown to be intervenable itself"
    return Judgement(text, all(holds), any(holds), control, untestable)


@_claim(
    "C6",
    "A plain CEM has a flat curve",
    "A CEM without RandInt has a flat curve",
    f"A full correction moves its accuracy by under {FLAT} points, up or down. Partly: under 10",
    Evidence(["ablation_curves"], ["cem_plain"]),
)
def _c6(model: str, curves: pd.DataFrame, scale: float) -> Judgement:
    gain = _means(curves)["gain"][model]
    return Judgement(f"gains {gain:+.1f} points", abs(gain) < FLAT * scale, abs(gain) < 10 * scale)


@_claim(
    "C7",
    "L_int repairs that CEM",
    "Adding L_int makes that CEM intervenable again",
    "With L_int it is intervenable. Untestable if the plain CEM is not shown to need that",
    Evidence(["ablation_curves"], ["cem_lint", "cem_plain"]),
)
def _c7(model: str, curves: pd.DataFrame, scale: float) -> Judgement:
    ours, control = (_intervenable(curves, name, scale) for name in (model, "cem_plain"))
    untestable = UNDECIDED if None in (ours, control) else ""
    if control:
        untestable = "the plain CEM is intervenable already"
    text, other = _response(curves, model), _response(curves, "cem_plain")
    return Judgement(text, bool(ours), control=other, untestable=untestable)


@_claim(
    "C8",
    "RandInt lowers L_int",
    "RandInt implicitly lowers L_int",
    "At p = 0.25 a CEM's held-out L_int is lower than at 0 for every seed, and by a quarter on "
    "average. Partly: lower for every seed",
    Evidence(["randint_sweep"], ["cem_plain"]),
)
def _c8(model: str, sweep: pd.DataFrame, scale: float) -> Judgement:
    loss = sweep.pivot_table("l_int_bits", "seed", "randint")
    ours, control, lower = loss[0.25].mean(), loss[0].mean(), (loss[0.25] < loss[0]).all()
    by_much = ours <= (1 - 0.25 * scale) * control
    text = f"held-out L_int is {ours:.2f} bits"
    return Judgement(text, lower and by_much, lower, control=f"{control:.2f} bits at p = 0")


@_claim(
    "C9",
    "L_int aligns unsupervised slots",
    "With L_int and no concept loss, a network is intervenable and its slots align: "
    f"ROC-AUC {PAPER['concept_auc']['dnn_lint']:.2f}",
    "The slots' AUC is 20 points above both chance and that with λ_int = 0, and the network is "
    "intervenable where that with λ_int = 0 is not. Partly: one of the two, if a full correction helps",
    Evidence(["slot_alignment"], ["dnn_lint", "dnn_control"]),
)
def _c9(model: str, results: pd.DataFrame, scale: float) -> Judgement:
    ours, control = (_means(results).loc[name] for name in (model, "dnn_control"))
    aligned = ours["concept_auc"] - max(control["concept_auc"], 50) >= 20 * scale
    with_it, without = (_intervenable(results, name, scale) for name in (model, "dnn_control"))
    responds = bool(with_it and not without)
    text, other = (f"AUC {_auc(row)}; {_response(results, row.name)}" for row in (ours, control))
    return Judgement(text, aligned and responds, ours["gain"] > 0 and (aligned or responds), other)


def _condition(table: pd.DataFrame, model: str, scale: float) -> tuple[str, float, str]:
    """A model's result in words, the fraction of its tests that pass, and why none can, if so.

    Where the literal test is untestable, the relative one decides.
    """
    rows = decided(table[table["model"] == model])
    usable = (rows["verdict"] != "untestable") & (rows["reason"] != NOTHING_TO_COMPARE)
    tests = rows[usable] if usable.any() else rows
    mean, fraction = tests.mean(numeric_only=True), "kept" if "kept" in rows else "relative"
    is_relative = tests["test"] == "relative"
    if is_relative.any():
        whole = "what our probes find in the input" if "kept" in rows else "the control's bits"
        text = f"by our relative test, {mean[fraction]:z.0%} of {whole}"
        if mean[fraction] > 1 + TOLERANCE:
            text += ", which overshoots, though that test looks only for a shortfall"
    else:
        right = f"{mean['right']:.2f}"
        if pd.notna(mean.get("right_exact")):
            right = f"{mean['right_exact']:.2f}"
        elif "right_exact" in rows:
            right += f" to {mean['right_high']:.2f}"
        text = f"by the literal test, {mean['left']:.2f} of {right} bits"
    if not usable.any():
        return text, 0, rows["reason"].mode()[0]
    shortfall = (1 - tests[f"{fraction}_low"]).where(is_relative, tests["gap"])
    passed = (shortfall <= TOLERANCE * scale).sum()
    return f"{text} ({passed} of {len(tests)} tests pass)", passed / len(tests), ""


@_claim(
    "C10",
    "L_int gives sufficiency",
    "Minimising L_int yields sufficiency",
    "A Hybrid + L_int with 8 residual units and a hidden layer in f passes sufficiency for most "
    "seeds. Partly: on average it keeps 80% of what our probes find in the input. Untestable unless "
    "that network, untrained, clearly keeps less",
    Evidence(["sufficiency"], ["narrow_lint", "narrow_untrained"], twin="narrow_control"),
)
def _c10(model: str, table: pd.DataFrame, scale: float) -> Judgement:
    text, passed, untestable = _condition(table, model, scale)
    untrained = table[table["model"] == "narrow_untrained"]
    if not untestable and (untrained["kept_high"] < 1 - TOLERANCE).mean() <= 0.5:
        untestable = "even the untrained network does not fail this test"
    text += f"; untrained, it keeps {untrained['kept'].mean():z.0%}"
    kept = table.groupby("model")["kept"].mean()[model]
    return Judgement(text, passed > 0.5, kept >= 1 - TOLERANCE * scale, untestable=untestable)


@_claim(
    "C11",
    "Benign leakage is not enough",
    "A jointly trained Hybrid may have benign leakage and still ignore interventions",
    "We test sufficiency alone, so the most is partly: the plain Hybrid passes sufficiency for most "
    "seeds, and is not intervenable. Otherwise untestable, since no one model can refute a “may”",
    Evidence(["keeps_but_ignores", "sufficiency"], ["hybrid_plain"]),
)
def _c11(model: str, results: pd.DataFrame, table: pd.DataFrame, scale: float) -> Judgement:
    text, passed, _ = _condition(table, model, scale)
    is_example = passed > 0.5 and _intervenable(results, model, scale) is False
    untestable = "" if is_example else "this model is not shown to be such a case"
    text += f"; {_response(results, model)}"
    return Judgement(text, holds=False, in_part=is_example, untestable=untestable)


NECESSARY = "Benign leakage is necessary for intervenability"


@_claim(
    "NE",
    "It is necessary, with the concepts erased from R",
    NECESSARY,
    "As for N, after LEACE has made the residual uncorrelated with the concepts",
    Evidence(["necessity"], ["hybrid_lint_erased"]),
)
@_claim(
    "N",
    "Benign leakage is necessary, with R as f receives it",
    NECESSARY,
    "The Hybrid + L_int is a counter-example if, for most seeds, it is intervenable and fails a "
    "condition. Reproduced: no setting has a counter-example, and in one it is intervenable and "
    "passes both conditions. Partly: no counter-example. Untestable if it is nowhere intervenable. "
    "We do not have the paper's exact wording",
    Evidence(["necessity"], ["hybrid_lint"]),
)
def _necessary(model: str, table: pd.DataFrame, scale: float) -> Judgement:
    texts, tested, refuted, confirmed = [], False, False, False
    for setting, rows in table[table["model"] == model].groupby("setting", sort=False):
        intervenable = rows["repaired_low"] > REPAIRED * scale
        conditions = rows[["sufficiency", "localization"]]
        counter_examples = intervenable & (conditions == "fail").any(axis=1)
        tested |= intervenable.mean() > 0.5
        refuted |= counter_examples.mean() > 0.5
        confirmed |= (intervenable & (conditions == "pass").all(axis=1)).mean() > 0.5
        verdicts = [f"{n}: {rows[n].mode()[0]} ({rows[f'{n}_test'].mode()[0]})" for n in conditions]
        texts.append(
            f"{setting}: {_response(rows, model)}, {', '.join(verdicts)}, so "
            f"{counter_examples.sum()} of {len(rows)} seeds are counter-examples"
        )
    untestable = "" if tested else "it is not shown to be intervenable here"
    return Judgement(
        "; ".join(texts), confirmed and not refuted, not refuted, untestable=untestable
    )


FOR_FREE = "With L_int weighted heavily, localization comes about without being optimised"


@_claim(
    "LE",
    "Localization follows, with the concepts erased from R",
    FOR_FREE,
    "As for L, after LEACE has made the residual uncorrelated with the concepts",
    Evidence(["localization"], ["hybrid_lint_erased"], twin="hybrid_tuned_erased"),
    HYPOTHESIS,
)
@_claim(
    "L",
    "Localization follows, with R as f receives it",
    FOR_FREE,
    "The Hybrid with λ_int = 5 passes for every seed and every group that has 0.1 bits to test. "
    "Partly: for half of them. Untestable if no group's test gets both of its controls right",
    Evidence(["localization"], ["hybrid_lint"], twin="hybrid_tuned"),
    HYPOTHESIS,
)
def _localized(model: str, table: pd.DataFrame, scale: float) -> Judgement:
    text, passed, untestable = _condition(table, model, scale)
    return Judgement(text, passed == 1, passed >= 0.5, untestable=untestable)


@_claim(
    "C12",
    "Is L_int the switch in the author's Hybrid?",
    "Our question: does L_int alone make the author's Hybrid intervenable?",
    "It is intervenable with L_int, and clearly not without",
    Evidence(["main_results"], ["hybrid_lint", "hybrid_tuned"]),
    QUESTION,
)
def _c12(model: str, results: pd.DataFrame, scale: float) -> Judgement:
    ours, control = (_intervenable(results, name, scale) for name in (model, "hybrid_tuned"))
    is_decided = ours is False or control or None not in (ours, control)
    text, other = _response(results, model), _response(results, "hybrid_tuned")
    untestable = "" if is_decided else UNDECIDED
    return Judgement(text, bool(ours and not control), control=other, untestable=untestable)


@_claim(
    "S",
    "Do the slots keep their share?",
    "Our question: do the slots tell something about the label that the residual does not?",
    "Over all groups, the Hybrid + L_int has a share of 0.8 or more. Partly: 0.5 or more. "
    "Untestable unless a full copy has 0.2 or less, and the model that must pass 0.8 or more",
    Evidence(["readings"], ["hybrid_lint", "no_copy", "full_copy"], twin="hybrid_tuned"),
    QUESTION,
)
def _share(model: str, table: pd.DataFrame, scale: float) -> Judgement:
    share, copy, no_copy = table.groupby("model")["share"].mean()[[model, "full_copy", "no_copy"]]
    text = f"share {share:z.2f} (a full copy has {copy:z.2f}, and no copy {no_copy:.2f})"
    lost = TOLERANCE * scale
    separate = copy <= lost and no_copy >= 1 - lost
    untestable = "" if separate and pd.notna(share) else "the controls do not separate"
    return Judgement(text, share >= 1 - lost, share >= 0.5 * scale, untestable=untestable)
