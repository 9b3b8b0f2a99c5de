"""The ledger: a verdict on each claim that the evidence bears on, and the files that show it."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd

from cmlib.course import outputs, plots
from cmlib.course.claims import CLAIMS, Claim, Model, most
from cmlib.course.evidence import Evidence, latest, read_evidence, selected
from cmlib.course.figures import CHARTS, Drawing, drawings
from cmlib.course.outputs import Record

SMALL_MOVES = (0.8, 1.2)  # what a rule's thresholds are multiplied by, to see if its verdict flips
DETAILS = {
    "ours": "Measured",
    "control": "Control",
    "erased": "With the concepts erased from the residual",
    "heavy": "With λ_int = 100",
    "fragile": "† Fragile",
}
# Those of claims.csv. The first recipe that was run has the plain ones, and that is ours if both were.
COLUMNS = (
    "claim paper ours verdict rule control chapter figure fragile recipe author_ours author_verdict "
    "author_control author_chapter author_figure author_fragile erased notes author_erased author_notes "
    "heavy"
)


def verdicts(evidence: Evidence, shown: list[Drawing]) -> Iterator[Record]:
    """A record for each claim and recipe whose models are all there, and whose figure is `shown`."""
    for key, claim in CLAIMS.items():
        for drawing in shown:
            if drawing.chart == claim.figure and (found := _judged(claim, drawing.fits, evidence)):
                yield found | {
                    "claim": key,
                    "paper": claim.paper,
                    "rule": claim.rule,
                    "recipe": drawing.recipe,
                    "chapter": CHARTS[claim.figure].chapter,
                    "figure": drawing.name,
                }


def _judged(claim: Claim, fits: pd.DataFrame, evidence: Evidence) -> Record:
    def select(query: str) -> Model | None:
        rows = selected(fits, query).drop_duplicates("seed") if query else []
        return Model(rows, evidence) if len(rows) else None

    models = [model for model in map(select, claim.models) if model]
    if len(models) < len(claim.models):
        return {}
    verdict, text, control = _ruling(claim, models)
    notes = []
    if claim.test and "relative" in set(models[0].rows[claim.test]):
        notes.append("relative")
    if twin := select(claim.without_l_int):
        other, about, _ = _ruling(claim, [twin, *models[1:]])
        control = f"{other} without L_int: {about}"
        if verdict == other == claim.holds:
            notes.append("also without L_int")
    row = {"ours": text, "verdict": verdict, "control": control, "notes": "; ".join(notes)}
    for column, query in claim.also.items():
        if twin := select(query):
            row[column] = ": ".join(_ruling(claim, [twin, *models[1:]])[:2])
    return row | {"fragile": _fragility(claim, models, verdict)}


def _ruling(claim: Claim, models: list[Model], scale: float = 1) -> tuple[str, str, str]:
    """The verdict, what was measured, and what was measured on the rule's own control."""
    found = claim.judge(*models, scale)
    untestable = found.untestable
    for model in models:
        if most(model.rows["trivial"] & (model.rows["reading"] != "untrained")):
            name = plots.label(model.rows["model"].iloc[0])
            untestable = f"the {name} is no better than always naming the commonest class"
    if untestable:
        return "untestable", f"{found.text}; but {untestable}", found.control
    verdict = claim.holds if found.holds else "partly" if found.in_part else f"not {claim.holds}"
    return verdict, found.text, found.control


def _fragility(claim: Claim, models: list[Model], verdict: str) -> str:
    """What would change the verdict: a small move of the thresholds, or trusting a single seed."""
    trials = {f"with thresholds × {scale}": (models, scale) for scale in SMALL_MOVES}
    seeds = set.intersection(*(set(model.rows["seed"]) for model in models))
    for seed in sorted(seeds):
        alone = [Model(m.rows[m.rows["seed"] == seed], m.evidence) for m in models]
        trials[f"on seed {seed} alone"] = alone, 1
    flips = ["only one seed was run"] if len(seeds) < 2 else []
    for when, trial in trials.items():
        if (other := _ruling(claim, *trial)[0]) != verdict:
            flips.append(f"{other} {when}")
    return "; ".join(flips)


def details(record: Record) -> list[str]:
    """A verdict's evidence in sentences."""
    return [f"{heading}: {record[name]}." for name, heading in DETAILS.items() if record.get(name)]


def ledger(records: Iterable[Record]) -> pd.DataFrame:
    """These verdicts as claims.csv has them, with a row for each claim."""
    rows: dict[str, Record] = {}
    for record in records:
        first = rows.setdefault(record["claim"], record)
        if first is not record:
            first |= {f"author_{column}": text for column, text in record.items()}
    return pd.DataFrame(rows.values(), columns=COLUMNS.split())


def publish(folder: Path) -> None:
    """Bring a folder's figures and claims.csv up to date with its evidence."""
    with outputs.editing(folder / "claims.csv"):
        if not (evidence := read_evidence(folder)):
            return
        shown = list(drawings(evidence))
        files = {"claims.csv": outputs.as_csv(ledger(verdicts(evidence, shown)))}
        plots.use_style()
        for drawing in shown:
            table, content = folder / f"{drawing.name}.csv", outputs.as_csv(drawing.table)
            is_there = table.exists() and table.with_suffix(".png").exists()
            if not (is_there and table.read_bytes().splitlines() == content.splitlines()):
                files[f"{drawing.name}.png"] = plots.png(drawing.figure(), drawing.source)
                files[table.name] = content
        outputs.replace_files(folder, files)


def remarks(folder: Path) -> list[str]:
    """What a reader of the folder could otherwise miss: that its files are not all from one run."""
    evidence = read_evidence(folder)
    found = []
    if evidence and (older := len(evidence["fits"]) - len(latest(evidence["fits"]))):
        found.append(f"This folder mixes runs. claims.csv leaves out {older} older fit(s).")
    made = {prefix + name for name in CHARTS for prefix in ("", "author_") if evidence}
    for name, record in outputs.read_provenance(folder).items():
        made.update(record["figures"])
        for model, settings in record.get("changed", {}).items():
            found.append(f"In {name}, {model} has {settings}, so no claim is judged on it.")
    if left := sorted(path.name for path in folder.glob("*.png") if path.stem not in made):
        found.append(f"Left from an earlier run: {', '.join(left)}.")
    return found
