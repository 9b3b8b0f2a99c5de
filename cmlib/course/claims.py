"""The paper's claims, each with the rule by which the result tables decide it.

The thresholds are ours. On data other than the paper's, a verdict is about direction, not size.
A rule is called with the model to judge, the tables, and a `scale` for its thresholds. The scale
is 1, except when the ledger asks whether a small change would flip the verdict.
"""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from cmlib.course.paper import MAIN_RESULTS, SLOT_AUC
from cmlib.measures.estimates import TOLERANCE, TOO_SMALL


@dataclass(frozen=True)
class Judgement:
    text: str  # what we measured
    holds: bool
    in_part: bool = False
    control: str = ""  # the same measurement without L_int, if the rule has taken it
    untestable: str = ""  # why these tables cannot decide it, if they cannot

    @property
    def verdict(self) -> str:
        if self.untestable:
            return "untestable"
        return "reproduced" if self.holds else "partly" if self.in_part else "not reproduced"


Rule = Callable[..., Judgement]


@dataclass(frozen=True)
class Claim:
    paper: str
    rule: str
    chapter: str
    tables: tuple[str, ...]  # the first is that of the figure that shows it
    models: tuple[str, ...]  # the one that it is about, and any others that the rule needs
    twin: str  # the first of them without L_int, on which the rule is tried too; or ""
    judge: Rule


CLAIMS: dict[str, Claim] = {}
BENIGN, MAIN = "03_benign_leakage", "04_incomplete_cub"
ABLATIONS, SIMPLICITY = "05_ablations", "06_simplicity_bias"
PAIR = "hybrid_lint", "independent"


def _claim(
    name: str, paper: str, rule: str, *evidence: str, models: tuple[str, ...], twin: str = ""
) -> Callable[[Rule], None]:
    """`evidence` is a chapter, and then its tables."""

    def register(judge: Rule) -> None:
        CLAIMS[name] = Claim(paper, rule, evidence[0], evidence[1:], models, twin, judge)

    return register


def _means(results: pd.DataFrame) -> pd.DataFrame:
    """Percentages by model, with the `gain` from a full correction and the errors it has `fixed`."""
    mean = 100 * results.groupby("model").mean(numeric_only=True)
    gain = mean["full_intervention_accuracy"] - mean["accuracy"]
    return mean.assign(gain=gain, fixed=100 * gain / (100 - mean["accuracy"]).clip(lower=1e-9))


def _reported(metric: str) -> str:
    mean = 100 * MAIN_RESULTS[MAIN_RESULTS["metric"] == metric].set_index("model")["mean"]
    return f"{mean['hybrid_lint']:.2f} against {mean['independent']:.2f}"


def _auc(row: pd.Series) -> str:
    """We do not know which kind of AUC the paper reports, so both stand beside its figure."""
    other = row.get("concept_auc_thresholded")
    return f"{row['concept_auc']:.1f}" + (f" (thresholded {other:.1f})" if other else "")


def _response(row: pd.Series) -> str:
    return f"gains {row['gain']:+.1f} points, {row['fixed']:.0f}% of its errors"


def _extra_fixed(ours: pd.Series, control: pd.Series) -> float:
    """How many more of its errors a correction fixes. Harm to the control earns a model nothing."""
    return ours["fixed"] - max(control["fixed"], 0)


@_claim(
    "C1",
    f"A Hybrid + L_int is far more accurate than an Independent CBM: {_reported('accuracy')}",
    "The gap is 10 points or more. Partly: 2 or more",
    MAIN,
    "main_results",
    models=PAIR,
    twin="hybrid_tuned",
)
def _c1(model: str, results: pd.DataFrame, scale: float) -> Judgement:
    ours, theirs = _means(results)["accuracy"][[model, "independent"]]
    gap = ours - theirs
    return Judgement(f"{ours:.1f} against {theirs:.1f}", gap >= 10 * scale, gap >= 2 * scale)


