"""The evidence: a row for each fit, with what it was trained on, its settings and its scores.

Whatever has many values for each fit is in a long table, whose column `fit` names the row. Figures
and verdicts are drawn from these tables alone, so a seed can join them without the earlier models.
docs/cli.md describes the columns.
"""

from pathlib import Path

import pandas as pd

from cmlib.course import outputs
from cmlib.display.palette import LOOKS

Evidence = dict[str, pd.DataFrame]  # "fits", and the long tables
FILES = {"fits": "evidence.csv"}
FILES |= {
    name: f"evidence_{name}.csv" for name in ("curves", "epochs", "sufficiency", "localization")
}
KEYS = ["run", "model", "reading", "seed"]  # a later fit with the same keys replaces an earlier one
TEXTS = dict.fromkeys(["fit", "data", "run", "concepts", "dataset", "model", "group", "time"], str)
# Not every model is measured in these ways, but a query may ask any row for them.
OPTIONAL = ["with_data", "kept", "share", "sufficiency", "localization"]


def read_evidence(folder: Path) -> Evidence:
    paths = {name: folder / file for name, file in FILES.items() if (folder / file).exists()}
    if any(map(outputs.is_edited, paths.values())):
        return {}
    options = {"dtype": TEXTS, "keep_default_na": False, "na_values": [""]}
    return {name: pd.read_csv(path, **options) for name, path in paths.items()}


def merged(*parts: Evidence) -> Evidence:
    """All their fits, of which a later part's come first. A fit keeps all that was measured on it."""
    newest_first = [part for part in reversed(parts) if part]
    fits = pd.concat(part["fits"] for part in newest_first).groupby("fit", sort=False).first()
    fits = fits.reset_index().drop_duplicates(KEYS).sort_values(KEYS, ignore_index=True)
    evidence = {"fits": fits}
    for name in list(FILES)[1:]:
        wanted = set(fits["fit"])
        tables = []
        for table in [part[name] for part in newest_first if name in part]:
            tables.append(table[table["fit"].isin(wanted)])
            wanted -= set(table["fit"])
        if tables:
            evidence[name] = fits[["fit"]].merge(pd.concat(tables))
    return evidence


def add_evidence(folder: Path, new: Evidence) -> None:
    with outputs.editing(folder / FILES["fits"]):
        if not (folder / FILES["fits"]).exists() and outputs.read_verdicts(folder):
            outputs.back_up(folder, "claims.csv", "has verdicts of an earlier version")
        evidence = merged(read_evidence(folder), new)
        files = {FILES[name]: outputs.as_csv(table) for name, table in evidence.items()}
        outputs.replace_files(folder, files)


def latest(fits: pd.DataFrame) -> pd.DataFrame:
    """Where runs share a folder: those on the latest data, and of them the latest of each recipe."""
    fits = fits.sort_values("time", kind="stable")
    fits = fits[fits["data"] == fits["data"].iloc[-1]]
    return fits[fits["run"] == fits.groupby("recipe")["run"].transform("last")].sort_index()


def of_recipe(evidence: Evidence, recipe: str) -> pd.DataFrame:
    """The rows of our recipe or of the author's, with their `baseline` and each one's `lead` over it.

    The baseline is the recipe's own Independent CBM. On frozen features the author's is
    under-trained, so there ours stands in for it.
    """
    fits = latest(evidence["fits"])
    fits = fits.reindex(columns=list(dict.fromkeys([*fits, *OPTIONAL])))
    own = fits["recipe"] == recipe
    baseline = (fits["role"] == "independent") & (fits["reading"] == "trained")
    if fits.loc[own, "image_size"].any():
        baseline &= own
    else:
        baseline &= (fits["recipe"] == "ours") & (fits["image_size"] == 0)
    lead = fits["accuracy"].where(fits["role"] != "other") - fits.loc[baseline, "accuracy"].mean()
    fits = fits.assign(baseline=baseline, lead=lead, role=fits["role"].where(own, "baseline"))
    places = {name: place for place, name in enumerate(LOOKS)}  # the order of every figure
    return fits[own | baseline].sort_values("model", key=lambda m: m.map(places), kind="stable")


def selected(fits: pd.DataFrame, query: str) -> pd.DataFrame:
    """`fits.query(query)`. That prepares every column, so it is given only those that it may need."""
    return fits[fits[[name for name in fits if name in query]].eval(query)]


def long_table(evidence: Evidence, name: str, rows: pd.DataFrame) -> pd.DataFrame:
    """What the long table with this name holds about these fits."""
    table = evidence.get(name, rows[["fit"]][:0])
    return rows[["fit", "model", "reading", "seed"]].merge(table, on="fit")
