"""From columns to concepts, and which of them a user's `concepts=` means."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from cmlib.errors import InputError, listed, unknown

TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
MISSING = {"", "?", ".", "-", "--", "–", "—", "na", "n/a", "n.a.", "nan", "null", "no majority"}
MISSING |= {"<na>", "\\n", "#n/a", "#null!", "#value!", "#div/0!"}  # as programs export a gap
# A class may have one of these names, but a concept's value never does.
NO_VALUE = (
    r"\[?not[ _-]?(available|applicable|recorded|reported|assessed|measured|tested|known|specified|"
    r"provided|annotated|labell?ed)\]?|unlabell?ed|no[ _-]?data|missing[ _-](value|data|label)|#\w+[!?]"
)
MINUS_ONE, ZERO = (-1, "-1", "-1.0", "-1,0"), (0, "0", "0.0", "0,0")
UNSURE = 'Write 0 for absent. For "unsure" or "missing", leave the cell empty.'
MAX_VALUES = 100  # a column with more different words than this is free text, or an id


def plain(text: str) -> str:
    """One spelling for texts that look the same: composed accents, and single ordinary spaces."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def column_key(name: str) -> str:
    """In a column's name, letter case and spacing do not matter."""
    return plain(name).lower()


def natural(name: str) -> tuple[list[str | int], str]:
    """A key that sorts "class 2" before "class 10"."""
    return [int(p) if i % 2 else p for i, p in enumerate(re.split(r"(\d+)", name))], name


def take(table: pd.DataFrame, name: str) -> pd.Series | None:
    """Remove the column with this name from the table and return it, if there is one."""
    found = [column for column in table if column_key(column) == column_key(name)]
    return table.pop(name if name in found else found[0]) if found else None


def group_of(concept: str) -> str:
    """`group::value` belongs to `group`. `concept::name` and a bare name stand alone."""
    group, _, value = concept.partition("::")
    return value if group == "concept" and value else group


def as_choice(concepts: str | Iterable[str] | None) -> list[str]:
    """The names in `concepts=`. A text is a line of CSV, so a name with a comma needs quotes."""
    if isinstance(concepts, str):
        cells = next(csv.reader([concepts.strip()], skipinitialspace=True))
        return [cell.strip() for cell in cells if cell.strip()]
    return [] if concepts is None else [str(name) for name in concepts]


def choose(choice: list[str], concepts: Sequence[str], columns: Sequence[str] = ()) -> list[int]:
    """The places of the chosen concepts, in the order given. `columns` are only suggested."""
    places = []
    for name in choice:
        if not (meant := _meant(name, concepts)):
            valid = [*map(group_of, [*concepts, *columns]), *concepts, *columns]
            raise unknown("concept or group", name, dict.fromkeys(valid))
        places += meant
    return list(dict.fromkeys(places))


def chosen_columns(choice: Sequence[str], columns: Sequence[str]) -> dict[str, str]:
    """The columns that hold the chosen concepts, each with the name that it was asked for by."""
    found = {}
    for name in choice:
        for place in _meant(name, columns) or _meant(group_of(name), columns):
            column = columns[place]
            found[column] = name if column_key(name) == column_key(column) else column
    return found


def _meant(name: str, concepts: Sequence[str]) -> list[int]:
    """A name means a concept or its group. An exact match comes before another spelling."""
    names = list(enumerate((concept, group_of(concept)) for concept in concepts))
    exact = [place for place, own in names if name in own]
    return exact or [place for place, own in names if _key(name) in map(_key, own)]


def _key(name: str) -> str:
    return column_key(name).removeprefix("concept::").replace("::", " ")


def is_missing(cells: pd.Series) -> pd.Series:
    """For cells of text. Beside a plus, a minus is a value."""
    return cells.str.lower().isin(MISSING - {"-"} if "+" in set(cells) else MISSING)


