"""Whether a run agrees with ours. It may replace the committed tables, so REFERENCE has their gist."""

import json
from collections.abc import Collection, Iterator
from pathlib import Path
from statistics import mean

import pandas as pd

from cmlib.course.outputs import Record, read_provenance, read_verdicts
from cmlib.storage import digest

REFERENCE = Path(__file__).with_name("reference.json")  # `make reference` rewrites it
HEADLINES = ["accuracy", "full_intervention_accuracy", "intervention_auc", "concept_auc"]
PLACES = ("device", "out", "saved")  # these parameters say where, and not what


def summary(folder: Path, chapter: str) -> Record:
    """What a chapter was run with, its verdicts, and its headline percentages for each seed."""
    record, numbers = read_provenance(folder)[chapter], {}
    settings = {k: v for k, v in record["parameters"].items() if k not in PLACES}
    settings |= {"chapter": chapter, "backbone": record["backbone"], "changed": record["changed"]}
    # Machines round features differently, so data is known by its name and its concepts' names.
    settings["dataset"] = [record["dataset"], digest(record["concepts"])]
    if "main_results" in record["figures"]:
        table = pd.read_csv(folder / "main_results.csv").melt("model", HEADLINES).dropna()
        for (model, column), values in table.groupby(["model", "variable"])["value"]:
            numbers[f"{column} of {model}"] = (100 * values).round(2).tolist()
    rows = [row for row in read_verdicts(folder) if row["chapter"] == chapter]
    verdicts = {f"{row['claim']} (recipe: {row['recipe']})": row["verdict"] for row in rows}
    return {"settings": settings, "verdicts": verdicts, "numbers": numbers}


def agreement(folder: Path, chapters: Collection[str]) -> Iterator[str]:
    """A few lines on the chapters that were just run. The folder's other tables may be our own."""
    reference, verdicts, numbers, unlike = json.loads(REFERENCE.read_bytes()), [], [], []
    for new in (summary(folder, name) for name in read_provenance(folder) if name in chapters):
        if ours := next((each for each in reference if each["settings"] == new["settings"]), None):
            verdicts += [(k, new["verdicts"].get(k), v) for k, v in ours["verdicts"].items()]
            both = new["numbers"].keys() & ours["numbers"].keys()
            numbers += [(k, mean(new["numbers"][k]), ours["numbers"][k]) for k in both]
        else:
            unlike.append(new["settings"]["chapter"][:2])
    if verdicts:
        differing = [(name, here, there) for name, here, there in verdicts if here != there]
        yield f"{len(verdicts) - len(differing)} of {len(verdicts)} verdicts match our committed ones."
        for name, here, there in differing:
            yield f"  {name} is “{here or 'not judged'}” here, and “{there}” in ours."
    if numbers:
        gap, name, here, seeds = max((abs(x - mean(seeds)), k, x, seeds) for k, x, seeds in numbers)
        yield f"The largest gap in the main table is {gap:.2f} points, in the {name}."
        yield f"  It is {here:.2f}% here, and our seeds gave {', '.join(map(str, sorted(seeds)))}."
    if unlike:
        yield f"Not compared, as no run of ours has this data and these settings: {', '.join(unlike)}."
