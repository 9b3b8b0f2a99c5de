"""What an audit finds, by a rule of our own that docs/audit.md gives, and how it says so.

A sentence claims only what the whole of an interval supports.
"""

import json
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from cmlib.errors import listed
from cmlib.measures.benignity import share
from cmlib.measures.estimates import TOO_SMALL, UNKNOWN, Estimate, label_bits
from cmlib.measures.held_out import MIN_SAMPLES
from cmlib.measures.response import MIN_CORRECTABLE, REPAIRED, Response, intervenable
from cmlib.measures.scorecard import Scorecard
from cmlib.measures.verdicts import ENOUGH, NOTHING_TO_COMPARE, decided, overall
from cmlib.training.checks import LOGITS, reads_logits

POINT = 0.01  # a clear loss of this much accuracy is harm, and a clear lead over the truth a leak
OF_THE_LABEL = 0.05  # a leak counts from this fraction of H(Y), or from TOO_SMALL bits if less
LABELLED = 0.25  # with a smaller fraction of the concept labels, finding no leak says little
RELATIVE = (
    " The paper's exact test cannot be decided on this data, so this is relative to our probes: "
    "small classifiers, which can miss information."
)
REMOVE_THE_COPY = (
    "To remove a copy, try one narrow residual with lambda_decorrelate, as the preset "
    "hybrid_decorrelated has, and check what accuracy that costs."
)
MEANINGS = {
    "leak-free": "No leakage was found.",
    "benign": "It follows corrections, and its leakage passes both of the paper's conditions.",
    "intervenable": "It leaks and follows corrections, but its leakage is not shown to be benign.",
    "unresponsive": "Corrections do little for it.",
    "inconclusive": "These samples do not decide it.",
}

Tables = dict[str, pd.DataFrame]  # by the name of their measure


@dataclass(frozen=True)
class Finding:
    result: str  # pass, fail or undetermined
    reason: str


