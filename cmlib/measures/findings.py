"""The audit's findings on sufficiency and localization, in words that need no manual."""

import pandas as pd

from cmlib.measures.benignity import decided, overall
from cmlib.measures.estimates import NOTHING_TO_COMPARE, TOLERANCE, TOO_SMALL
from cmlib.measures.report import Finding

RELATIVE = (
    "The paper's exact test cannot be decided on this data, so this is relative to our probes"
)


def unmeasured(exposed: bool) -> Finding:
    reason = "It could not be measured." if exposed else "The model exposes no residual."
    return Finding("undetermined", reason)


def sufficiency(table: pd.DataFrame, channel: str) -> Finding:
    """`channel` is what the report calls R."""
    row = decided(table).iloc[0]
    if row["reason"] == NOTHING_TO_COMPARE:
        return Finding("undetermined", "The input adds too little to the concepts to measure this.")
    if row["test"] == "relative":
        kept = _percent(row["kept"], row["kept_low"], row["kept_high"])
        text = (
            f"Of what the input adds to the concepts about the label, the {channel} keeps {kept}."
        )
    else:
        whole = f"{row['right']:.2f} to {row['right_high']:.2f}"
        if pd.notna(row["right_exact"]):
            whole = f"{row['right_exact']:.2f}"
        text = (
            f"The input adds {whole} bits about the label to the concepts, and the {channel} keeps "
            f"{row['left']:.2f} ({row['left_low']:.2f} to {row['left_high']:.2f})."
        )
    return _finding(row["verdict"], f"{text} A pass needs {1 - TOLERANCE:.0%}.", row)


def localization(table: pd.DataFrame, channel: str, n_groups: int) -> Finding:
    """`table` may cover fewer than all `n_groups`. Then it can fail, but cannot pass."""
    rows = decided(table)
    result = overall(rows)
    if result == "pass" and len(rows) < n_groups:
        return Finding("undetermined", f"The {len(rows)} groups that were tested pass.")
    deciding = rows[rows["verdict"] == result]
    count = f"{len(deciding)} of {n_groups} groups"
    if has_copy(table):
        amount = "a full" if _share(table)[0] <= TOLERANCE else "a partial"
        text = (
            f"The {channel} holds {amount} copy of the concepts. Once it is known, the concept "
            f"scores keep {_percent(*_share(table))} of their information about the label."
        )
        return _finding("fail", text, deciding.iloc[0] if result == "fail" else None)
    if result == "pass":
        text = f"The {channel} holds no copy of the concepts: every group passes."
    elif result == "fail":
        text = f"In {count}, the scores do not add as much about the label as the concepts should."
    elif (deciding["reason"] == NOTHING_TO_COMPARE).all():
        return Finding("undetermined", f"In {count}, the concepts add too little to measure this.")
    else:
        text = f"In {count}, the samples do not show whether the {channel} holds a copy."
    return _finding(result, text, deciding.iloc[0])


def has_copy(table: pd.DataFrame) -> bool:
    """Whether R makes the slots redundant: in a group that fails, or clearly over all groups."""
    if table["alone"].sum() < TOO_SMALL:
        return False
    share, _, highest = _share(table)
    return bool((share if overall(decided(table)) == "fail" else highest) < 1 - TOLERANCE)


def _share(table: pd.DataFrame) -> list[float]:
    """Over all the groups together, with its interval."""
    return (table[["left", "left_low", "left_high"]].sum() / table["alone"].sum()).tolist()


def _percent(*estimate: float) -> str:
    value, low, high = (max(each, 0) for each in estimate)
    return f"{value:.0%} (95% interval: {low:.0%} to {high:.0%})"


def _finding(verdict: str, text: str, row: pd.Series | None) -> Finding:
    if row is not None and verdict == "untestable":
        return Finding("undetermined", f"{text} It cannot be judged, because {row['reason']}.")
    if row is not None and row["test"] == "relative":
        text += f" {RELATIVE}: small classifiers, which can miss information."
    return Finding(verdict, text)
