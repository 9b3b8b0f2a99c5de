"""A results folder's figures and tables: each figure as a PNG, and its table as a CSV."""

import io
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from cmlib.storage import PACKAGE, checkout, writing

DPI = 130
CUB, CEBAB = "cub2010-200-resnet18", "cebab-all-MiniLM-L6-v2"  # committed folders of real data


def _as_text(value: object) -> object:
    """A spreadsheet would run a name such as `=cmd` as a formula, but not after an apostrophe."""
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value


def write_table(table: pd.DataFrame, path: Path) -> None:
    with writing(path) as scratch:
        safe = table.map(_as_text).rename(columns=_as_text)
        safe.to_csv(scratch, index=False, float_format="%.6g", lineterminator="\n")


def rendered(figure: Figure) -> bytes:
    """A PNG. Drawing is slow, so one picture serves both the notebook and the folder."""
    figure.savefig(content := io.BytesIO(), format="png", dpi=DPI, metadata={"Software": None})
    return content.getvalue()


def write_figure(png: bytes, path: Path) -> None:
    with writing(path) as scratch:
        scratch.write_bytes(png)


def stored_table(folder: str, name: str) -> pd.DataFrame | None:
    """A table that the project committed under figures/, or None if this copy lacks it."""
    path = (checkout() or PACKAGE) / "figures" / folder / f"{name}.csv"
    return pd.read_csv(path) if path.exists() else None
