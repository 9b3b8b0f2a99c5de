"""A data set from what is already in memory."""

import warnings
from collections.abc import Sequence, Sized
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from cmlib.data.assembly import assemble, check_features
from cmlib.data.concepts import read_concepts, refuse_repeats
from cmlib.data.dataset import Dataset
from cmlib.data.doubts import warn_of_doubts
from cmlib.data.labels import match_class_table, number_classes, unified
from cmlib.data.splits import read_split
from cmlib.data.streams import Stream
from cmlib.data.tables import column_key
from cmlib.errors import InputError, listed, unknown


def make_dataset(
    x: Any,
    c: Any,
    y: Any,
    *,
    split: Any = None,
    concept_names: Sequence[str] | None = None,
    class_names: Sequence[str] | None = None,
    name: str = "my-data",
    seed: int = 0,
    concepts: Sequence[str] | None = None,
) -> Dataset:
    """From inputs `x` (n, ...), concepts `c` (n, k) and labels `y` (n,), matched by position.

    Each is an array, a tensor, a list or part of a DataFrame, whose columns then name the concepts.
    `concepts` chooses some of those columns. `x` may also be a torch Dataset, and `c` a class table,
    with a row for each class. With `class_names`, `y` holds those names or their places. `split`
    holds train, val or test for each sample, and what it leaves open is drawn with `seed`.
    """
    inputs, labels = _inputs(x), _frame(y, "y", one_column=True).iloc[:, 0]
    classes, targets = _classes(labels, class_names)
    table = _frame(c, "c")
    rows = np.arange(len(table))
    if len(table) <= len(labels) / 2:
        table, rows = _class_table(c, table, classes, targets, labels, class_names is not None)
    marks = _frame([""] * len(labels) if split is None else split, "split", one_column=True)
    lengths = {"x": len(inputs), "c": len(rows), "y": len(labels), "split": len(marks)}
    if len(set(lengths.values())) > 1:
        raise InputError(
            f"Each needs one row for each sample, but the lengths are {lengths}. Only c may "
            f"instead have a row for each of the {len(classes)} classes."
        )

    if concepts is not None and len(concepts):
        names_every_column = concept_names is not None and len(concept_names) == table.shape[1]
        if names_every_column and isinstance(table.columns, pd.RangeIndex):
            table, concept_names = table.set_axis(concept_names, axis=1), None
        table = _chosen(table, [concepts] if isinstance(concepts, str) else list(concepts))
    if any(str(column).lower() == "label" for column in table):
        raise InputError(
            "c has a column called label. Leave it out, or choose others with concepts=."
        )
    given = concept_names if concept_names is not None else table.columns
    numbered = isinstance(given, pd.RangeIndex)
    columns = _names([f"concept_{i}" for i in given] if numbered else given, "concept")
    if len(columns) != table.shape[1]:
        raise InputError(f"c has {table.shape[1]} columns, but there are {len(columns)} names.")
    names, known = read_concepts(placed(table, "c").set_axis(columns, axis=1))
    feature_names = column_names(x)
    if feature_names and len(feature_names) != inputs.shape[1]:  # it was one column of lists
        feature_names = []
    parts = read_split(_text(marks, "split").iloc[:, 0], targets, seed, "split")
    data = assemble(str(name), None, inputs, known[rows], targets, parts, names, classes)
    return warn_of_doubts(replace(data, feature_names=feature_names))


def column_names(values: Any) -> list[str]:
    """A DataFrame's, as text, if they all differ. Columns numbered from 0 go by position."""
    if not isinstance(values, pd.DataFrame):
        return []
    names = [str(name) for name in values.columns]
    numbered = list(values.columns) == list(range(len(names)))
    return [] if numbered or len(set(names)) < len(names) else names


