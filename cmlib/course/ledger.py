"""The ledger: a verdict on each claim that a run's tables are evidence for."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from cmlib.course.claims import CLAIMS, Claim
from cmlib.course.provenance import Record, editing, read_provenance, same_run
from cmlib.course.results import write_table

COLUMNS = ["claim", "paper", "ours", "verdict", "rule", "control", "chapter", "figure", "fragile"]
EVIDENCE = {name for claim in CLAIMS.values() for name in claim.tables}
SMALL_MOVES = (0.8, 1.2)  # what a rule's thresholds are multiplied by, to see if its verdict flips


def ledger(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """A row for each claim whose tables are among these, and have the models that it is about."""
    rows = []
    for name, claim in CLAIMS.items():
        if not _has(tables, claim, claim.models):
            continue
        own = [tables[table] for table in claim.tables]
        found = claim.judge(claim.models[0], *own, 1)
        ours = f"{found.text}; but {found.untestable}" if found.untestable else found.text
        control = found.control
        if claim.twin and _has(tables, claim, [claim.twin]):
            twin = claim.judge(claim.twin, *own, 1)
            control = f"{twin.verdict} without L_int: {twin.text}"
        shown = claim.chapter, claim.tables[0], _fragility(claim, own, found.verdict)
        rows.append((name, claim.paper, ours, found.verdict, claim.rule, control, *shown))
    return pd.DataFrame(rows, columns=COLUMNS)


def _has(tables: Mapping[str, pd.DataFrame], claim: Claim, models: Sequence[str]) -> bool:
    """A table of a condition is evidence only if it has its controls."""
    return all(
        name in tables
        and set(models) <= set(tables[name]["model"])
        and ("left" not in tables[name] or "must_pass" in tables[name])
        for name in claim.tables
    )


def _fragility(claim: Claim, tables: list[pd.DataFrame], verdict: str) -> str:
    """What would change the verdict: a small move of the thresholds, or trusting a single seed."""
    seeds, model = sorted(set(tables[0].get("seed", []))), claim.models[0]
    others = {
        f"with thresholds × {scale}": claim.judge(model, *tables, scale) for scale in SMALL_MOVES
    }
    for seed in seeds:
        alone = [table[table["seed"] == seed] for table in tables]
        others[f"on seed {seed} alone"] = claim.judge(model, *alone, 1)
    flips = [f"{f.verdict} {when}" for when, f in others.items() if f.verdict != verdict]
    return "; ".join(flips + ["only one seed was run"] * (len(seeds) == 1))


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
    roles = authors["model"].str.removeprefix("author_").replace("hybrid", "hybrid_tuned")
    parts = authors.assign(model=roles)
    return pd.concat([table[~table["model"].isin(parts["model"])], parts])


def write_claims(folder: Path, chapter: str) -> None:
    """Rewrite claims.csv from the tables that were made with the same settings as this chapter's."""
    with editing(folder):
        chapters = read_provenance(folder)["chapters"]
        tables = {
            name: evidence(pd.read_csv(folder / f"{name}.csv"), record)
            for record in chapters.values()
            if same_run(record, chapters[chapter])
            for name in record["figures"]
            if name in EVIDENCE and (folder / f"{name}.csv").exists()
        }
        write_table(ledger(tables), folder / "claims.csv")
