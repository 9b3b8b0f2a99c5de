"""A results folder: each figure as a PNG, its table as a CSV, and provenance.json."""

import json
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from cmlib.claims import CLAIMS, ledger
from cmlib.errors import InputError
from cmlib.storage import PACKAGE, cache_dir, checkout, digest, locked, writing

FORMAT_VERSION = 1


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


def read_provenance(folder: Path) -> dict[str, Any]:
    path = folder / "provenance.json"
    if not path.exists():
        return {"format_version": FORMAT_VERSION, "chapters": {}}
    try:
        provenance = json.loads(path.read_text("utf-8"))
        version = int(provenance["format_version"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is damaged ({error}). Delete it, or use another --out."
        ) from error
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format {version}; this cmlib reads up to {FORMAT_VERSION}.")
    return provenance


def write_provenance(folder: Path, chapter: str, record: dict[str, Any]) -> None:
    """Replace one chapter's record, and keep the others'."""
    with locked(cache_dir() / "locks" / digest(str(folder.resolve()))):
        provenance = read_provenance(folder)
        provenance["chapters"] = dict(sorted({**provenance["chapters"], chapter: record}.items()))
        with writing(folder / "provenance.json") as scratch:
            scratch.write_text(json.dumps(provenance, indent=1) + "\n", "utf-8")


def write_claims(folder: Path, chapter: str) -> None:
    """Rewrite claims.csv from the tables made with the same data and profile as this chapter's."""
    chapters = read_provenance(folder)["chapters"]
    paths = [
        folder / f"{name}.csv"
        for record in chapters.values()
        if all(record[key] == chapters[chapter][key] for key in ("fingerprint", "profile"))
        for name in record["figures"]
    ]
    needed = {name for claim in CLAIMS.values() for name in claim.tables}
    tables = {p.stem: pd.read_csv(p) for p in paths if p.stem in needed and p.exists()}
    write_table(ledger(tables), folder / "claims.csv")


def stored_table(folder: str, name: str) -> pd.DataFrame | None:
    """A table that the project committed under figures/, or None if this copy lacks it."""
    path = (checkout() or PACKAGE) / "figures" / folder / f"{name}.csv"
    return pd.read_csv(path) if path.exists() else None
