"""What an audit found, as text, as a notebook view and as JSON."""

import json
import math
from dataclasses import asdict, dataclass
from html import escape
from typing import Any

import pandas as pd

MEANINGS = {
    "leak-free": "No leakage was found.",
    "benign": "It leaks, follows corrections, and meets both conditions of Definition 5.1.",
    "intervenable": "It leaks and follows corrections, but Definition 5.1 is not shown in full.",
    "unresponsive": "It ignores corrections.",
    "inconclusive": "These samples do not decide it.",
}
METRICS = {
    "accuracy": "Accuracy (%)",
    "full_intervention_accuracy": "Accuracy, all corrected (%)",
    "gain": "Gain from correcting (points)",
    "concept_auc": "Concept ROC-AUC (%)",
    "l_int_bits": "Held-out L_int (bits)",
}
REMEDIES = {
    "response": "Train with L_int (lambda_int=5), and put dropout on the residual so that it cannot "
    "memorise the training set.",
    "sufficiency": "Widen the residual, or train for longer: it lacks some of what the input knows.",
    "localization": "Try a narrow residual with lambda_decorrelate, and check what accuracy it costs. "
    "Noisy concept detectors fail this test too.",
}
BY_VERDICT = {
    "leak-free": "If accuracy with every concept corrected is too low, the concepts are incomplete: "
    "add concepts, or a residual trained with L_int.",
    "inconclusive": "Audit it on more validation and test samples, with all their concepts labelled.",
}
SHIFT = "Test it on shifted inputs too: an audit speaks only for data like the test split."


@dataclass(frozen=True)
class Interval:
    """A value and its 95% interval, for sampling noise alone."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Finding:
    result: str  # pass, fail or undetermined
    reason: str


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    verdict: str  # a key of MEANINGS
    leaks: bool | None  # None if it could not be measured
    leak_reason: str
    findings: dict[str, Finding]  # sufficiency, localization and response
    metrics: dict[str, Interval]  # the keys of METRICS; rates are fractions
    tables: dict[str, pd.DataFrame]  # the curve, and each measure that could be taken
    notes: list[str]

    @property
    def reasons(self) -> list[str]:
        found = [f"{n.capitalize()}: {f.result}. {f.reason}" for n, f in self.findings.items()]
        return [self.leak_reason, *found, *self.notes]

    @property
    def advice(self) -> list[str]:
        if self.verdict in BY_VERDICT:
            return [BY_VERDICT[self.verdict]]
        if self.verdict == "unresponsive":
            return [REMEDIES["response"]]
        return [REMEDIES[name] for name, f in self.findings.items() if f.result == "fail"] + [SHIFT]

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
                "metrics": {name: asdict(interval) for name, interval in self.metrics.items()},
                "tables": {name: table.to_dict("records") for name, table in self.tables.items()},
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
        for kind, name in (("task", "task_leakage"), ("inter-concept", "concept_leakage")):
            table = self.tables.get(name, pd.DataFrame({"leakage": []})).dropna(subset="leakage")
            table = table.query("concept != about") if "about" in table else table
            if len(table):
                worst = table.loc[
                    table["leakage"].idxmax(), ["leakage", "leakage_low", "leakage_high"]
                ]
                numbers[f"Largest {kind} leakage (bits)"] = text(*worst)
        curve = self.tables["curve"]["accuracy"]
        numbers["Intervention curve (%)"] = ", ".join(f"{100 * value:.0f}" for value in curve)
        return numbers

    def __repr__(self) -> str:
        return "\n".join(
            [
                f"{self.verdict}: {MEANINGS[self.verdict]}",
                *(f"  {reason}" for reason in self.reasons),
                *(f"  {name}: {text}" for name, text in self._numbers().items()),
                *(f"Next: {step}" for step in self.advice),
            ]
        )

    def _repr_html_(self) -> str:
        def items(lines: list[str]) -> str:  # in a span of its own, a $ cannot start a formula
            each = (escape(line).replace("$", "<span>$</span>") for line in lines)
            return "<ul>" + "".join(f"<li>{line}</li>" for line in each) + "</ul>"

        left = 'style="text-align:left"'
        rows = "".join(
            f"<tr><td {left}>{name}</td><td {left}>{text}</td></tr>"
            for name, text in self._numbers().items()
        )
        return (
            '<div style="border-left:4px solid #0072B2;padding:1px 14px">'
            f"<p><b>Verdict: {self.verdict}.</b> {MEANINGS[self.verdict]}</p>{items(self.reasons)}"
            f"<table><tr><th {left}>On held-out samples</th><th {left}>Value (95% interval)</th></tr>"
            f"{rows}</table><p><b>What to try next</b></p>{items(self.advice)}</div>"
        )


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
