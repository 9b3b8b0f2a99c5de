"""Read a CSV file as people and spreadsheets save it. Every cell stays text."""

import codecs
import contextlib
import csv
import io
import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from cmlib.errors import InputError

TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none"}
KEY_COLUMNS = ("label", "image", "split")
MAX_BYTES, MAX_COLUMNS = 500_000_000, 10_000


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
        rows = _rows(text, delimiter)
        with contextlib.suppress(csv.Error):  # the wrong delimiter can make one huge cell
            for line, row in itertools.islice(rows, 20):
                if "label" in map(str.lower, row):
                    found.append(((line, row), rows))
                    break
    if not found:
        return []
    header, rest = max(found, key=lambda pair: len(pair[0][1]))
    if len(header[1]) > MAX_COLUMNS:
        raise csv.Error(f"it has {len(header[1]):,} columns, and the limit is {MAX_COLUMNS:,}")
    return [header, *rest]


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield reader.line_num, cells


def _column_name(name: str) -> str:
    """Empty for a column without a name, which pandas calls `Unnamed: 0` once it has read it."""
    if re.fullmatch(r"unnamed: \d+(\.\d+)?", name, re.IGNORECASE):
        return ""
    first, *rest = (part.strip() for part in name.split("::"))
    is_ours = first.lower() == "concept" if rest else first.lower() in KEY_COLUMNS
    return "::".join([first.lower() if is_ours else first, *rest])


def read_table(path: Path) -> pd.DataFrame:
    """A table with a `label` column, indexed by line number. Unnamed columns are left out."""
    try:
        if (size := path.stat().st_size) > MAX_BYTES:
            raise csv.Error(f"it has {size:,} bytes, and the limit is {MAX_BYTES:,}")
        rows = _rows_from_header(_decode(path.read_bytes()))
    except (OSError, UnicodeError, csv.Error) as error:
        raise InputError(f"Cannot read {path} as a CSV file: {error}.") from error
    if not rows:
        raise InputError(f"{path} has no header row with a 'label' column.")
    header = [_column_name(name) for name in rows[0][1]]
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


def concept_values(table: pd.DataFrame, source: object, row: str = "line") -> np.ndarray:
    """Every column as float32 in [0, 1], with NaN for an empty cell."""
    values = np.empty(table.shape, np.float32)
    for index, (name, column) in enumerate(table.items()):
        parsed = {cell: _concept_value(cell) for cell in column.unique()}
        for cell, value in parsed.items():
            if value is None:
                raise InputError(
                    f"{source}, {row} {(column == cell).idxmax()}: {name} is {cell!r}, "
                    "but a concept must be a number from 0 to 1."
                )
        values[:, index] = column.map(parsed)
    return values