def as_text(column: pd.Series) -> pd.Series:
    """As a CSV file would hold it, so that files and arrays are read by the same rules."""
    return column.astype(object).where(column.notna(), "").map(str)


def read_concepts(table: pd.DataFrame, wanted: dict[str, str] | None = None) -> pd.DataFrame:
    """A column for each concept, with values from 0 to 1, and NaN for a missing label.

    `wanted` maps the columns to read to their names. By default, all are read.
    """
    own = table if wanted is None else table.filter(wanted).rename(columns=wanted)
    if own.isin(MINUS_ONE).any(axis=None):
        # In CelebA, -1 is absent. In CheXpert it is unsure, as any column with a 0 gives away.
        unsure = table.isin(MINUS_ONE).any() & table.isin(ZERO).any() & (table.nunique() <= 4)
        if unsure.any():
            raise InputError(f"-1 is ambiguous here, as {unsure.idxmax()} also has 0. {UNSURE}")
    read = [_read_column(str(name), column) for name, column in own.items()]
    return pd.concat([table[[]], *read], axis=1)


def _read_column(name: str, column: pd.Series) -> pd.DataFrame:
    """Numbers are one concept. Words are a group, with a concept for each word."""
    if pd.api.types.is_numeric_dtype(column):
        return _degrees(name, column.astype(float))
    cells = as_text(column)
    cells = cells.map({cell: column_key(cell) for cell in cells.unique()})
    written = set(cells)  # beside "available", "not available" is a value
    gaps = [c for c in written if re.fullmatch(NO_VALUE, c) and c[len("not ") :] not in written]
    cells = cells.mask(is_missing(cells) | cells.isin(gaps))
    numbers = {cell: _number(cell) for cell in cells.dropna().unique()}
    words = [cell for cell, number in numbers.items() if number is None]
    if not words:
        values = cells.map(numbers).astype(float)
        if column.dtype != "category" or values.dropna().abs().isin([0, 1]).all():
            return _degrees(name, values)
        cells = cells.str.removesuffix(".0")  # a category's numbers are its values, as 1 to 5 are
    elif len(TRUTH.keys() & numbers) > 1 or numbers.keys() - {*words, *TRUTH, "none"}:
        raise InputError(
            f"{(cells == words[0]).idxmax()}: {name} is {words[0]!r}, but other rows hold numbers, "
            "or yes and no. If that is a missing label, leave the cell empty. If it is a value of "
            "its own, write all values as words, such as present and absent."
        )
    words = sorted(cells.dropna().unique(), key=natural)
    if len(words) > MAX_VALUES or re.fullmatch(r"\[.*\]|(tensor)?\(.*\)", words[0]):
        raise InputError(
            f"{name} holds {listed(words, 2)}, which looks like ids, lists or free text. A concept "
            f"has one number in each cell, or one of at most {MAX_VALUES} words."
        )
    group = name.removeprefix("concept::").replace("::", " ")
    one_hot = pd.DataFrame({f"{group}::{word}": cells == word for word in words}, dtype=float)
    return one_hot.mask(cells.isna(), axis=0)


def _number(cell: str) -> float | None:
    """None for a word. "none" is a gap among numbers, and a value beside "mild" and "severe"."""
    digits = cell.replace(",", ".").replace("−", "-").removesuffix("%").strip()
    if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", digits):
        return float(digits) / (100 if cell.endswith("%") else 1)
    return np.nan if cell == "none" else TRUTH.get(cell)


def _degrees(name: str, values: pd.Series) -> pd.DataFrame:
    if values.dropna().abs().eq(1).all():  # as in CelebA
        values = values.clip(lower=0)
    if (outside := values[(values < 0) | (values > 1)]).size:
        raise InputError(
            f"{outside.index[0]}: {name} is {outside.iloc[0]:g}, but a concept must be from 0 to 1, or "
            "only ever -1 and 1. Write ratings and codes as words, and leave a missing label empty."
        )
    return values.fillna(np.nan).to_frame(name)  # one kind of NaN, since we hash the bytes
