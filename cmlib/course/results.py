"""A results folder's figures and tables: each figure as a PNG, and its table as a CSV."""

import io
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from cmlib.storage import PACKAGE, checkout, writing

DPI = 130
# The committed folders of real data
CUB_FROZEN, CUB_FINE_TUNED = "cub2011-resnet18", "cub2011-fine-tuned"
CEBAB = "cebab-all-MiniLM-L6-v2"
CUB = "cub2010-200-resnet18"  # only released notebooks read this one, from figures/released/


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
    figures = (checkout() or PACKAGE) / "figures"
    for path in (figures / folder / f"{name}.csv", figures / "released" / folder / f"{name}.csv"):
        if path.exists():
            return pd.read_csv(path)
    return None