class Report:
    """The judgement on an audit's measurements. docs/audit.md describes its members."""

    def __init__(self, card: Scorecard, tables: Tables, notes: list[str]) -> None:
        self.tables = tables
        response = card.response
        self.metrics = response.metrics()
        self.metrics |= {"concept_auc": response.concept_auc(), "kept": UNKNOWN, "share": UNKNOWN}
        groups = tables["response"]
        self.unused: list[str] = groups.query("not read")["group"].tolist()

        why = (
            "It could not be measured." if response.exposes_residual else "It exposes no residual."
        )
        found = dict.fromkeys(["sufficiency", "localization"], Finding("undetermined", why))
        if "localization" in tables:
            self.metrics["kept"] = Estimate.of(tables["sufficiency"].iloc[0], "kept")
            self.metrics["share"] = share(tables["localization"])
            found["sufficiency"] = on_sufficiency(tables["sufficiency"])
            found["localization"] = on_localization(tables["localization"], len(groups))
        found["response"], found["harm"] = on_corrections(response, groups["read"].any())

        self.copy = "localization" in tables and len(repeated_groups(tables["localization"])) > 0
        self.advice = [REMOVE_THE_COPY] if self.copy else []
        self.trivial, backwards = response.against_chance()
        if backwards:
            found["response"] = found["harm"] = Finding("undetermined", "It is below chance.")
            self.advice = [
                f"Are its logits for {listed(response.data.class_names)}, in that order?"
            ]
        elif not groups["read"].any() and reads_logits(response.model, response.b[:256]):
            self.advice = [f"The predictor reads the logits. {LOGITS}"]
        elif found["response"].result == "fail":
            preset = "hybrid_lint" if response.has_side_channel else "independent"
            self.advice.insert(0, f"Train f on true concepts, as the preset {preset} does.")

        self.leaks, self.leak_reason = on_leakage(card, tables, found["harm"])
        each = [f"{name.capitalize()}: {f.result}. {f.reason}" for name, f in found.items()]
        self.findings, self.reasons = found, [self.leak_reason, *each, *notes]

    @property
    def verdict(self) -> str:
        """The first that fits."""
        passed = {name for name, finding in self.findings.items() if finding.result == "pass"}
        if self.leaks is False:
            return "leak-free"
        if self.findings["response"].result == "fail":
            return "unresponsive"
        if self.leaks and "response" in passed:
            return "benign" if {"sufficiency", "localization"} <= passed else "intervenable"
        return "inconclusive"

    @property
    def summary(self) -> str:
        """The verdict in words, with whatever a reader must not miss."""
        sentences, groups = [MEANINGS[self.verdict]], len(self.tables["response"])
        if self.findings["harm"].result == "fail":
            sentences = [self.findings["harm"].reason]
        elif "balanced_gain" in self.metrics and (cost := -100 * self.metrics["gain"].high) > 1:
            sentences.append(f"Correcting costs at least {cost:.1f} points of plain accuracy.")
        elif self.verdict == "leak-free" and self.findings["response"].result == "fail":
            sentences.append(MEANINGS["unresponsive"])
        if self.copy:
            sentences.append("Its side channel repeats some of the concepts' information.")
        if 0 < len(self.unused) < groups:
            count = f"{len(self.unused)} of the {groups} groups"
            sentences.append(f"The predictor never reads {count}: {listed(self.unused)}.")
        if self.trivial:
            sentences.append("It is not clearly better than always naming the commonest class.")
        return " ".join(sentences)

    def to_dict(self) -> dict[str, Any]:
        """Plain values only, with None for a gap."""
        plain = "verdict", "summary", "leaks", "copy", "unused", "reasons", "advice"
        fields = {"format_version": 1} | {name: getattr(self, name) for name in plain}
        fields["findings"] = {name: asdict(finding) for name, finding in self.findings.items()}
        fields["metrics"] = {name: asdict(metric) for name, metric in self.metrics.items()}
        fields["tables"] = {name: table.to_dict("records") for name, table in self.tables.items()}
        return json.loads(json.dumps(fields), parse_constant=lambda nan_or_infinity: None)

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=1)

    def __repr__(self) -> str:
        numbers = [f"{name}: {m:z.3f}" for name, m in self.metrics.items() if pd.notna(m.value)]
        sections = [
            [f"{self.verdict}: {self.summary}", *self.reasons],
            ["On the test split", *numbers],
        ]
        if self.advice:
            sections.append(["What to try next", *self.advice])
        return "\n".join(map("\n  ".join, sections))


def on_sufficiency(table: pd.DataFrame) -> Finding:
    row = decided(table).iloc[0]
    if row["reason"] == NOTHING_TO_COMPARE:
        return Finding("undetermined", "The input adds too little to the concepts to measure this.")
    kept = Estimate.of(row, "kept")
    text = f"Of what the input adds to the concepts, the side channel keeps {kept:z.0%}."
    if row["test"] == "literal":
        left = Estimate.of(row, "left")
        most = row["right_high"] if pd.isna(row["right_exact"]) else row["right_exact"]
        text = f"The input adds up to {most:.2f} bits. The side channel adds {left:z.2f}."
    return _by_the_test(row, f"{text} A pass needs {ENOUGH:.0%}.")


def on_localization(table: pd.DataFrame, n_groups: int) -> Finding:
    """`table` may cover fewer than all `n_groups`. Then it can fail, but cannot pass."""
    deciding = overall(table)
    result = deciding["verdict"]
    count = (decided(table)["verdict"] == result).sum()
    do = {"pass": "add", "fail": "do not add"}.get(result, "may or may not add")
    text = f"In {count} of {n_groups} groups, the scores {do} what they should."
    if len(copied := repeated_groups(table)):
        left = share(copied)
        text = (
            f"Over {len(copied)} of {n_groups} groups, the side channel repeats at least "
            f"{min(1 - left.high, 1):.0%} of what the scores say about the label, as a copy of the "
            f"concepts would. Their share is {left:z.0%}."
        )
        if result != "fail":
            return Finding("fail", text)
    if result == "pass" and len(table) < n_groups:
        return Finding("undetermined", f"{text} The others were not tested.")
    return _by_the_test(deciding, text)