def _inputs(x: Any) -> Any:
    """Rows of features become float32. Other shapes keep their type, unless it is float64."""
    if isinstance(x, torch.utils.data.Dataset):
        if not isinstance(x, Sized):
            raise InputError("x must be a Dataset with a length, whose samples can be looked up.")
        stream = Stream(x, torch.arange(len(x)))
        stream[:2].to("cpu")  # so that a Dataset that gives no tensors is refused now
        return stream
    try:
        if isinstance(x, pd.Series) and len(x) and np.ndim(x.iloc[0]) > 1:
            x = x.tolist()
        if isinstance(x, list | tuple) and x and np.ndim(x[0]) > 1:
            x = torch.stack([torch.as_tensor(each) for each in x])
        if getattr(x, "ndim", 2) <= 2:
            return check_features(_frame(x, "x").astype(np.float32).to_numpy(), "x")
        x = (
            x.detach().cpu()
            if isinstance(x, torch.Tensor)
            else torch.tensor(np.ascontiguousarray(x))
        )
    except InputError:
        raise
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"x must hold only numbers, in one shape for all samples: {error}."
        ) from error
    if (row := first_not_finite(x)) is not None:
        raise InputError(f"x, row {row} (from 0) holds NaN or infinity.")
    return x.float() if x.is_floating_point() else x


def first_not_finite(x: torch.Tensor) -> int | None:
    """The first row that holds NaN or infinity, if any does."""
    finite = x.reshape(len(x), -1).isfinite().all(1).cpu()
    return None if finite.all() else int(finite.int().argmin())


def _class_table(
    c: Any,
    table: pd.DataFrame,
    classes: list[str],
    y: np.ndarray,
    as_given: pd.Series,
    ordered: bool,
) -> tuple[pd.DataFrame, np.ndarray]:
    """A table with a row for each class, less the classes' names, and each sample's row in it.

    Without names, the rows are in the classes' order. `as_given` is y as the user wrote it, and
    `ordered` says that the user chose the order of the classes.
    """
    index = c.index if isinstance(c, pd.DataFrame | pd.Series) else table.index
    index_names_them = index.name is not None or not pd.api.types.is_numeric_dtype(index)
    naming = [column for column in table if str(column).lower() == "label"]
    if not naming and not index_names_them:
        naming = [column for column in table if _holds_the_classes(table[column], classes)]

    if naming:
        names, table = table[naming[0]], table.drop(columns=naming[0])
    elif index_names_them or not index.equals(table.index):
        names = index.to_series()
    elif len(table) != len(classes):
        return table, np.arange(len(table))
    else:
        if isinstance(c, pd.DataFrame) or not (ordered or _order_is_clear(as_given, classes)):
            warnings.warn(
                f"The class table c has no column called label, so its rows are taken for "
                f"{listed(classes)}, in that order. To choose the order, pass class_names.",
                stacklevel=3,
            )
        return table, y

    labels = pd.Series(np.array(classes)[y])
    if not set(labels) <= set(names.astype(str)) and set(as_given) <= set(names):
        labels = as_given  # the table has the classes' places, and `class_names` their names
    of_table = _text(names.to_frame(), "c").iloc[:, 0]
    of_samples = _text(labels.to_frame(), "y").iloc[:, 0]
    return table, match_class_table(of_table, of_samples, "the class table c")[1]


def _order_is_clear(labels: pd.Series, classes: list[str]) -> bool:
    """Numbers have one order. Words could be meant as they first appear, or as a category lists them."""
    if isinstance(labels.dtype, pd.CategoricalDtype):
        return [str(name) for name in labels.cat.categories] == classes
    if pd.api.types.is_numeric_dtype(labels):
        return labels.min() >= 0  # our order puts negative numbers last
    return [str(name) for name in labels.unique()] == classes


def _holds_the_classes(cells: pd.Series, classes: list[str]) -> bool:
    """With the two classes 0 and 1, any concept would seem to."""
    could_be_names = len(classes) > 2 or not pd.api.types.is_numeric_dtype(cells)
    return could_be_names and set(map(column_key, classes)) <= {column_key(str(v)) for v in cells}


