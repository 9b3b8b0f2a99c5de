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
# Claims and figures

`cmlib index` writes this page from the folders beside it. Each PNG has the table behind it as a CSV
of the same name, and `provenance.json` names the data, seeds and versions.

`cub2011` is the paper's data, CUB-200-2011, as [bounding-box crops](../docs/data.md).
`aviary` is generated, `digits` is built from real handwriting,
`cebab` is real restaurant reviews (Abraham et al., 2022), and
`cub2010-200` and `cub2011-100` are [stand-ins](../docs/data.md) that are not distributed with this
project. On all of those, a verdict is about direction and not the exact figure.

A *control* is the same measurement without L_int. A claim is `untestable` on a data set where the
test gets a case with a known answer wrong. A verdict is *fragile*, and marked †, if it changes when
the rule's thresholds move by a fifth, or on one seed alone.
"""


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


def _evidence(claim: str, row: pd.Series, folder: Path) -> list[str]:
    """A claim's row for one data set, with links to its chapter, figure and table."""
    verdict = f"**{row['verdict']}**" + (f" († {row['fragile']})" if row.get("fragile") else "")
    links = []
    if "figure" in row:
        file = f"{quote(folder.name)}/{row['figure']}"
        chapter = f"[chapter {int(row['chapter'][:2])}](../notebooks/{row['chapter']}.ipynb)"
        links = [chapter, f"[figure]({file}.png)", f"[table]({file}.csv)"]
    return [claim, verdict, row["ours"], row.get("control", ""), ", ".join(links)]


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

    def cell(folder: str, claim: str) -> str:
        if claim not in ledgers[folder].index:
            return "not run"
        row = ledgers[folder].loc[claim]
        return f"[{row['verdict']}](#{_anchor(folder)})" + " †" * bool(row.get("fragile"))

    ledgers = {folder: ledger for folder, ledger in ledgers.items() if len(ledger)}
    verdicts = [[name, *(cell(folder, name) for folder in ledgers)] for name in CLAIMS]
    rules = [[name, c.paper, c.rule.replace("|", r"\|")] for name, c in CLAIMS.items()]
    parts = [
        INTRODUCTION,
        "## The verdicts\n",
        _table(["Claim", *ledgers], verdicts),
        "## The claims\n",
        _table(["Claim", "The paper", "Our rule for “reproduced”"], rules),
    ]
    standard = standard_parameters()
    for folder in folders:
        rows = [
            [
                _code(_command(chapter, record, folder, standard)),
                ", ".join(
                    f"[{name}]({quote(folder.name)}/{name}.png)" for name in record["figures"]
                ),
            ]
            for chapter, record in read_provenance(folder)["chapters"].items()
        ]
        parts += [f"## {folder.name}\n", *(f"{_code(remark)}\n" for remark in remarks(folder))]
        if len(ledger := ledgers.get(folder.name, pd.DataFrame())):
            evidence = [_evidence(str(claim), row, folder) for claim, row in ledger.iterrows()]
            parts.append(_table(["Claim", "Verdict", "Ours", "Control", "Evidence"], evidence))
        parts.append(_table(["Command", "Figures"], rows))
    return "\n".join(parts)


def write_index(root: Path) -> Path:
    page, path = index_page(root), root / "README.md"
    with writing(path) as scratch:
        scratch.write_text(page, "utf-8")
    return path