def repeated_groups(table: pd.DataFrame) -> pd.DataFrame:
    """All the groups if their share is clearly under 0.8, or else those that fail if theirs is."""
    for rows in (table, table[decided(table)["verdict"] == "fail"]):
        if rows["alone"].sum() >= TOO_SMALL and share(rows).high < ENOUGH:
            return rows
    return table[:0]


def _by_the_test(row: pd.Series, text: str) -> Finding:
    if row["verdict"] not in ("pass", "fail"):
        return Finding("undetermined", f"{text} It cannot be judged, because {row['reason']}.")
    return Finding(row["verdict"], text + (RELATIVE if row["test"] == "relative" else ""))


def on_corrections(response: Response, reads_any: bool) -> tuple[Finding, Finding]:
    """The findings `response` and `harm`: does a correction repair enough, and does it hurt?"""
    gain = response.mean(response.gain)
    measure = "balanced accuracy" if response.balanced else "accuracy"
    change = f"A full correction changes its {measure} by {gain:+.1%}."
    harm = Finding("undetermined", "A full correction may cost it a point or more.")
    if (count := int(response.weights.count_nonzero())) < MIN_CORRECTABLE:
        harm = Finding("undetermined", f"Only {count} test samples have a concept label.")
    elif gain.high < 0 and gain.value <= -POINT:
        harm = Finding("fail", f"Corrections hurt. {change}")
    elif gain.low > -POINT:
        harm = Finding("pass", f"Correcting lowers its {measure} by under a point, if at all.")

    if not reads_any and not gain.low > 0:
        return Finding("fail", "The predictor reads none of the concepts."), harm
    if harm.result == "fail":
        return Finding("fail", change), harm
    if (count := int(response.correctable().sum())) < MIN_CORRECTABLE:
        return Finding("undetermined", f"Only {count} test errors have a misread concept."), harm
    part = response.repaired()
    result = {True: "pass", False: "fail", None: "undetermined"}[intervenable(part.low, part.high)]
    # True concepts can also mend an error that had no misread one, so the part can pass 1.
    shown = Estimate(*np.clip([part.value, part.low, part.high], 0, 1))
    reason = (
        f"{change} That makes up for {shown:.0%} of the {count} errors that came from a misread "
        f"concept, and a pass needs clearly more than {REPAIRED:.0%}."
    )
    return Finding(result, reason), harm


def on_leakage(card: Scorecard, tables: Tables, harm: Finding) -> tuple[bool | None, str]:
    """Whether the model leaks, or None if we cannot tell, and the reason."""
    if card.response.has_side_channel:
        return True, "It leaks: with every concept fixed, it still depends on the input."
    if "joint_leakage" not in tables or tables["task_leakage"]["leakage"].isna().all():
        return None, "It has no side channel, but leakage in its scores could not be measured."
    enough = min(TOO_SMALL, OF_THE_LABEL * label_bits(card.held_out.y))
    joint = tables["joint_leakage"]
    for table, about, limit in (
        (tables["task_leakage"], "the label", enough),
        (tables["concept_leakage"].query("concept != about"), "another concept", TOO_SMALL),
        (joint.assign(concept="all concepts together"), "the label", enough),
    ):
        if (bits := table["leakage_low"].max()) > limit:
            name = table["concept"][table["leakage_low"].idxmax()]
            return True, f"The score for {name} leaks at least {bits:.2f} bits about {about}."
    if (lead := joint["lead_low"][0]) > POINT:
        return True, f"It is at least {100 * lead:.1f} points more accurate than the true concepts."
    c = card.held_out.c
    known = ~c[~c.isnan().all(1)].isnan()
    if len(known) < MIN_SAMPLES or known.float().mean() < LABELLED:
        return None, "It has no side channel, but too few concept labels exist to rule out a leak."
    if harm.result == "fail":
        return None, "No probe found a leak, yet its scores serve it better than the truth."
    return False, f"It has no side channel, and we found no leak of over {enough:.2g} bits."
