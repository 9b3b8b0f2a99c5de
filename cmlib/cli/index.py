"""The README of a figures folder: the ledger across data sets, and an index of every figure."""

import re
import shlex
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd

from cmlib.cli.chapters import standard_parameters
from cmlib.cli.settings import FLAGS, default_out
from cmlib.course.claims import CLAIMS
from cmlib.course.provenance import Record, read_provenance, remarks
from cmlib.errors import InputError
from cmlib.storage import writing

INTRODUCTION = """\
# The ledger

`cmlib index` writes this page from the folders beside it. It gives a verdict on each of the paper's
claims, for each data set. Click a verdict for its rule, its numbers and its figure.

`cub2011` is the paper's data, CUB-200-2011, as bounding-box crops. `cebab` is real restaurant
reviews (Abraham et al., 2022), `digits` is built from real handwriting, and `aviary` is generated.
A verdict is about direction, and not size. The rules are ours.

- **Untestable** means that a test got one of its controls wrong, or that there was nothing to test.
- **Relative** marks a verdict from [our relative test](../docs/measures.md#the-relative-tests),
  where the paper's literal one is untestable.
- **Also without L_int** marks a claim that holds for the control too, so the loss is not its cause.
- **†** marks a fragile verdict: moving the thresholds by a fifth, or one seed alone, changes it.
"""
RECIPES = {"ours": "our recipe", "author": "the author's recipe"}
CROPS = (
    "These commands use the official archive. The committed results came from the same photos, "
    "cropped by others and saved as JPEG again, and from Koh et al.'s own table of concepts. "
    "[The manual](../docs/data.md#the-crops-behind-our-results-on-cub-200-2011) has the details.\n"
)


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def _code(text: str) -> str:
    """Text that may hold a user's names, shown as it is."""
    text = text.replace("|", r"\|")
    return f"`` {text} ``" if "`" in text else f"`{text}`"


def _command(chapter: str, record: Record, folder: Path, standard: dict[str, Any]) -> str:
    """The command that makes this chapter's figures again."""
    name, backbone = record["dataset"], record["backbone"]
    is_folder = backbone and name not in ("aviary", "cebab", "cub", "cub-cropped")
    settings = {  # a record without `parameters` tells these
        "dataset": f"path/to/{name}" if is_folder else name.removesuffix("-cropped"),
        "profile": record["profile"],
        "crop": name == "cub-cropped",
        "n_seeds": len(record["seeds"]),
        **{key: record[key] for key in ("epochs", "image_size") if record.get(key)},
        **record.get("parameters", {}),
    }
    if name == "cub2011":
        settings |= {"dataset": "cub", "crop": True}
    words = ["cmlib", "run", chapter[:2], "--dataset", settings.pop("dataset")]
    words += ["--backbone", backbone] if backbone else []
    changed = {
        key: value
        for key, value in settings.items()
        if key not in ("backbone", "out") and value != standard.get(key)
    }
    for key, value in changed.items():
        words += [f"--{key}", value] if key in FLAGS else ["-p", key, str(value)]
    unusual = {key: value for key, value in changed.items() if key not in FLAGS}
    if folder.name != default_out(name, backbone, record["profile"], unusual).name:
        words += ["--out", f"{folder.resolve().parent.name}/{folder.name}"]
    return shlex.join(words)


def _anchor(heading: str) -> str:
    return re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-"))


def _by_recipe(row: pd.Series) -> dict[str, pd.Series]:
    """A row of claims.csv as a row for each recipe. An older table does not name its recipe."""
    recipes = {row.get("recipe", "author" if row.name == "C12" else "ours"): row}
    if row.get("author_verdict"):
        recipes["author"] = row.filter(like="author_").rename(lambda n: n.removeprefix("author_"))
    return recipes


def _verdict(row: pd.Series, anchor: str) -> str:
    notes = ["relative"] if "relative" in row["ours"] else []
    if row["verdict"] == "reproduced" and row.get("control", "").startswith("reproduced"):
        notes.append("also without L_int")
    text = f"[{row['verdict']}](#{anchor})" + (" †" if row.get("fragile") else "")
    return f"{text} ({'; '.join(notes)})" if notes else text