def _chosen(table: pd.DataFrame, concepts: Sequence[str]) -> pd.DataFrame:
    """As in a folder, letter case and spacing do not matter."""
    columns = {column_key(str(column)): column for column in table}
    for name in concepts:
        if column_key(str(name)) not in columns:
            raise unknown("concept column", name, table.columns)
    found = [name if name in table else columns[column_key(str(name))] for name in concepts]
    return table[found].set_axis(list(concepts), axis=1)


def _frame(values: Any, name: str, one_column: bool = False) -> pd.DataFrame:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        values = (values.double() if values.is_floating_point() else values).numpy()
    if isinstance(values, list | tuple):
        values = [_untensored(row) for row in values]
    try:
        frame = pd.DataFrame(values).reset_index(drop=True)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must have a row for each sample: {error}") from error
    frame = _unnested(frame, name)
    if frame.empty or (one_column and frame.shape[1] != 1):
        wanted = "one value" if one_column else "a row"
        raise InputError(f"{name} has shape {frame.shape}, but needs {wanted} for each sample.")
    return frame


def _untensored(value: Any) -> Any:
    return value.tolist() if isinstance(value, torch.Tensor) else value


def _unnested(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    """Tensors in cells become numbers, and a lone column of lists becomes the rows."""
    for place in np.flatnonzero(frame.dtypes == "object"):
        cells = frame.iloc[:, place]
        if any(isinstance(cell, torch.Tensor) for cell in cells):
            cells = pd.Series([_untensored(cell) for cell in cells])
            frame.isetitem(place, cells)
        # A tuple may be the name of a class.
        kinds = (list, np.ndarray) if name == "y" else (list, np.ndarray, tuple)
        nested = [cell for cell in cells if isinstance(cell, kinds)]
        if not nested:
            continue
        same_length = len(nested) == len(cells) and len(set(map(len, nested))) == 1
        if frame.shape[1] == 1 and same_length and np.array(nested).dtype.kind in "biuf":
            return pd.DataFrame(np.array(nested))
        raise InputError(
            f"{name} holds lists in its column {frame.columns[place]!r}. Give each item a column of "
            "its own, with one number or word in each cell."
        )
    return frame


def placed(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    """With an index that says where each row is, for messages."""
    return frame.set_axis([f"{name}, row {row}" for row in range(len(frame))])


def _text(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    """As a CSV file would hold it, so that both are read by the same rules."""
    return placed(
        frame.astype(object).map(lambda value: "" if pd.isna(value) else str(value)), name
    )


def _names(given: Any, kind: str) -> list[str]:
    names = [str(name) for name in given]
    refuse_repeats(names, kind)
    return names


def _classes(labels: pd.Series, class_names: Sequence[str] | None) -> tuple[list[str], np.ndarray]:
    if labels.isna().any():
        raise InputError(f"y, row {labels.isna().idxmax()}: the label is missing.")
    if isinstance(labels.name, str) and labels.name in set(labels):
        warnings.warn(
            f"y holds its own name, {labels.name!r}, as a class. Is a header repeated?",
            stacklevel=3,
        )
    if isinstance(labels.dtype, pd.CategoricalDtype):
        labels = labels.astype(labels.cat.categories.dtype)
    if pd.api.types.is_float_dtype(labels):
        if (fractions := labels[labels % 1 != 0]).size:
            row, value = fractions.index[0], fractions.iloc[0]
            raise InputError(f"y, row {row}: {value} is not a class. Labels cannot be fractions.")
        labels = labels.astype(int)
    if class_names is None or labels.nunique() < 2:
        return number_classes(unified(labels.astype(str))[0], "y")
    names = _names(class_names, "class")
    y = pd.Index(names).get_indexer(pd.Index(labels.astype(str)))
    if (y < 0).any() and pd.api.types.is_numeric_dtype(labels):
        y = labels.to_numpy(int)
    if (strangers := labels[(y < 0) | (y >= len(names))]).size:
        row, value = strangers.index[0], strangers.tolist()[0]
        raise InputError(f"y, row {row}: {value!r} is not among the {len(names)} class_names.")
    return names, y
