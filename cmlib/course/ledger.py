"""The ledger: a verdict on each claim that a run's tables are evidence for."""

import math
import sys
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from cmlib.course import outputs
from cmlib.course.claims import CLAIMS, Claim

COLUMNS = ["claim", "paper", "ours", "verdict", "rule", "control", "chapter", "figure", "fragile"]
BOTH_RECIPES = ["ours", "verdict", "control", "chapter", "figure", "fragile"]
COLUMNS += ["recipe", *(f"author_{column}" for column in BOTH_RECIPES)]
SMALL_MOVES = (0.8, 1.2)  # what a rule's thresholds are multiplied by, to see if its verdict flips
AUTHORS_ONLY = "C12"  # it is about the author's recipe, so ours is no evidence
APPENDIX = "09_appendix"

# Each table's chapter, and the table in which the appendix repeats it with the author's recipe
TABLES = {
    "main_results": ("04_incomplete_cub", "author_results"),
    "weight_agreement": ("04_incomplete_cub", "author_results"),
    "intervention_curves": ("04_incomplete_cub", "author_curves"),
    "ablation_curves": ("05_ablations", "author_curves"),
    "randint_sweep": ("05_ablations", "author_results"),
    "keeps_but_ignores": ("05_ablations", "author_results"),
    "sufficiency": ("05_ablations", "author_sufficiency"),
    "slot_alignment": ("06_simplicity_bias", "author_results"),
    "localization": ("06_simplicity_bias", "author_localization"),
    "readings": ("06_simplicity_bias", "author_share"),
    "necessity": ("06_simplicity_bias", "author_necessity"),
    "randint_curves": (APPENDIX, "author_curves"),
}
EVIDENCE = {*TABLES, *(repeat for _, repeat in TABLES.values())}
# A table's own figure shows the claims that rest on it, except these. "" means that no figure does.
OTHER_FIGURES = {
    ("C2", "main_results"): "concept_auc",
    **{(key, "author_curves"): "author_results" for key in ("C5", "C6", "C7")},
    **{(key, "author_results"): "" for key in ("C2", "C4", "C8", "C9", "C11")},
}
Tables = Mapping[str, pd.DataFrame]


def ledger(tables: Tables) -> pd.DataFrame:
    """A row for each claim whose tables are among these, and have the models that it is about.

    The row is for our `recipe` if that was run. The author's then has the `author_` columns.
    """
    authors = {name: _authors_models(tables[name]) for name in EVIDENCE & tables.keys()}
    appendix = {name: authors[repeat] for name, (_, repeat) in TABLES.items() if repeat in tables}
    rows = []
    for key, claim in CLAIMS.items():
        chapter, repeat = TABLES[first := claim.evidence.tables[0]]
        by_ours = {} if key == AUTHORS_ONLY else _judged(claim, tables, chapter, first)
        by_authors = _judged(claim, authors, chapter, first)
        by_authors = by_authors or _judged(claim, appendix, APPENDIX, repeat)
        row = {"claim": key, "paper": claim.paper, "rule": claim.rule}
        if by_ours:
            second = {f"author_{column}": text for column, text in by_authors.items()}
            rows.append(row | by_ours | second | {"recipe": "ours"})
        elif by_authors:
            rows.append(row | by_authors | {"recipe": "author"})
    return pd.DataFrame(rows, columns=COLUMNS, dtype=object).fillna("")


def _authors_models(table: pd.DataFrame) -> pd.DataFrame:
    """The author's models, under the names of our models whose parts they play.

    The author has one Hybrid without L_int, where we have a plain and a tuned one. Our Independent
    CBM is the baseline, where `evidence` has left out the author's.
    """
    rows = table[table["model"].str.startswith("author_") | (table["model"] == "independent")]
    rows = rows.assign(model=rows["model"].str.removeprefix("author_"))
    hybrid = rows[rows["model"] == "hybrid"]
    return pd.concat([rows, *(hybrid.assign(model=n) for n in ("hybrid_plain", "hybrid_tuned"))])


