"""A results folder's figures and tables: each figure as a PNG, and its table as a CSV."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from cmlib.storage import PACKAGE, checkout, writing


def _as_text(value: object) -> object:
    """A spreadsheet would run a name such as `=cmd` as a formula, but not after an apostrophe."""
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value


def write_table(table: pd.DataFrame, path: Path) -> None:
    with writing(path) as scratch:
        safe = table.map(_as_text).rename(columns=_as_text)
        safe.to_csv(scratch, index=False, float_format="%.6g", lineterminator="\n")


def write_figure(figure: Figure, path: Path) -> None:
    with writing(path) as scratch:
        figure.savefig(scratch, dpi=130, metadata={"Software": None})


def stored_table(folder: str, name: str) -> pd.DataFrame | None:
    """A table that the project committed under figures/, or None if this copy lacks it."""
    path = (checkout() or PACKAGE) / "figures" / folder / f"{name}.csv"
    return pd.read_csv(path) if path.exists() else None
