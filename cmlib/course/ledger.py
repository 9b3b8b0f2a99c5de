"""The ledger: a verdict on each claim that a run's tables are evidence for."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from cmlib.course.claims import CLAIMS, Claim
from cmlib.course.provenance import Record, editing, read_provenance, same_run
from cmlib.course.results import write_table


def ledger(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """A row for each claim whose tables are among these, and have the models that it is about."""
    rows = []
    for name, claim in CLAIMS.items():
        if _can_judge(claim, tables):
            ours, holds, in_part = claim.judge(*(tables[table] for table in claim.tables))
            verdict = "reproduced" if holds else "partly" if in_part else "not reproduced"
            rows.append((name, claim.paper, ours, verdict, claim.rule))
    return pd.DataFrame(rows, columns=["claim", "paper", "ours", "verdict", "rule"])


def _can_judge(claim: Claim, tables: Mapping[str, pd.DataFrame]) -> bool:
    return all(
        name in tables and set(claim.models) <= set(tables[name]["model"]) for name in claim.tables
    )


def evidence(table: pd.DataFrame, record: Record) -> pd.DataFrame:
    """A chapter's table as the claims read it. A model that was changed is not what they are about.

    Where the author's recipe leads the run, its models also play the parts of ours.
    """
    if "model" not in table:
        return table
    table = table[~table["model"].isin(list(record.get("changed", {})))]
    if record.get("recipe") != "author":
        return table
    authors = table[table["model"].str.startswith("author_")]
    parts = authors.assign(model=authors["model"].str.removeprefix("author_"))
    return pd.concat([table[~table["model"].isin(parts["model"])], parts])


def write_claims(folder: Path, chapter: str) -> None:
    """Rewrite claims.csv from the tables that were made with the same settings as this chapter's."""
    needed = {name for claim in CLAIMS.values() for name in claim.tables}
    with editing(folder):
        chapters = read_provenance(folder)["chapters"]
        tables = {
            name: evidence(pd.read_csv(folder / f"{name}.csv"), record)
            for record in chapters.values()
            if same_run(record, chapters[chapter])
            for name in record["figures"]
            if name in needed and (folder / f"{name}.csv").exists()
        }
        write_table(ledger(tables), folder / "claims.csv")