@_claim(
    "C2",
    f"It loses almost no concept ROC-AUC: {_reported('concept_auc')}",
    "It loses 1 point at most. Partly: 3 at most",
    MAIN,
    "main_results",
    models=PAIR,
    twin="hybrid_tuned",
)
def _c2(model: str, results: pd.DataFrame, scale: float) -> Judgement:
    ours, theirs = (_means(results).loc[name] for name in (model, "independent"))
    loss = theirs["concept_auc"] - ours["concept_auc"]
    return Judgement(f"{_auc(ours)} against {_auc(theirs)}", loss <= scale, loss <= 3 * scale)


@_claim(
    "C3",
    "Its intervention curve rises monotonically and has the larger area",
    "The mean curve rises at every step, and its area is the larger. Partly: one of the two, as "
    "long as a full correction helps",
    MAIN,
    "intervention_curves",
    "main_results",
    models=PAIR,
    twin="hybrid_tuned",
)
def _c3(model: str, curves: pd.DataFrame, results: pd.DataFrame, scale: float) -> Judgement:
    ours, theirs = _means(results)["intervention_auc"][[model, "independent"]]
    steps = curves.pivot_table("accuracy", "n_corrected", "model")[model].diff().dropna()
    rises, larger = (steps > 0).all(), ours > theirs
    text = (
        f"rises at {(steps > 0).sum()} of {len(steps)} steps; area {ours:.1f} against {theirs:.1f}"
    )
    return Judgement(text, rises and larger, steps.sum() > 0 and (rises or larger))


@_claim(
    "C4",
    "Its predictor's concept weights are no less readable",
    "They correlate with the classes' concepts at most 0.05 less than the Independent CBM's. "
    "Partly: at most 0.15 less",
    MAIN,
    "weight_agreement",
    models=PAIR,
    twin="hybrid_tuned",
)
def _c4(model: str, agreement: pd.DataFrame, scale: float) -> Judgement:
    ours, theirs = agreement.groupby("model")["with_data"].mean()[[model, "independent"]]
    text, loss = f"correlation {ours:.2f} against {theirs:.2f}", theirs - ours
    return Judgement(text, loss <= 0.05 * scale, loss <= 0.15 * scale)


@_claim(
    "C5",
    "A CEM and a ProbCBM with RandInt are at least as intervenable as a leak-free CBM",
    "For each model, a full correction helps, and its mean curve is nowhere more than 1 point "
    "below the Independent CBM's. Partly: for one of the two. A nearly flat curve that starts high "
    "can meet this, so read the gains too",
    ABLATIONS,
    "ablation_curves",
    models=("cem_randint", "probcbm_randint", "independent"),
)
def _c5(model: str, curves: pd.DataFrame, scale: float) -> Judgement:
    mean = 100 * curves.pivot_table("accuracy", "n_corrected", "model")

    def judged(label: str, name: str) -> tuple[bool, str]:
        lead, gain = (mean[name] - mean["independent"]).min(), mean[name].diff().sum()
        holds = gain > 0 and lead >= -scale
        words = "holds" if holds else "fails"
        return holds, f"{label} {words} (smallest lead {lead:+.1f}, gain {gain:+.1f})"

    kinds = {"CEM": "cem", "ProbCBM": "probcbm"}
    holds, texts = zip(*(judged(k, f"{v}_randint") for k, v in kinds.items()), strict=True)
    plain = [judged(k, f"{v}_plain")[1] for k, v in kinds.items() if f"{v}_plain" in mean]
    control = f"with no RandInt either: {'; '.join(plain)}" if plain else ""
    return Judgement("; ".join(texts), all(holds), any(holds), control)


@_claim(
    "C6",
    "A CEM without RandInt has a flat curve",
    "A full correction moves its accuracy by under 3 points, up or down. Partly: under 10",
    ABLATIONS,
    "ablation",
    models=("cem_plain",),
)
def _c6(model: str, results: pd.DataFrame, scale: float) -> Judgement:
    gain = _means(results)["gain"][model]
    return Judgement(f"gains {gain:+.1f} points", abs(gain) < 3 * scale, abs(gain) < 10 * scale)


