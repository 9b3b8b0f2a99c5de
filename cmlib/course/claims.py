"""A verdict on each of the paper's claims, computed from the result tables by a stated rule.

The thresholds are ours. On data other than the paper's, a verdict is about direction, not size.
"""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from cmlib.course.paper import MAIN_RESULTS, SLOT_AUC

Finding = tuple[str, bool, bool]  # what we measured, whether the claim holds, or holds in part


@dataclass(frozen=True)
class Claim:
    paper: str
    rule: str
    tables: tuple[str, ...]
    models: tuple[str, ...]  # what it is about
    judge: Callable[..., Finding]


CLAIMS: dict[str, Claim] = {}
PAIR = "hybrid_lint", "independent"


def _claim(
    name: str, paper: str, rule: str, *tables: str, models: tuple[str, ...]
) -> Callable[[Callable[..., Finding]], None]:
    return lambda judge: CLAIMS.update({name: Claim(paper, rule, tables, models, judge)})


def _means(results: pd.DataFrame) -> pd.DataFrame:
    """Percentages by model, with the `gain` from a full correction and the errors it has `fixed`."""
    mean = 100 * results.groupby("model").mean(numeric_only=True)
    gain = mean["full_intervention_accuracy"] - mean["accuracy"]
    return mean.assign(gain=gain, fixed=100 * gain / (100 - mean["accuracy"]).clip(lower=1e-9))


def _reported(metric: str) -> str:
    mean = 100 * MAIN_RESULTS[MAIN_RESULTS["metric"] == metric].set_index("model")["mean"]
    return f"{mean['hybrid_lint']:.2f} against {mean['independent']:.2f}"


def _thresholded(results: pd.DataFrame, *models: str) -> str:
    """We do not know which kind of AUC the paper reports, so both stand beside its figure."""
    if "concept_auc_thresholded" not in results:
        return ""
    each = _means(results)["concept_auc_thresholded"][list(models)]
    return f" (thresholded: {' against '.join(f'{auc:.1f}' for auc in each)})"


@_claim(
    "C1",
    f"A Hybrid + L_int is far more accurate than an Independent CBM: {_reported('accuracy')}",
    "The gap is 10 points or more. Partly: 2 or more",
    "main_results",
    models=PAIR,
)
def _c1(results: pd.DataFrame) -> Finding:
    ours, theirs = _means(results)["accuracy"][["hybrid_lint", "independent"]]
    return f"{ours:.1f} against {theirs:.1f}", ours - theirs >= 10, ours - theirs >= 2


@_claim(
    "C2",
    f"It loses almost no concept ROC-AUC: {_reported('concept_auc')}",
    "It loses 1 point at most. Partly: 3 at most",
    "main_results",
    models=PAIR,
)
def _c2(results: pd.DataFrame) -> Finding:
    ours, theirs = _means(results)["concept_auc"][["hybrid_lint", "independent"]]
    text = f"{ours:.1f} against {theirs:.1f}{_thresholded(results, *PAIR)}"
    return text, theirs - ours <= 1, theirs - ours <= 3


@_claim(
    "C3",
    "Its intervention curve rises monotonically and has the larger area",
    "The mean curve rises at every step, and its area is the larger. Partly: one of the two",
    "main_results",
    "intervention_curves",
    models=PAIR,
)
def _c3(results: pd.DataFrame, curves: pd.DataFrame) -> Finding:
    ours, theirs = _means(results)["intervention_auc"][["hybrid_lint", "independent"]]
    rises = (
        curves.pivot_table("accuracy", "n_corrected", "model")["hybrid_lint"].diff().dropna() > 0
    )
    text = f"rises at {rises.sum()} of {len(rises)} steps; area {ours:.1f} against {theirs:.1f}"
    return text, rises.all() and ours > theirs, rises.all() or ours > theirs


@_claim(
    "C4",
    "Its predictor's concept weights are no less readable",
    "They correlate with the classes' concepts at most 0.05 less than the Independent CBM's. "
    "Partly: at most 0.15 less",
    "weight_agreement",
    models=PAIR,
)
def _c4(agreement: pd.DataFrame) -> Finding:
    ours, theirs = agreement.groupby("model")["with_data"].mean()[["hybrid_lint", "independent"]]
    return (
        f"correlation {ours:.2f} against {theirs:.2f}",
        theirs - ours <= 0.05,
        theirs - ours <= 0.15,
    )


@_claim(
    "C5",
    "A CEM and a ProbCBM with RandInt are at least as intervenable as a leak-free CBM",
    "Each has an area at most 1 point below the Independent CBM's, and a full correction fixes a "
    "share of its errors at most 5 points below. Partly: one of the two models does",
    "ablation",
    models=("cem_randint", "probcbm_randint", "independent"),
)
def _c5(results: pd.DataFrame) -> Finding:
    mean = _means(results).loc[["cem_randint", "probcbm_randint", "independent"]]
    lead = mean.iloc[:2] - mean.iloc[2]
    passes = (lead["intervention_auc"] >= -1) & (lead["fixed"] >= -5)
    text = "area {:.1f} and {:.1f} against {:.1f}; errors fixed {:.0f}% and {:.0f}% against {:.0f}%"
    return text.format(*mean["intervention_auc"], *mean["fixed"]), passes.all(), passes.any()


@_claim(
    "C6",
    "A CEM without RandInt has a flat curve",
    "A full correction moves its accuracy by under 3 points. Partly: under 10",
    "ablation",
    models=("cem_plain",),
)
def _c6(results: pd.DataFrame) -> Finding:
    gain = _means(results)["gain"]["cem_plain"]
    return f"gains {gain:+.1f} points", abs(gain) < 3, abs(gain) < 10


