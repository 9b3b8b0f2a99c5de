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
KEYS = ["run", "model", "reading", "seed"]  # of fits with the same keys, the latest is used
TEXTS = dict.fromkeys(["fit", "data", "run", "concepts", "dataset", "model", "group", "time"], str)
# Not every model is measured in these ways, but a query may ask any row for them.
OPTIONAL = ["chapter", "with_data", "kept", "share", "sufficiency", "localization"]


def read_evidence(folder: Path) -> Evidence:
    paths = {name: folder / file for name, file in FILES.items() if (folder / file).exists()}
    if any(map(outputs.is_edited, paths.values())):
        return {}
    return {
        name: pd.read_csv(path, dtype=TEXTS, keep_default_na=False, na_values=[""])
        for name, path in paths.items()
    }


def merged(*parts: Evidence) -> Evidence:
    """All their fits, of which a later part's come first. A fit keeps all that was measured on it."""
    newest_first = [part for part in reversed(parts) if part]
    fits = pd.concat(part["fits"] for part in newest_first).groupby("fit", sort=False).first()
    fits = fits.reset_index().reindex(columns=dict.fromkeys(["fit", *fits, *OPTIONAL]))
    # A fit that was trained again replaces the earlier one, once it has the same measures.
    again = fits[[*KEYS, "role"]].join(fits[OPTIONAL[1:]].isna()).duplicated()
    fits = fits[~again].sort_values(KEYS, ignore_index=True)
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
        if not (old := read_evidence(folder)):  # An earlier version wrote these, or one was edited.
            for name in [*FILES.values(), "claims.csv"]:
                if (folder / name).exists():
                    outputs.back_up(folder, name, "has results that this run cannot add to")
                    (folder / name).unlink()
        files = {FILES[name]: outputs.as_csv(table) for name, table in merged(old, new).items()}
        outputs.replace_files(folder, files)


def latest(fits: pd.DataFrame, chapter: str = "") -> pd.DataFrame:
    """Where runs share a folder: those on the latest data, and of them the latest of each recipe.

    A run of this `chapter` comes before later ones of other chapters, which may lack its parameters.
    """
    fits = fits.assign(is_own=fits["chapter"] == chapter).sort_values("time", kind="stable")
    fits = fits[fits["data"] == fits["data"].iloc[-1]].sort_values("is_own", kind="stable")
    return fits[fits["run"] == fits.groupby("recipe")["run"].transform("last")].sort_index()


def of_recipe(evidence: Evidence, recipe: str, chapter: str) -> pd.DataFrame:
    """The rows of our recipe or of the author's, with their `baseline` and each one's `lead` over it.

    The baseline is the recipe's own Independent CBM. On frozen features the author's is
    under-trained, so there ours stands in for it.
    """
    fits = evidence["fits"]
    current = latest(fits, chapter)
    fits = fits[fits["run"].isin(current["run"][current["recipe"] == recipe])]
    own = fits["recipe"] == recipe
    baseline = (fits["reading"] == "trained") & (fits["role"] == "independent")
    baseline &= own if fits["image_size"].any() else fits["recipe"] == "ours"
    lead = fits["accuracy"].where(fits["role"] != "other") - fits.loc[baseline, "accuracy"].mean()
    fits = fits.assign(baseline=baseline, lead=lead, role=fits["role"].where(own, "baseline"))

    places = {name: place for place, name in enumerate(LOOKS)}  # the order of every figure
    return fits[own | baseline].sort_values("model", key=lambda m: m.map(places), kind="stable")


def selected(fits: pd.DataFrame, query: str) -> pd.DataFrame:
    """The latest fit of each model and seed that the query matches."""
    named = fits[[name for name in fits if name in query]]  # fewer columns are faster
    rows = fits[named.eval(query)]
    return rows[rows["time"] == rows.groupby(KEYS)["time"].transform("max")]


def long_table(evidence: Evidence, name: str, rows: pd.DataFrame) -> pd.DataFrame:
    """What the long table with this name holds about these fits."""
    table = evidence.get(name, rows[["fit"]][:0])
    return rows[["fit", "model", "reading", "seed"]].merge(table, on="fit")
