"""Read a CSV file as people and spreadsheets save it. Every cell stays text."""

import contextlib
import csv
import io
import itertools
import re
import unicodedata
import warnings
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from bs4 import UnicodeDammit

from cmlib.errors import InputError

KEY_COLUMNS = ("label", "image", "split")
MAX_BYTES, MAX_COLUMNS = 500_000_000, 10_000


def plain(text: str) -> str:
    """One spelling for texts that look the same: composed accents, and single ordinary spaces."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def natural(name: str) -> tuple[list[str | int], str]:
    """A key that sorts "class 2" before "class 10"."""
    return [int(p) if i % 2 else p for i, p in enumerate(re.split(r"(\d+)", name))], name


def _read_text(path: Path) -> str:
    # Latin-1 has a character for every byte, so names that differ always stay apart.
    decoded = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252", "latin-1"])
    if not (encoding := decoded.original_encoding or "utf-8").startswith("utf"):
        warnings.warn(
            f"{path.name} is not UTF-8, so it was read as {encoding}. If its names look wrong, "
            'save it as "CSV UTF-8".',
            stacklevel=2,
        )
    return decoded.unicode_markup or ""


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
    """A table with a `label` column, whose index says where each row is, for messages.

    Columns without a name are left out.
    """
    try:
        if (size := path.stat().st_size) > MAX_BYTES:
            raise csv.Error(f"it has {size:,} bytes, and the limit is {MAX_BYTES:,}")
        rows = _rows_from_header(_read_text(path))
    except (OSError, csv.Error) as error:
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
        cells[f"{path}, line {line}"] = [row[index] if index < len(row) else "" for index in named]
    table = pd.DataFrame(list(cells.values()), list(cells), [header[i] for i in named], dtype=str)
    if (unlabelled := table.index[table["label"] == ""]).size:
        raise InputError(f"{unlabelled[0]}: the label is empty.")
    return table
