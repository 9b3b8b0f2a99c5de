"""The paper's claims and its hypothesis. Each is a query on the evidence, and a rule.

A query selects fits by their settings. A fit has a `role` only if it was trained exactly as the
course's recipe of that name says, so no change to a model can hide behind its name.

The thresholds are ours. A rule is given a `Model` for each of its queries, and a `scale` for its
thresholds. That is 1, except when the ledger asks whether a small change would flip the verdict.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from cmlib.course.evidence import Evidence, long_table
from cmlib.measures.estimates import TOLERANCE
from cmlib.measures.response import intervenable
from cmlib.measures.verdicts import ENOUGH, NOTHING_TO_COMPARE, decided

TRAINED = "reading == 'trained'"
BASELINE = "baseline"  # a fair Independent CBM: see evidence.of_recipe
INDEPENDENT = f"role == 'independent' and {TRAINED}"
HYBRID = f"role == 'hybrid_tuned' and lambda_int == 0 and {TRAINED}"
HYBRID_LINT = f"role == 'hybrid_lint' and lambda_int == 5 and {TRAINED}"
CEM = f"role == 'cem_plain' and lambda_int == 0 and randint == 0 and {TRAINED}"
CEM_RANDINT = f"role == 'cem_randint' and lambda_int == 0 and randint == 0.25 and {TRAINED}"
CEM_LINT = f"role == 'cem_lint' and lambda_int == 5 and randint == 0 and {TRAINED}"
TESTED = "localization.notna()"
ERASED = f"role == 'hybrid_lint' and lambda_int == 5 and reading == 'erased' and {TESTED}"
HEAVY = f"role == 'hybrid_heavy' and lambda_int == 100 and {TRAINED} and {TESTED}"
UNDECIDED = "we cannot tell whether a model is intervenable"


class Model:
    """The fits that a query selected, one for each seed."""

    def __init__(self, rows: pd.DataFrame, evidence: Evidence) -> None:
        self.rows, self.evidence = rows, evidence
        self.mean = rows.select_dtypes("number").mean()
        self.percent = 100 * self.mean
        self.table = partial(long_table, evidence, rows=rows)

    def responses(self, scale: float) -> pd.Series:
        """Whether each seed is intervenable: True, False, or None if that is undetermined."""
        intervals = self.rows[["repaired_low", "repaired_high"]].to_numpy()
        return pd.Series(
            [intervenable(low, high, scale) for low, high in intervals], self.rows.index
        )

    def intervenable(self, scale: float) -> bool | None:
        """What holds for most seeds."""
        responses = self.responses(scale)
        return next((answer for answer in (True, False) if most(responses == answer)), None)

    def gain(self) -> str:
        repaired = self.percent.clip(0, 100)["repaired"]
        part = "" if pd.isna(repaired) else f", {repaired:z.0f}% of its correctable errors"
        return f"gains {self.percent['gain']:+z.1f} points{part}"

    def auc(self) -> str:
        """We do not know which kind of AUC the paper reports, so we give both."""
        return "ROC-AUC {concept_auc:.1f} (thresholded {concept_auc_thresholded:.1f})".format_map(
            self.percent
        )

    def kept(self) -> str:
        passes = (self.rows["sufficiency"] == "pass").sum()
        return (
            f"it keeps {self.percent['kept']:z.0f}% of what our probes find in the input, and "
            f"passes sufficiency for {passes} of {len(self.rows)} seeds"
        )


def most(seeds: pd.Series) -> bool:
    return bool(seeds.mean() > 0.5)


class Judgement(NamedTuple):
    text: str  # what we measured
    holds: bool | None
    in_part: bool | None = False
    untestable: str = ""  # why this evidence cannot decide it, if it cannot
    control: str = ""  # the same measurement without L_int, if the rule has taken it


class Claim(NamedTuple):
    judge: Callable[..., Judgement]
    name: str  # a few words
    paper: str
    rule: str
    figure: str  # a key of figures.CHARTS
    models: list[str]  # queries. The claim is about the first.
    without_l_int: str = ""  # the rule is also tried with this in the first one's place,
    also: Mapping[str, str] = {}  # and with these, each of which has a column of claims.csv
    test: str = ""  # the column that says whether the literal or the relative test decided
    holds: str = "reproduced"


CLAIMS: dict[str, Claim] = {}


def _claim(key: str, **fields: Any) -> Callable[[Any], None]:
    """Add a Claim with these fields, which the function below it judges."""
    return lambda judge: CLAIMS.update({key: Claim(judge, **fields)})


@_claim(
    "C1",
    name="Leakage adds accuracy",
    paper="A Hybrid + L_int is far more accurate than an Independent CBM: 73.31 against 47.61",
    rule="The gap is 10 points or more. Partly: 2 or more",
    figure="main_results",
    models=[HYBRID_LINT, BASELINE],
    without_l_int=HYBRID,
)
def _c1(hybrid: Model, cbm: Model, scale: float) -> Judgement:
    ours, theirs = hybrid.percent["accuracy"], cbm.percent["accuracy"]
    text = f"accuracy {ours:.1f}% against the Independent CBM's {theirs:.1f}%"
    return Judgement(text, ours - theirs >= 10 * scale, ours - theirs >= 2 * scale)


@_claim(
    "C2",
    name="Concepts are detected as well",
    paper="It loses almost no concept ROC-AUC: 93.65 against 93.90",
    rule="It loses 1 point at most to the Independent CBM of the same recipe. Partly: 3 at most",
    figure="main_results",
    models=[HYBRID_LINT, INDEPENDENT],
    without_l_int=HYBRID,
)
def _c2(hybrid: Model, cbm: Model, scale: float) -> Judgement:
    loss = cbm.percent["concept_auc"] - hybrid.percent["concept_auc"]
    text = f"{hybrid.auc()} against the Independent CBM's {cbm.auc()}"
    return Judgement(text, loss <= scale, loss <= 3 * scale)


@_claim(
    "C3",
    name="Interventions help it",
    paper="Its intervention curve rises monotonically and has the larger area",
    rule="It is intervenable, its mean curve rises at every step, and its area is the larger. "
    "Partly: it is intervenable, with one of the other two",
    figure="intervention_curves",
    models=[HYBRID_LINT, BASELINE],
    without_l_int=HYBRID,
)
def _c3(hybrid: Model, cbm: Model, scale: float) -> Judgement:
    steps = hybrid.table("curves").groupby("n_corrected")["accuracy"].mean().diff().dropna()
    responds = hybrid.intervenable(scale)
    rises = (steps > 0).all()
    larger = hybrid.mean["intervention_auc"] > cbm.mean["intervention_auc"]
    template = (
        "an area of {intervention_auc:.1f}, {full_intervention_accuracy:.1f}% when fully corrected, "
        "and a held-out L_int of {bits:.2f} bits"
    )
    ours, theirs = (template.format(**m.percent, bits=m.mean["l_int_bits"]) for m in (hybrid, cbm))
    text = (
        f"{hybrid.gain()}, and rises at {(steps > 0).sum()} of {len(steps)} steps. It has {ours}. "
        f"The Independent CBM has {theirs}"
    )
    untestable = UNDECIDED if responds is None else ""
    return Judgement(
        text, responds and rises and larger, responds and (rises or larger), untestable
    )


@_claim(
    "C4",
    name="Its weights are as readable",
    paper="Its predictor's concept weights are no less readable",
    rule="They correlate with the classes' concepts at most 0.05 less than the Independent CBM's. "
    "Partly: at most 0.15 less",
    figure="weight_agreement",
    models=[f"{HYBRID_LINT} and with_data.notna()", "baseline and with_data.notna()"],
    without_l_int=f"{HYBRID} and with_data.notna()",
)
def _c4(hybrid: Model, cbm: Model, scale: float) -> Judgement:
    ours, theirs = hybrid.mean["with_data"], cbm.mean["with_data"]
    text = (
        f"correlation {ours:.2f} against the Independent CBM's {theirs:.2f}, while the concepts "
        f"carry {hybrid.mean['concept_share']:.0%} of its class scores"
    )
    return Judgement(text, theirs - ours <= 0.05 * scale, theirs - ours <= 0.15 * scale)


@_claim(
    "C5",
    name="RandInt models are about as intervenable",
    paper="A CEM and a ProbCBM with RandInt are at least as intervenable as a CBM with no side channel",
    rule="Each is intervenable, and repairs at least 80% as large a part of its correctable errors "
    "as the Independent CBM does. Partly: one of the two. Untestable unless that CBM is intervenable",
    figure="randint_curves",
    models=[CEM_RANDINT, f"role == 'probcbm_randint' and {TRAINED}", BASELINE, CEM],
)
def _c5(cem: Model, probcbm: Model, cbm: Model, plain: Model, scale: float) -> Judgement:
    enough = (1 - TOLERANCE * scale) * cbm.mean["repaired"]
    holds = [m.mean["repaired"] >= enough and m.intervenable(scale) for m in (cem, probcbm)]
    text = f"the CEM {cem.gain()}; the ProbCBM {probcbm.gain()}; the CBM {cbm.gain()}"
    untestable = UNDECIDED if None in (cem.intervenable(scale), probcbm.intervenable(scale)) else ""
    if not cbm.intervenable(scale):
        untestable = "the CBM is not shown to be intervenable itself"
    return Judgement(text, all(holds), any(holds), untestable, f"a plain CEM {plain.gain()}")


@_claim(
    "C6",
    name="A plain CEM has a flat curve",
    paper="A CEM without RandInt has a flat curve",
    rule="A full correction moves its accuracy by under 3 points, up or down. Partly: under 10",
    figure="ablation_curves",
    models=[CEM],
)
def _c6(cem: Model, scale: float) -> Judgement:
    gain = cem.percent["gain"]
    return Judgement(f"gains {gain:+.1f} points", abs(gain) < 3 * scale, abs(gain) < 10 * scale)


@_claim(
    "C7",
    name="L_int repairs that CEM",
    paper="Adding L_int makes that CEM intervenable again",
    rule="With L_int it is intervenable. Untestable if the plain CEM is not shown to need that",
    figure="ablation_curves",
    models=[CEM_LINT, CEM],
)
def _c7(cem: Model, plain: Model, scale: float) -> Judgement:
    with_it, without = cem.intervenable(scale), plain.intervenable(scale)
    untestable = UNDECIDED if None in (with_it, without) else ""
    if without:
        untestable = "the plain CEM is intervenable already"
    return Judgement(cem.gain(), with_it, untestable=untestable, control=plain.gain())


@_claim(
    "C8",
    name="RandInt lowers L_int",
    paper="RandInt implicitly lowers L_int",
    rule="At p = 0.25 a CEM's held-out L_int is lower than at 0 for every seed, and by a quarter on "
    "average. Partly: lower for every seed",
    figure="randint_sweep",
    models=[CEM_RANDINT, CEM],
)
def _c8(cem: Model, plain: Model, scale: float) -> Judgement:
    pairs = cem.rows.merge(plain.rows, on="seed", suffixes=("", "_plain"))
    lower = (pairs["l_int_bits"] < pairs["l_int_bits_plain"]).all()
    ours, control = cem.mean["l_int_bits"], plain.mean["l_int_bits"]
    by_much = ours <= (1 - 0.25 * scale) * control
    text = f"held-out L_int is {ours:.2f} bits"
    return Judgement(text, lower and by_much, lower, control=f"{control:.2f} bits at p = 0")


@_claim(
    "C9",
    name="L_int aligns unsupervised slots",
    paper="With L_int and no concept loss, a network is intervenable and its slots align: ROC-AUC 80.79",
    rule="The slots' AUC is 20 points above both chance and that with λ_int = 0, and the network is "
    "intervenable where that with λ_int = 0 is not. Partly: one of the two, if a full correction helps",
    figure="slot_alignment",
    models=[
        f"role == 'dnn_lint' and lambda_concept == 0 and lambda_int == 5 and {TRAINED}",
        f"role == 'dnn_control' and lambda_concept == 0 and lambda_int == 0 and {TRAINED}",
    ],
)
def _c9(network: Model, control: Model, scale: float) -> Judgement:
    aligned = network.percent["concept_auc"] - max(control.percent["concept_auc"], 50) >= 20 * scale
    responds = network.intervenable(scale) and control.intervenable(scale) is False
    in_part = network.mean["gain"] > 0 and (aligned or responds)
    text = f"{network.auc()}; {network.gain()}"
    return Judgement(text, aligned and responds, in_part, "", f"{control.auc()}; {control.gain()}")


@_claim(
    "C10",
    name="L_int gives sufficiency",
    paper="Minimising L_int yields sufficiency",
    rule="A Hybrid + L_int with 8 residual units and a hidden layer in f passes sufficiency for most "
    "seeds. Partly: on average it keeps 80% of what our probes find in the input. Untestable unless "
    "that network, untrained, clearly keeps less",
    figure="sufficiency",
    models=[
        f"role == 'narrow_lint' and lambda_int == 5 and sufficiency.notna() and {TRAINED}",
        "role == 'narrow_lint' and sufficiency.notna() and reading == 'untrained'",
    ],
    without_l_int=f"role == 'narrow_control' and sufficiency.notna() and {TRAINED}",
    test="sufficiency_test",
)
def _c10(hybrid: Model, untrained: Model, scale: float) -> Judgement:
    untestable = _why_untestable(decided(hybrid.table("sufficiency")))
    if not most(untrained.rows["kept_high"] < ENOUGH):
        untestable = untestable or "even the untrained network does not fail this test"
    text = f"{hybrid.kept()}; untrained, it keeps {untrained.percent['kept']:z.0f}%"
    in_part = hybrid.mean["kept"] >= 1 - TOLERANCE * scale
    return Judgement(text, most(hybrid.rows["sufficiency"] == "pass"), in_part, untestable)


def _testable(tests: pd.DataFrame) -> pd.DataFrame:
    return tests[(tests["verdict"] != "untestable") & (tests["reason"] != NOTHING_TO_COMPARE)]


def _why_untestable(tests: pd.DataFrame) -> str:
    return tests["reason"].mode()[0] if _testable(tests).empty else ""


@_claim(
    "C11",
    name="Benign leakage is not enough",
    paper="A jointly trained Hybrid may have benign leakage and still ignore interventions",
    rule="We test sufficiency alone, so the most is partly: the plain Hybrid passes sufficiency for "
    "most seeds, and is not intervenable. Otherwise untestable, since no one model can refute a “may”",
    figure="keeps_but_ignores",
    models=[
        "role in ('hybrid_plain', 'hybrid_tuned') and lambda_concept == 1 and lambda_int == 0 and "
        f"sufficiency.notna() and {TRAINED}"
    ],
    test="sufficiency_test",
)
def _c11(hybrid: Model, scale: float) -> Judgement:
    is_example = most(hybrid.rows["sufficiency"] == "pass") and hybrid.intervenable(scale) is False
    untestable = "" if is_example else "this model is not shown to be such a case"
    return Judgement(f"{hybrid.kept()}; {hybrid.gain()}", False, is_example, untestable)


@_claim(
    "N",
    name="Benign leakage is necessary",
    paper="Benign leakage is necessary for a model that is both accurate and intervenable",
    rule="The Hybrid + L_int is accurate if it leads the Independent CBM by 10 points, as in C1. It "
    "refutes the claim if, for most seeds, it is accurate and intervenable and fails a condition. "
    "Reproduced: it passes both conditions. Partly: neither is shown. Untestable unless it is "
    "accurate and intervenable. We do not have the paper's exact wording",
    figure="necessity",
    models=[f"{HYBRID_LINT} and {TESTED}", BASELINE],
    also={"erased": ERASED},
    test="localization_test",
)
def _n(hybrid: Model, cbm: Model, scale: float) -> Judgement:
    lead = 100 * hybrid.rows["accuracy"] - cbm.percent["accuracy"]
    covered = (lead >= 10 * scale) & hybrid.responses(scale).eq(True)
    conditions = hybrid.rows[["sufficiency", "localization"]]
    against = covered & conditions.eq("fail").any(axis=1)
    benign = covered & conditions.eq("pass").all(axis=1)
    sufficiency, localization = conditions.mode().iloc[0]
    text = (
        f"it leads by {lead.mean():z.1f} points and {hybrid.gain()}; sufficiency: {sufficiency}, "
        f"localization: {localization}, so {against.sum()} of {len(against)} seeds are counter-examples"
    )
    untestable = (
        "" if most(covered) else "it is not shown to be both accurate and intervenable here"
    )
    return Judgement(text, most(benign), not most(against), untestable)


@_claim(
    "L",
    name="Localization comes for free (a hypothesis)",
    paper="With L_int weighted heavily, localization comes about without being optimised",
    rule="The Hybrid + L_int passes for every seed and every group that has 0.1 bits to test. Partly: "
    "for half of them. Untestable if no group's test gets both of its controls right. The verdict is for "
    "the paper's λ_int = 5. Where we also tried 100, a line under it gives the verdict on that",
    figure="localization",
    models=[f"{HYBRID_LINT} and {TESTED}"],
    without_l_int=f"{HYBRID} and {TESTED}",
    also={"erased": ERASED, "heavy": HEAVY},
    test="localization_test",
    holds="supported",
)
def _l(hybrid: Model, scale: float) -> Judgement:
    tests = decided(hybrid.table("localization"))
    passed = (_testable(tests)["verdict"] == "pass").mean()
    counts = ", ".join(f"{word}: {n}" for word, n in tests["verdict"].value_counts().items())
    text = (
        f"the slots keep a share of {hybrid.percent['share']:z.0f}%, in {len(tests)} tests of a "
        f"group and a seed ({counts})"
    )
    return Judgement(text, passed == 1, passed >= 0.5 * scale, _why_untestable(tests))
