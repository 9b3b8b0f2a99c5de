"""The two conditions of Definition 5.1, each with a control that must pass and one that must fail.

C̄_i is a concept's value: the part that an intervention changes. R is everything else that g hands
to f: a Hybrid's shared residual, or every concept's own embeddings in a CEM. A CBM has none.

On real data the literal tests are seldom testable, so each has a relative test beside it. Those are
ours: they compare one probe with another, and can miss whatever no probe finds.
"""

import pandas as pd

from cmlib.measures.localized import localization
from cmlib.measures.sufficient import sufficiency

__all__ = ["decided", "localization", "overall", "sufficiency"]


def overall(table: pd.DataFrame) -> str:
    """One verdict for a table of them: any failure fails, and only all passes pass."""
    verdicts = set(table["verdict"])
    if verdicts == {"pass"}:
        return "pass"
    return next((v for v in ("fail", "untestable") if v in verdicts), "undetermined")


def decided(table: pd.DataFrame) -> pd.DataFrame:
    """The table with the relative verdict wherever the literal test is untestable.

    Its column `test` says which of the two gave each verdict.
    """
    literal = table["verdict"] != "untestable"
    return table.assign(
        verdict=table["verdict"].where(literal, table["relative_verdict"]),
        reason=table["reason"].where(literal, table["relative_reason"]),
        test=literal.map({True: "literal", False: "relative"}),
    )
