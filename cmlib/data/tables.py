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

from cmlib.errors import InputError, listed

KEY_COLUMNS = ("label", "image", "split")
MAX_BYTES, MAX_COLUMNS = 500_000_000, 10_000


def plain(text: str) -> str:
    """One spelling for texts that look the same: composed accents, and single ordinary spaces."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def column_key(name: str) -> str:
    """In a column's name, letter case and spacing do not matter."""
    return plain(name).lower()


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


def _rows_from_header(text: str, label: str) -> list[tuple[int, list[str]]]:
    """Numbered non-empty rows, from the header on.

    The header is the first row that names the label's column under some delimiter. If none does, it
    is the first row, under the delimiter that gives the most columns.
    """
    candidates = []
    for delimiter in ",;\t|":
        with contextlib.suppress(csv.Error):  # the wrong delimiter can make one huge cell
            for place, (_, row) in enumerate(itertools.islice(_rows(text, delimiter), 20)):
                has_label = column_key(label) in map(column_key, row)
                if has_label or place == 0:
                    candidates.append((has_label, len(row), place, delimiter))
                if has_label:
                    break
    if not candidates:
        return []
    _, width, place, delimiter = max(candidates, key=lambda candidate: candidate[:2])
    if width > MAX_COLUMNS:
        raise csv.Error(f"it has {width:,} columns, and the limit is {MAX_COLUMNS:,}")
    return list(_rows(text, delimiter))[place:]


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


def read_table(path: Path, label: str = "label", image: str = "image") -> pd.DataFrame:
    """A table whose index says where each row is, for messages.

    The columns with the given names become `label` and `image`. Those with no name are left out.
    """
    try:
        if (size := path.stat().st_size) > MAX_BYTES:
            raise csv.Error(f"it has {size:,} bytes, and the limit is {MAX_BYTES:,}")
        rows = _rows_from_header(_read_text(path), label)
    except (OSError, csv.Error) as error:
        raise InputError(f"Cannot read {path} as a CSV file: {error}.") from error
    if not rows:
        raise InputError(f"{path} has no header row with a {label!r} column.")
    header_line, as_written = rows[0]
    header = [_column_name(name) for name in as_written]
    header = _renamed(_renamed(header, label, "label"), image, "image")
    named = [index for index, name in enumerate(header) if name]
    for index in named:
        if header[index] in header[:index]:
            raise InputError(f"{path}, line {header_line}: column {header[index]!r} appears twice.")

    cells = {}
    for line, row in rows[1:]:
        if "label" in header and any(row[len(header) :]):
            raise InputError(f"{path}, line {line}: {len(row)} cells under {len(header)} columns.")
        if [cell.lstrip("\ufeff") for cell in row] == as_written:  # two files were joined
            warnings.warn(
                f"{path}, line {line} repeats the header, so {label!r} is not read as a class. The "
                "line is left out.",
                stacklevel=2,
            )
            continue
        cells[f"{path}, line {line}"] = [row[index] if index < len(row) else "" for index in named]
    if "label" in header and not cells:
        raise InputError(f"{path} has a header but no rows.")
    table = pd.DataFrame(list(cells.values()), list(cells), [header[i] for i in named], dtype=str)
    if "label" in table and (table["label"] == "").any():
        raise InputError(f"{(table['label'] == '').idxmax()}: the label is empty.")
    return table


def _renamed(header: list[str], given: str, ours: str) -> list[str]:
    """Another column that is called `ours` makes way for the given one."""
    if column_key(given) == ours:
        return header
    header = [f"{name} (not chosen)" if name == ours else name for name in header]
    return [ours if column_key(name) == column_key(given) else name for name in header]


def no_such_column(path: Path, table: pd.DataFrame, name: str) -> str:
    return f"{path} has no header row with a {name!r} column. Its columns are {listed(table, 40)}."