def _judged(claim: Claim, tables: Tables, chapter: str, figure: str) -> dict[str, str]:
    """The columns in BOTH_RECIPES, or nothing if these tables cannot judge the claim."""
    names, models, twin = claim.evidence
    if not all(name in tables and _has(tables[name], models) for name in names):
        return {}
    own = [tables[name] for name in names]
    found = claim.judge(models[0], *own, 1)
    control = found.control
    if twin and all(_has(table, [twin]) for table in own):
        without = claim.judge(twin, *own, 1)
        control = f"{claim.verdict(without)} without L_int: {without.text}"
    return {
        "ours": f"{found.text}; but {found.untestable}" if found.untestable else found.text,
        "verdict": claim.verdict(found),
        "control": control,
        "chapter": chapter,
        "figure": figure,
        "fragile": _fragility(claim, own, claim.verdict(found)),
    }


def _has(table: pd.DataFrame, models: list[str]) -> bool:
    """A table of a condition is evidence only if it has both tests, with their controls."""
    is_whole = "left" not in table or {"must_pass", "relative_verdict"} <= set(table)
    return is_whole and set(models) <= set(table["model"])


def _fragility(claim: Claim, tables: list[pd.DataFrame], verdict: str) -> str:
    """What would change the verdict: a small move of the thresholds, or trusting a single seed."""
    seeds_of = tables[0].groupby("model")["seed"].agg(set)
    seeds, flips = sorted(set.intersection(*seeds_of[claim.evidence.models])), []
    trials = {f"with thresholds × {scale}": (tables, scale) for scale in SMALL_MOVES}
    for seed in seeds:
        trials[f"on seed {seed} alone"] = [table[table["seed"] == seed] for table in tables], 1
    for when, (own, scale) in trials.items():
        if (other := claim.verdict(claim.judge(claim.evidence.models[0], *own, scale))) != verdict:
            flips.append(f"{other} {when}")
    return "; ".join([*flips, "only one seed was run"] if len(seeds) == 1 else flips)


def evidence(table: pd.DataFrame, record: outputs.Record) -> pd.DataFrame:
    """A chapter's table as the claims read it. A model that was changed is not what they are about.

    On frozen features the author's Independent CBM is under-trained, so it is no fair baseline.
    Where the author's recipe leads the run, every model counts as the author's.
    """
    table = table[~table["model"].isin(list(record.get("changed", {})))]
    if "repaired" not in table:  # In an older table, the share of all errors is a lower bound.
        table = table.assign(repaired=math.nan, repaired_low=math.nan, repaired_high=math.nan)
        if "full_intervention_accuracy" in table:
            gain = table["full_intervention_accuracy"] - table["accuracy"]
            table["repaired_low"] = gain / (1 - table["accuracy"])
    if record.get("recipe") != "author":
        return table[table["model"] != "author_independent"]
    is_authors = table["model"].str.startswith("author_")
    return table[is_authors] if is_authors.any() else table.assign(model="author_" + table["model"])


def write_claims(folder: Path, chapter: str) -> None:
    """Rewrite claims.csv from the tables that were made with the same settings as this chapter's."""
    with outputs.editing(folder / "claims.csv"):
        chapters, tables = outputs.read_provenance(folder), {}
        for record in [r for r in chapters.values() if outputs.same_run(r, chapters[chapter])]:
            for path in [folder / f"{name}.csv" for name in EVIDENCE & set(record["figures"])]:
                if path.exists() and not outputs.is_edited(path):
                    tables[path.stem] = evidence(pd.read_csv(path), record)
                else:
                    print(f"{path} was edited or removed, so it is no evidence.", file=sys.stderr)
        outputs.replace_files(folder, {"claims.csv": outputs.as_csv(ledger(tables))})