@_claim(
    "C7",
    "Adding L_int makes that CEM intervenable again",
    "The share of errors that a full correction fixes grows by 25 points or more. Partly: by 10",
    "ablation",
    models=("cem_lint", "cem_plain"),
)
def _c7(results: pd.DataFrame) -> Finding:
    mean = _means(results)
    ours, control = mean["fixed"][["cem_lint", "cem_plain"]]
    text = f"gains {mean['gain']['cem_lint']:+.1f} points; errors fixed {ours:.0f}% against {control:.0f}%"
    return text, ours - control >= 25, ours - control >= 10


@_claim(
    "C8",
    "RandInt implicitly lowers L_int",
    "At p = 0.25 a CEM's held-out L_int is lower than at 0 for every seed, and by a quarter on "
    "average. Partly: lower for every seed",
    "randint_sweep",
    models=("cem_plain",),
)
def _c8(sweep: pd.DataFrame) -> Finding:
    loss = sweep.pivot_table("l_int_bits", "seed", "randint")
    ours, control, lower = loss[0.25].mean(), loss[0].mean(), (loss[0.25] < loss[0]).all()
    return f"{ours:.2f} against {control:.2f} bits", lower and ours <= 0.75 * control, lower


@_claim(
    "C9",
    "With L_int and no concept loss, a network is intervenable and its slots align: "
    f"ROC-AUC {100 * SLOT_AUC:.2f}",
    "Against λ_int = 0, the slots' AUC is 20 points higher and the share of errors fixed 25 points "
    "higher. Partly: one of the two",
    "slot_alignment",
    models=("dnn_lint", "dnn_control"),
)
def _c9(results: pd.DataFrame) -> Finding:
    mean = _means(results).loc[["dnn_lint", "dnn_control"]]
    lead = mean.iloc[0] - mean.iloc[1]
    tests = lead["concept_auc"] >= 20, lead["fixed"] >= 25
    text = "AUC {:.1f} against {:.1f}{}; gains {:+.1f} against {:+.1f} points"
    numbers = *mean["concept_auc"], _thresholded(results, *mean.index), *mean["gain"]
    return text.format(*numbers), all(tests), any(tests)


def _passes(table: pd.DataFrame, model: str) -> tuple[str, float]:
    """A model's two sides in words, and the share of its rows that pass."""
    rows = table[table["model"] == model]
    passed = (rows["verdict"] == "pass").sum()
    sides = f"{rows['left'].mean():.2f} of {rows['right'].mean():.2f} bits"
    return f"{sides} ({passed} of {len(rows)} pass)", passed / len(rows)


@_claim(
    "C10",
    "Minimising L_int yields sufficiency",
    "The Hybrid + L_int passes sufficiency for most seeds, and with λ_int = 0 it does not. "
    "Partly: both pass, so L_int is not the cause",
    "sufficiency",
    models=("hybrid_lint", "hybrid_tuned"),
)
def _c10(table: pd.DataFrame) -> Finding:
    (text, ours), (other, control) = _passes(table, "hybrid_lint"), _passes(table, "hybrid_tuned")
    return f"{text}; without L_int {other}", ours > 0.5 and control <= 0.5, ours > 0.5


@_claim(
    "C11",
    "A jointly trained Hybrid can keep the information and still ignore interventions",
    "The plain Hybrid gains under 3 points from a full correction, and passes sufficiency for most "
    "seeds. Partly: it gains under 3, and its residual holds half of I(Y;X|C)",
    "sufficiency",
    "keeps_but_ignores",
    models=("hybrid_plain",),
)
def _c11(table: pd.DataFrame, results: pd.DataFrame) -> Finding:
    (text, passed), gain = _passes(table, "hybrid_plain"), _means(results)["gain"]["hybrid_plain"]
    left, right = table.groupby("model")[["left", "right"]].mean().loc["hybrid_plain"]
    deaf = gain < 3
    return (
        f"{text}; gains {gain:+.1f} points",
        deaf and passed > 0.5,
        deaf and 0 < right <= 2 * left,
    )


@_claim(
    "C12",
    "In the author's Hybrid, L_int alone turns intervenability on",
    "With L_int a full correction helps, and ends higher than without, and the share of errors "
    "that it fixes grows by 25 points or more. Partly: by 10",
    "main_results",
    models=("author_hybrid_lint", "author_hybrid"),
)
def _c12(results: pd.DataFrame) -> Finding:
    mean = _means(results).loc[["author_hybrid_lint", "author_hybrid"]]
    lead = mean.iloc[0] - mean.iloc[1]
    helps = mean["gain"].iloc[0] > 0 and lead["full_intervention_accuracy"] > 0
    text = "gains {:+.1f} against {:+.1f} points; errors fixed {:.0f}% against {:.0f}%"
    text = text.format(*mean["gain"], *mean["fixed"])
    return text, helps and lead["fixed"] >= 25, helps and lead["fixed"] >= 10


@_claim(
    "L",
    "Localization comes about without being optimised (a hypothesis)",
    "The Hybrid + L_int passes localization for every group and seed. Partly: for half of them",
    "localization",
    models=("hybrid_lint",),
)
def _localized(table: pd.DataFrame) -> Finding:
    text, passed = _passes(table, "hybrid_lint")
    return text, passed == 1, passed >= 0.5
