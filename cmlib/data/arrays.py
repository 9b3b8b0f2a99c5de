"""A data set from what is already in memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from cmlib.data.assembly import assemble, check_features, number_classes
from cmlib.data.dataset import Dataset
from cmlib.data.splits import read_split
from cmlib.data.tables import concept_values
from cmlib.errors import InputError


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
) -> Dataset:
    """From features `x` (n, d), concepts `c` (n, k) and labels `y` (n,), matched by position.

    Each is an array, a tensor, a list or part of a DataFrame, whose columns then name the concepts.
    With `class_names`, `y` holds those names or their places. `split` holds train, val or test for
    each sample, and what it leaves open is drawn with `seed`.
    """
    features, concepts, labels = _frame(x, "x"), _frame(c, "c"), _frame(y, "y", one_column=True)
    marks = _frame([""] * len(labels) if split is None else split, "split", one_column=True)
    lengths = {"x": len(features), "c": len(concepts), "y": len(labels), "split": len(marks)}
    if len(set(lengths.values())) > 1:
        raise InputError(f"Each needs one row for each sample, but the lengths are {lengths}.")
    try:
        values = check_features(features.astype(np.float32).to_numpy(), "x")
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"x must hold only numbers: {error}.") from error

    given = concept_names if concept_names is not None else concepts.columns
    numbered = isinstance(given, pd.RangeIndex)
    names = _names([f"concept_{i}" for i in given] if numbered else given, "concept")
    if len(names) != concepts.shape[1]:
        raise InputError(f"c has {concepts.shape[1]} columns, but there are {len(names)} names.")
    known = concept_values(_text(concepts).set_axis(names, axis=1), "c", "row")
    classes, targets = _classes(labels.iloc[:, 0], class_names)
    parts = read_split(_text(marks).iloc[:, 0], targets, seed, "split", "row")
    return assemble(str(name), None, values, known, targets, parts, names, classes)


def _frame(values: Any, name: str, one_column: bool = False) -> pd.DataFrame:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        values = (values.double() if values.is_floating_point() else values).numpy()
    try:
        frame = pd.DataFrame(values).reset_index(drop=True)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must have a row for each sample: {error}") from error
    if frame.empty or (one_column and frame.shape[1] != 1):
        wanted = "one value" if one_column else "a row"
        raise InputError(f"{name} has shape {frame.shape}, but needs {wanted} for each sample.")
    return frame


def _text(frame: pd.DataFrame) -> pd.DataFrame:
    """As a CSV file would hold it, so that both are read by the same rules."""
    return frame.astype(object).map(lambda value: "" if pd.isna(value) else str(value))


def _names(given: Any, kind: str) -> list[str]:
    names = pd.Index([str(name) for name in given])
    for name in names[names.duplicated()]:
        raise InputError(f"The {kind} {name!r} appears twice.")
    return list(names)


def _classes(labels: pd.Series, class_names: Sequence[str] | None) -> tuple[list[str], np.ndarray]:
    for row in labels.index[labels.isna()]:
        raise InputError(f"y, row {row}: the label is missing.")
    if pd.api.types.is_float_dtype(labels):
        for row, value in labels[labels % 1 != 0].items():
            raise InputError(f"y, row {row}: {value} is not a class. Labels cannot be fractions.")
        labels = labels.astype(int)
    names, y = number_classes(labels.astype(str), "y")
    if class_names is None:
        return names, y
    names = _names(class_names, "class")
    y = pd.Index(names).get_indexer(pd.Index(labels.astype(str)))
    if (y < 0).any() and pd.api.types.is_numeric_dtype(labels):
        y = labels.to_numpy(int)
    for row, value in labels[(y < 0) | (y >= len(names))].items():
        raise InputError(f"y, row {row}: {value!r} is not among the {len(names)} class_names.")
    return names, y