def _grid(ledgers: dict[str, pd.DataFrame], recipe: str) -> list[str]:
    cells: dict[str, dict[str, str]] = {}
    for folder, ledger in ledgers.items():
        for key, row in ledger.iterrows():
            if recipe in (rows := _by_recipe(row)):
                verdict = _verdict(rows[recipe], _anchor(f"{key} on {folder}"))
                cells.setdefault(folder, {})[str(key)] = verdict
    lines = [
        [f"{key}. {claim.name}", *(each.get(key, "not run") for each in cells.values())]
        for key, claim in CLAIMS.items()
        if any(key in each for each in cells.values())
    ]
    return (
        [f"## Verdicts with {RECIPES[recipe]}\n", _table(["Claim", *cells], lines)] if lines else []
    )


def _evidence(row: pd.Series, recipe: str, folder: str) -> str:
    """One verdict in a paragraph, with links to its chapter, figure and table."""
    text = f"With {RECIPES[recipe]}: **{row['verdict']}**. Measured: {row['ours']}."
    if row.get("control"):
        text += f" Control: {row['control']}."
    if row.get("fragile"):
        text += f" † Fragile: {row['fragile']}."
    if "figure" in row:
        file = f"{quote(folder)}/{row['figure']}"
        chapter = f"[Chapter {int(row['chapter'][:2])}](../notebooks/{row['chapter']}.ipynb)"
        text += f" {chapter}, [figure]({file}.png), [table]({file}.csv)."
    return text + "\n"


def _claims(ledgers: dict[str, pd.DataFrame]) -> list[str]:
    parts = ["## The claims\n"]
    for key, claim in CLAIMS.items():
        parts += [f"### {key}. {claim.name}\n", f"Our rule for “reproduced”: {claim.rule}.\n"]
        for folder, ledger in ledgers.items():
            if key in ledger.index:
                parts += [f"#### {key} on {folder}\n", f"*{claim.paper}.*\n"]
                rows = _by_recipe(ledger.loc[key])
                parts += [_evidence(row, recipe, folder) for recipe, row in rows.items()]
    return parts


def _figures(folder: Path, standard: dict[str, Any]) -> list[str]:
    address, chapters = quote(folder.name), read_provenance(folder)["chapters"]
    about = f"[provenance.json]({address}/provenance.json) names the data, seeds and versions."
    if (folder / "claims.csv").exists():
        about += f" [claims.csv]({address}/claims.csv) has the verdicts."
    parts = [
        f"### {folder.name}\n",
        about + "\n",
        *(f"{_code(text)}\n" for text in remarks(folder)),
    ]
    if any(record["dataset"] == "cub2011" for record in chapters.values()):
        parts.append(CROPS)
    for chapter, record in chapters.items():
        links = [
            f"[{name}]({address}/{name}.png) ([CSV]({address}/{name}.csv))"
            for name in record["figures"]
        ]
        parts.append(
            f"{_code(_command(chapter, record, folder, standard))} makes {', '.join(links)}.\n"
        )
    return parts


def index_page(root: Path) -> str:
    """Covers the standard runs: folders with `--` in their name hold other profiles or settings."""
    folders = sorted(p.parent for p in root.glob("*/provenance.json") if "--" not in p.parent.name)
    if not folders:
        raise InputError(f"{root} holds no folder of results. Make one with cmlib run.")
    ledgers = {
        folder.name: pd.read_csv(folder / "claims.csv", index_col="claim", keep_default_na=False)
        for folder in folders
        if (folder / "claims.csv").exists()
    }
    parts = [INTRODUCTION, *_grid(ledgers, "ours"), *_grid(ledgers, "author"), *_claims(ledgers)]
    parts.append("## Every figure, with its table\n")
    standard = standard_parameters()
    for folder in folders:
        parts += _figures(folder, standard)
    return "\n".join(parts)


def write_index(root: Path) -> Path:
    page, path = index_page(root), root / "README.md"
    with writing(path) as scratch:
        scratch.write_text(page, "utf-8")
    return path
