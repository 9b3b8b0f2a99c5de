"""The README of a figures folder: the ledger across data sets, and an index of every figure."""

from pathlib import Path

import pandas as pd

from cmlib.claims import CLAIMS
from cmlib.errors import InputError
from cmlib.results import read_provenance
from cmlib.storage import writing

INTRODUCTION = """\
# Claims and figures

`cmlib index` writes this page from the folders beside it. Each PNG has the table behind it as a CSV
of the same name, and `provenance.json` names the data, seeds and versions.

Only `cub` is the paper's data. `aviary` is generated, `digits` is built from real handwriting, and
`cub2010-200` and `cub2011-100` are [stand-ins](../docs/data.md) that are not distributed with this
project. On all of those, a verdict is about direction and not the exact figure.
"""


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def _command(chapter: str, record: dict) -> str:
    dataset, backbone = record["dataset"], record["backbone"]
    if dataset == "cub-cropped":
        dataset = "cub -p crop True"
    elif backbone and dataset != "cub":
        dataset = f"path/to/{dataset}"
    return f"cmlib run {chapter[:2]} --dataset {dataset}" + (
        f" --backbone {backbone}" * bool(backbone)
    )


def index_page(root: Path) -> str:
    """Covers the standard runs: folders with `--` in their name hold other profiles or settings."""
    folders = sorted(p.parent for p in root.glob("*/provenance.json") if "--" not in p.parent.name)
    if not folders:
        raise InputError(f"{root} holds no folder of results. Make one with cmlib run.")
    ledgers = {
        folder.name: pd.read_csv(folder / "claims.csv", index_col="claim")
        for folder in folders
        if (folder / "claims.csv").exists()
    }

    def cell(ledger: pd.DataFrame, claim: str) -> str:
        if claim not in ledger.index:
            return "not run"
        return f"**{ledger['verdict'][claim]}**: {ledger['ours'][claim]}"

    verdicts = [[name, *(cell(ledger, name) for ledger in ledgers.values())] for name in CLAIMS]
    rules = [[name, c.paper, c.rule.replace("|", r"\|")] for name, c in CLAIMS.items()]
    parts = [
        INTRODUCTION,
        "## The claims\n",
        _table(["Claim", "The paper", "Our rule for “reproduced”"], rules),
        "## The verdicts\n",
        _table(["Claim", *ledgers], verdicts),
    ]
    for folder in folders:
        rows = [
            [
                f"`{_command(chapter, record)}`",
                ", ".join(f"[{name}]({folder.name}/{name}.png)" for name in record["figures"]),
            ]
            for chapter, record in read_provenance(folder)["chapters"].items()
        ]
        parts += [f"## {folder.name}\n", _table(["Command", "Figures"], rows)]
    return "\n".join(parts)


def write_index(root: Path) -> Path:
    page, path = index_page(root), root / "README.md"
    if path.exists() and "`cmlib index` writes this page" not in path.read_text("utf-8", "replace"):
        raise InputError(f"{path} was not written by cmlib index, so it is left as it is.")
    with writing(path) as scratch:
        scratch.write_text(page, "utf-8")
    return path