@_claim(
    "C7",
    "Adding L_int makes that CEM intervenable again",
    "The share of errors that a full correction fixes is 25 points above both zero and the plain "
    "CEM's. Partly: 10 points",
    ABLATIONS,
    "ablation",
    models=("cem_lint", "cem_plain"),
)
def _c7(model: str, results: pd.DataFrame, scale: float) -> Judgement:
    ours, control = (_means(results).loc[name] for name in (model, "cem_plain"))
    extra = _extra_fixed(ours, control)
    return Judgement(_response(ours), extra >= 25 * scale, extra >= 10 * scale, _response(control))


@_claim(
    "C8",
    "RandInt implicitly lowers L_int",
    "At p = 0.25 a CEM's held-out L_int is lower than at 0 for every seed, and by a quarter on "
    "average. Partly: lower for every seed",
    ABLATIONS,
    "randint_sweep",
    models=("cem_plain",),
)
def _c8(model: str, sweep: pd.DataFrame, scale: float) -> Judgement:
    loss = sweep.pivot_table("l_int_bits", "seed", "randint")
    ours, control, lower = loss[0.25].mean(), loss[0].mean(), (loss[0.25] < loss[0]).all()
    by_much = ours <= (1 - 0.25 * scale) * control
    return Judgement(f"{ours:.2f} bits", lower and by_much, lower, f"{control:.2f} bits at p = 0")


@_claim(
    "C9",
    "With L_int and no concept loss, a network is intervenable and its slots align: "
    f"ROC-AUC {100 * SLOT_AUC:.2f}",
    "The slots' AUC is 20 points above both chance and that with λ_int = 0, and the share of errors "
    "fixed is 25 points above both zero and that with λ_int = 0. Partly: one of the two, as long as "
    "a full correction helps",
    SIMPLICITY,
    "slot_alignment",
    models=("dnn_lint", "dnn_control"),
)
def _c9(model: str, results: pd.DataFrame, scale: float) -> Judgement:
    ours, control = (_means(results).loc[name] for name in (model, "dnn_control"))
    aligned = ours["concept_auc"] - max(control["concept_auc"], 50) >= 20 * scale
    listens = _extra_fixed(ours, control) >= 25 * scale
    text, other = (f"AUC {_auc(row)}; {_response(row)}" for row in (ours, control))
    return Judgement(text, aligned and listens, ours["gain"] > 0 and (aligned or listens), other)


def _condition(table: pd.DataFrame, model: str, scale: float) -> tuple[str, float, str]:
    """A model's two sides in words, the share of its tests that pass, and why none can, if so."""
    rows = table[table["model"] == model]
    mean = rows.mean(numeric_only=True)
    right = f"{mean['right']:.2f}"
    if "right_exact" in rows:
        known = pd.notna(mean["right_exact"])
        right = f"{mean['right_exact']:.2f}" if known else f"{right} to {mean['right_high']:.2f}"
    text = f"{mean['left']:.2f} of {right} bits"
    tests = rows[(rows["verdict"] != "untestable") & (rows["right"] >= TOO_SMALL)]
    if len(tests) < len(rows) / 2:
        return text, 0, rows.drop(tests.index)["reason"].mode()[0]
    passed = (tests["gap"] <= TOLERANCE * scale).sum()
    return f"{text} ({passed} of {len(tests)} pass)", passed / len(tests), ""


