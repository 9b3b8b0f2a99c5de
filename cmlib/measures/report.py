"""What an audit found, as text, as a notebook view and as JSON."""

import json
import math
from dataclasses import asdict, dataclass
from html import escape
from typing import Any

import pandas as pd

from cmlib.errors import listed
from cmlib.measures.estimates import Estimate

MEANINGS = {
    "leak-free": "No leakage was found.",
    "benign": (
        "It follows corrections, and its leakage carries what the concepts lack and no copy of them."
    ),
    "intervenable": "It leaks and follows corrections, but its leakage is not shown to be benign.",
    "unresponsive": "It ignores corrections.",
    "inconclusive": "These samples do not decide it.",
}
TRIVIAL = "It is no better than always naming the commonest class."
METRICS = {
    "accuracy": "Accuracy (%)",
    "full_intervention_accuracy": "Accuracy, all corrected (%)",
    "gain": "Gain from correcting (points)",
    "concept_auc": "Concept ROC-AUC (%)",
    "l_int_bits": "Task loss, all corrected (L_int, bits)",
    "balanced_accuracy": "Balanced accuracy (%)",
    "balanced_gain": "Balanced gain from correcting (points)",
}
STEPS = 8  # of the curve, at most, in the text


@dataclass(frozen=True)
class Finding:
    result: str  # pass, fail or undetermined
    reason: str


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    verdict: str  # a key of MEANINGS
    leaks: bool | None  # None if it could not be measured
    leak_reason: str
    findings: dict[str, Finding]  # sufficiency, localization, response and harm
    metrics: dict[str, Estimate]  # keys of METRICS; rates are fractions
    tables: dict[str, pd.DataFrame]  # the curve, and each measure that could be taken
    notes: list[str]
    trivial: bool  # whether it is no better than always naming the commonest class
    advice: list[str]
    copy: bool = False  # whether the side channel was found to hold a copy of the concepts

    @property
    def unused(self) -> list[str]:
        """The groups that f never reads."""
        groups = self.tables["response"]
        return groups["group"][~groups["read"]].tolist()

    @property
    def summary(self) -> str:
        """The verdict in words, with whatever a reader must not miss."""
        sentences, groups = [MEANINGS[self.verdict]], len(self.tables["response"])
        if self.findings["harm"].result == "fail":
            sentences = [self.findings["harm"].reason]  # it does not ignore them
        elif "balanced_gain" in self.metrics and (gain := self.metrics["gain"]).high < -0.01:
            cost = -100 * gain.value
            sentences.append(f"A full correction costs {cost:.1f} points of unbalanced accuracy.")
        elif self.verdict == "leak-free" and self.findings["response"].result == "fail":
            sentences.append("But corrections do little for it.")
        if self.copy:
            sentences.append("Its side channel holds a copy of the concepts.")
        if 0 < len(self.unused) < groups:
            sentences.append(
                f"The predictor never reads {len(self.unused)} of the {groups} groups: "
                f"{listed(self.unused)}."
            )
        if self.trivial:
            sentences.append(TRIVIAL)
        return " ".join(sentences)

    @property
    def reasons(self) -> list[str]:
        found = [f"{n.capitalize()}: {f.result}. {f.reason}" for n, f in self.findings.items()]
        trivial = [TRIVIAL] if self.trivial else []
        return [self.leak_reason, *found, *trivial, *self.notes]

    def to_dict(self) -> dict[str, Any]:
        """Plain values only, with None for a gap."""
        return _plain(
            {
                "format_version": 1,
                "verdict": self.verdict,
                "leaks": self.leaks,
                "reasons": self.reasons,
                "advice": self.advice,
                "findings": {name: asdict(finding) for name, finding in self.findings.items()},
                "metrics": {
                    name: {"value": m.value, "low": m.low, "high": m.high}
                    for name, m in self.metrics.items()
                },
                "tables": {name: table.to_dict("records") for name, table in self.tables.items()},
                "summary": self.summary,
                "unused": self.unused,
            }
        )

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=1, allow_nan=False)

    def _numbers(self) -> dict[str, str]:
        def text(value: float, low: float, high: float, bits: bool = True) -> str:
            shown = [f"{v:.2f}" if bits else f"{100 * v:.1f}" for v in (value, low, high)]
            return "–" if math.isnan(value) else "{} ({} to {})".format(*shown)

        numbers = {
            METRICS[name]: text(m.value, m.low, m.high, name.endswith("_bits"))
            for name, m in self.metrics.items()
        }
        for kind, name in (("the label", "task_leakage"), ("another one", "concept_leakage")):
            table = self.tables.get(name, pd.DataFrame({"leakage": []})).dropna(subset="leakage")
            table = table.query("concept != about") if "about" in table else table
            if len(table):
                worst = table.loc[
                    table["leakage"].idxmax(), ["leakage", "leakage_low", "leakage_high"]
                ]
                numbers[f"Most that a concept leaks about {kind} (bits)"] = text(*worst)
        curve = self.tables["curve"]["accuracy"]
        shown = sorted({round(i * (len(curve) - 1) / STEPS) for i in range(STEPS + 1)})
        steps = [f"{100 * curve[n]:.0f} ({n})" for n in shown]
        numbers["Intervention curve: % (groups corrected)"] = ", ".join(steps)
        best = self.tables["response"].nlargest(3, "gain")
        each = [f"{row.group} {100 * row.gain:+.1f}" for row in best.itertuples()]
        numbers["Largest gains from one group (points)"] = ", ".join(each)
        return numbers

    def __repr__(self) -> str:
        return "\n".join(
            [
                f"{self.verdict}: {self.summary}",
                *(f"  {reason}" for reason in self.reasons),
                *(f"  {name}: {text}" for name, text in self._numbers().items()),
                *(f"Next: {step}" for step in self.advice),
            ]
        )

    def _repr_html_(self) -> str:
        def text(line: str) -> str:  # in a span of its own, a $ cannot start a formula
            return escape(line).replace("$", "<span>$</span>")

        def items(lines: list[str]) -> str:
            return "<ul>" + "".join(f"<li>{text(line)}</li>" for line in lines) + "</ul>"

        left = 'style="text-align:left"'
        rows = "".join(
            f"<tr><td {left}>{name}</td><td {left}>{text(value)}</td></tr>"
            for name, value in self._numbers().items()
        )
        return (
            '<div style="border-left:4px solid #0072B2;padding:1px 14px">'
            f"<p><b>Verdict: {self.verdict}.</b> {text(self.summary)}</p>{items(self.reasons)}"
            f"<table><tr><th {left}>On held-out samples</th><th {left}>Value (95% interval)</th></tr>"
            f"{rows}</table><p><b>What to try next</b></p>{items(self.advice)}</div>"
        )


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
