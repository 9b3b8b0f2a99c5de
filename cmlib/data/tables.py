"""Read a CSV file as people and spreadsheets save it. Every cell stays text."""

import codecs
import csv
import io
import math
from pathlib import Path

import numpy as np
import pandas as pd

from cmlib.errors import InputError

TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none"}
KEY_COLUMNS = ("label", "image", "split")


def _decode(raw: bytes) -> str:
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return raw.decode("utf-16")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        return raw.decode("cp1252")


def _rows_from_header(text: str) -> list[tuple[int, list[str]]]:
    """Numbered non-empty rows, from the first that has a `label` cell under some delimiter."""
    found = []
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter,
                            skipinitialspace=True)  # fmt: skip
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        rows = [(line, row) for line, row in rows if any(row)]
        for start, (_, row) in enumerate(rows[:20]):
            if "label" in map(str.lower, row):
                found.append(rows[start:])
                break
    return max(found, key=lambda rows: len(rows[0][1]), default=[])


def read_table(path: Path) -> pd.DataFrame:
    """A table with a `label` column, indexed by line number. Unnamed columns are left out."""
    try:
        rows = _rows_from_header(_decode(path.read_bytes()))
    except (OSError, UnicodeError, csv.Error) as error:
        raise InputError(f"Cannot read {path} as a CSV file: {error}.") from error
    if not rows:
        raise InputError(f"{path} has no header row with a 'label' column.")
    header = [name.lower() if name.lower() in KEY_COLUMNS else name for name in rows[0][1]]
    named = [index for index, name in enumerate(header) if name]
    for index in named:
        if header[index] in header[:index]:
            raise InputError(f"{path}, line {rows[0][0]}: column {header[index]!r} appears twice.")
    if len(rows) == 1:
        raise InputError(f"{path} has a header but no rows.")
    cells = {}
    for line, row in rows[1:]:
        if any(row[len(header) :]):
            raise InputError(f"{path}, line {line}: {len(row)} cells under {len(header)} columns.")
        cells[line] = [row[index] if index < len(row) else "" for index in named]
    table = pd.DataFrame(list(cells.values()), list(cells), [header[i] for i in named], dtype=str)
    if (unlabelled := table.index[table["label"] == ""]).size:
        raise InputError(f"{path}, line {unlabelled[0]}: the label is empty.")
    return table


def _concept_value(cell: str) -> float | None:
    cell = cell.lower()
    if cell in MISSING:
        return math.nan
    try:
        value = TRUTH[cell] if cell in TRUTH else float(cell.replace(",", "."))
    except ValueError:
        return None
    return value if 0 <= value <= 1 else None


def concept_values(table: pd.DataFrame, path: Path) -> np.ndarray:
    """Every column as float32 in [0, 1], with NaN for an empty cell."""
    values = np.empty(table.shape, np.float32)
    for index, (name, column) in enumerate(table.items()):
        parsed = {cell: _concept_value(cell) for cell in column.unique()}
        for cell, value in parsed.items():
            if value is None:
                raise InputError(
                    f"{path}, line {(column == cell).idxmax()}: {name} is {cell!r}, "
                    "but a concept must be a number from 0 to 1."
                )
        values[:, index] = column.map(parsed)
    return values