@_claim(
    "C10",
    "Minimising L_int yields sufficiency",
    "A Hybrid + L_int with 8 residual units and a hidden layer in f passes sufficiency for most "
    "seeds. Untestable unless the whole input passes, and noise and that network untrained fail",
    BENIGN,
    "sufficiency",
    models=("narrow_lint", "narrow_untrained"),
    twin="narrow_control",
)
def _c10(model: str, table: pd.DataFrame, scale: float) -> Judgement:
    text, passed, untestable = _condition(table, model, scale)
    untrained = table[table["model"] == "narrow_untrained"]
    if not untestable and (untrained["verdict"] == "fail").mean() <= 0.5:
        untestable = "even the untrained network does not fail this test"
    text += f", and untrained {untrained['left'].mean():.2f}"
    return Judgement(text, passed > 0.5, untestable=untestable)


@_claim(
    "C11",
    "A jointly trained Hybrid can keep the information and still ignore interventions",
    "A full correction moves the plain Hybrid by under 3 points, up or down, and it passes "
    "sufficiency for most seeds. Partly: it moves as little, and holds half of what the best probe "
    "finds in X. Untestable if it moves as little and sufficiency cannot be tested",
    BENIGN,
    "keeps_but_ignores",
    "sufficiency",
    models=("hybrid_plain",),
)
def _c11(model: str, results: pd.DataFrame, table: pd.DataFrame, scale: float) -> Judgement:
    text, passed, untestable = _condition(table, model, scale)
    gain = _means(results)["gain"][model]
    left, right = table.groupby("model")[["left", "right"]].mean().loc[model]
    text += f"; gains {gain:+.1f} points"
    if abs(gain) >= 3 * scale:
        return Judgement(text, holds=False)
    return Judgement(text, passed > 0.5, left >= right * scale / 2, untestable=untestable)


@_claim(
    "C12",
    "In the author's Hybrid, L_int alone turns intervenability on",
    "With L_int a full correction ends higher than without, and the share of errors that it fixes "
    "is 25 points above both zero and that without. Partly: 10 points",
    MAIN,
    "main_results",
    models=("author_hybrid_lint", "author_hybrid"),
)
def _c12(model: str, results: pd.DataFrame, scale: float) -> Judgement:
    ours, control = (_means(results).loc[name] for name in (model, "author_hybrid"))
    higher = ours["full_intervention_accuracy"] > control["full_intervention_accuracy"]
    extra = _extra_fixed(ours, control) if higher else 0
    return Judgement(_response(ours), extra >= 25 * scale, extra >= 10 * scale, _response(control))


@_claim(
    "L",
    "Localization, as Definition 5.1 states it, comes about without being optimised (a hypothesis)",
    "The Hybrid + L_int passes for every group and seed. Partly: for half of them. Untestable "
    "unless the ideal encoder, or else a model with no residual, passes and a full copy fails",
    BENIGN,
    "localization",
    models=("hybrid_lint",),
    twin="hybrid_tuned",
)
def _localized(model: str, table: pd.DataFrame, scale: float) -> Judgement:
    text, passed, untestable = _condition(table, model, scale)
    return Judgement(text, passed == 1, passed >= 0.5, untestable=untestable)


@_claim(
    "S",
    "The same hypothesis by share, a measure of ours: the residual holds no copy of the concepts",
    "Over all groups, the Hybrid + L_int has a share of 0.8 or more. Partly: 0.5 or more. "
    "Untestable unless a full copy has 0.2 or less, and the model that must pass 0.8 or more",
    BENIGN,
    "share",
    models=("hybrid_lint", "no_copy", "full_copy"),
    twin="hybrid_tuned",
)
def _no_copy(model: str, table: pd.DataFrame, scale: float) -> Judgement:
    share, lost = table.groupby("model")["share"].mean(), TOLERANCE * scale
    text = f"share {share[model]:.2f} (a full copy has {share['full_copy']:.2f}, "
    text += f"and no copy {share['no_copy']:.2f})"
    separate = share["full_copy"] <= lost and share["no_copy"] >= 1 - lost
    untestable = "" if separate and pd.notna(share[model]) else "the controls do not separate"
    return Judgement(text, share[model] >= 1 - lost, share[model] >= 0.5 * scale, "", untestable)
