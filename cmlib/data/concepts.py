"""From columns of text to concepts. A column of words becomes a group of exclusive values."""

import math
import re
import warnings
from collections.abc import Iterable

import numpy as np
import pandas as pd

from cmlib.data.tables import natural, plain
from cmlib.errors import InputError, listed

TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
MISSING = {"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null"}
NONE = "none"  # missing among numbers, but a value among words such as "mild" and "severe"
MAX_VALUES = 100  # a column with more different words than this is free text, or an id


def read_concepts(table: pd.DataFrame) -> tuple[list[str], np.ndarray]:
    """The concepts' names, and their values (n, k) from 0 to 1, with NaN for a missing label."""
    names: list[str] = []
    blocks: list[np.ndarray] = [np.empty((len(table), 0), np.float32)]
    for name, column in table.items():
        if pd.api.types.is_numeric_dtype(column):  # from an array: most need no reading
            values = column.to_numpy(np.float32, na_value=np.nan)
            if not ((values < 0) | (values > 1)).any():
                values = np.where(np.isnan(values), np.nan, values)  # one kind of NaN
                names.append(str(name))
                blocks.append(values[:, None])
                continue
        cells = column.astype(object).map(lambda cell: "" if pd.isna(cell) else str(cell))
        cells = cells.map({cell: plain(cell).lower() for cell in cells.unique()})
        numbers = {cell: _number(cell) for cell in cells.unique()}
        if _is_a_rating(column, numbers.values()):
            group, block = _one_hot(str(name), cells.str.removesuffix(".0"))
        elif None in numbers.values():
            group, block = _words(str(name), cells)
        else:
            group, block = [str(name)], _numbers(str(name), cells, cells.map(numbers).astype(float))
        names += group
        blocks.append(block)
    refuse_repeats(names, "concept")
    return names, np.hstack(blocks).astype(np.float32)


def refuse_repeats(names: list[str], kind: str) -> None:
    if (repeated := pd.Index(names)[pd.Index(names).duplicated()]).size:
        raise InputError(f"The {kind} {repeated[0]!r} appears twice.")


def _is_a_rating(column: pd.Series, numbers: Iterable[float | None]) -> bool:
    """A pandas category whose numbers cannot be degrees of one concept, such as 1 to 5."""
    found = {number for number in numbers if number is not None and not math.isnan(number)}
    are_degrees = found == {-1, 1} or found == {-1} or all(0 <= number <= 1 for number in found)
    return isinstance(column.dtype, pd.CategoricalDtype) and not are_degrees


def _number(cell: str) -> float | None:
    if cell in MISSING or cell == NONE:
        return math.nan
    if cell == "inf":  # as in "inf" and "sup"
        return None
    cell = re.sub(
        r"^tensor\(\[?([^][,]*)\]?(, \w+=.*)?\)$", r"\1", cell
    )  # as a tensor is written to a file
    try:
        return TRUTH[cell] if cell in TRUTH else float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return None


def _numbers(name: str, cells: pd.Series, values: pd.Series) -> np.ndarray:
    found = set(values.dropna())
    if -1 in found and found <= {-1, 0, 1}:
        if 0 in found:
            raise InputError(
                f"{(values == -1).idxmax()}: {name} holds both -1 and 0, which is ambiguous: either "
                "could mean absent, and the other unsure. Write 0 for absent and 1 for present. For "
                '"unsure", leave the cell empty, or write 0.5.'
            )
        values = values.clip(lower=0)
    if (outside := cells[(values < 0) | (values > 1)]).size:
        raise InputError(
            f"{outside.index[0]}: {name} is {outside.iloc[0]!r}, but a concept must be a number "
            "from 0 to 1, or a word. "
            "To turn a measurement into concepts, compare it with a threshold and write yes or no, "
            "or cut it into ranges and name them, such as low, normal and high. "
            "Write codes as words too, or in a DataFrame, make their column a category."
        )
    return values.to_numpy()[:, None]


def _words(name: str, cells: pd.Series) -> tuple[list[str], np.ndarray]:
    words = sorted(set(cells) - MISSING, key=natural)
    others = [word for word in words if _number(word) is None]
    if any(_number(word) is not None and word not in (*TRUTH, NONE) for word in words):
        raise InputError(
            f"{(cells == others[0]).idxmax()}: {name} is {others[0]!r}, but other rows hold numbers. "
            "Use only numbers from 0 to 1 or only words, and leave a missing label empty."
        )
    names, values = _one_hot(name, cells)
    if all(re.fullmatch(r"(tensor\()?\[[-\d.,\s]*\]\)?", word) for word in words):
        warnings.warn(
            f"{name} holds lists, such as {words[0]!r}, and each is read as one value. If its items "
            "are concepts, give each a column of its own.",
            stacklevel=2,
        )
    if sum(word in TRUTH for word in words) > 1:
        warnings.warn(
            f"{name} holds {listed(others)} beside yes and no, so it is read as a group of "
            f"{len(words)} values. If that means a missing label, leave the cell empty.",
            stacklevel=2,
        )
    if (dashes := {"-", "--", "–", "—"} & set(words)) and "+" not in words:
        warnings.warn(
            f"{name} holds {listed(dashes)}, which is read as a value. If it means a missing label, "
            "leave the cell empty.",
            stacklevel=2,
        )
    return names, values


def _one_hot(name: str, cells: pd.Series) -> tuple[list[str], np.ndarray]:
    known = ~cells.isin(MISSING)
    words = sorted(cells[known].unique(), key=natural)
    if len(words) > MAX_VALUES:
        raise InputError(
            f"{name} holds {len(words)} different words, such as {listed(words[:2])}, so it looks "
            f"like an id or free text. A concept may have {MAX_VALUES} values."
        )
    one_hot = cells.to_numpy(object)[:, None] == np.array(words, object)
    group = name.removeprefix("concept::").replace("::", " ")
    with_gaps = np.where(known.to_numpy()[:, None], one_hot, np.nan)
    return [f"{group}::{word}" for word in words], with_gaps
