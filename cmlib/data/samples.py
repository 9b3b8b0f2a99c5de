"""Finding a folder's table of samples: samples.csv, or one table for each split."""

import re
from pathlib import Path

import pandas as pd

from cmlib.data.dataset import SPLITS
from cmlib.data.splits import NUMBERED, SPLIT_NAMES
from cmlib.data.tables import column_key, read_table
from cmlib.errors import InputError, listed

TABLES = (".csv", ".tsv")


def visible_files(folder: Path) -> list[Path]:
    """Without hidden files, and the lock files that a spreadsheet leaves."""
    return sorted(f for f in folder.glob("*") if f.is_file() and f.name[0] not in ".~")


def find_samples(source: Path) -> dict[Path, str]:
    """Each table of samples, and the split that its name gives it, if any. Empty if there is none."""
    if source.is_file():
        return {source: ""} if source.suffix.lower() in TABLES else {}
    tables = [file for file in visible_files(source) if file.suffix.lower() in TABLES]
    for file in (source / "samples.csv", *tables):
        if file.stem.lower() == "samples" and file.is_file():
            return {file: ""}
    found: dict[Path, str] = {}
    for split in SPLITS:
        files = [file for file in tables if _split_of(file, tables) == split]
        if len(files) > 1:
            raise InputError(
                f"{source} has several {split} tables: {listed(f.name for f in files)}. Keep one."
            )
        found |= dict.fromkeys(files, split)
    return found if "train" in found.values() else {}


def _split_of(file: Path, tables: list[Path]) -> str | None:
    """That is "test" for cells_test, cellsTest, and cellstest beside cellstrain. Not for latest."""
    stems, stem = {table.stem.lower() for table in tables}, file.stem.lower()
    for name, split in SPLIT_NAMES.items():
        start = stem.removesuffix(name)
        if start != stem and {f"{start}train", f"{start}test"} <= stems:
            return split
    last_word = "".join(re.findall(r"[A-Z]?[a-z]+$|[A-Z]+$", file.stem))
    return SPLIT_NAMES.get(last_word.lower())


def read_samples(files: dict[Path, str], label: str, image: str) -> pd.DataFrame:
    """The tables as one, with a `split` column."""
    tables: list[pd.DataFrame] = []
    for file, split in files.items():
        table = read_table(file, label, image)
        if tables:  # letter case and spacing may differ from the first table's
            first = {column_key(name): name for name in tables[0]}
            table = table.rename(
                columns={n: first.get(column_key(n), n) for n in table if n not in tables[0]}
            )
            if table.columns.has_duplicates:
                name = table.columns[table.columns.duplicated()][0]
                raise InputError(f"{file}: column {name!r} appears twice, in two spellings.")
        marks = table.get("split", pd.Series("", table.index, dtype=str))
        agreeing = [
            name for name, meant in (SPLIT_NAMES | NUMBERED).items() if meant in ("", split)
        ]
        if split and (wrong := ~marks.str.lower().isin(agreeing)).any():
            place = wrong.idxmax()
            raise InputError(
                f"{place}: split is {marks[place]!r}, but the file's name says {split}."
            )
        tables.append(table.assign(split=split or marks))
    return pd.concat(tables)
