"""From a column of labels to classes."""

import re
import warnings

import numpy as np
import pandas as pd

from cmlib.data.concepts import MISSING
from cmlib.data.tables import natural, plain
from cmlib.errors import InputError, listed


def unified(*columns: pd.Series) -> list[pd.Series]:
    """The columns, with one spelling for labels that differ only in how they were saved."""

    def key(label: str) -> str:
        return re.sub(r"^(-?\d+)\.0+$", r"\1", plain(label))  # 1.0 is 1

    spellings = sorted(pd.concat(columns).unique(), key=lambda s: (s != key(s), len(s), s))
    plainest = {key(label): label for label in reversed(spellings)}
    return [column.map({label: plainest[key(label)] for label in spellings}) for column in columns]


def number_classes(labels: pd.Series, source: object) -> tuple[list[str], np.ndarray]:
    """The class names, with class 2 before class 10, and each label's place among them."""
    names = sorted(labels.unique(), key=natural)
    if len(names) < 2:
        raise InputError(f"{source} has a single class, {names[0]!r}: nothing to predict.")
    for doubt in _doubts(pd.Series(names, dtype=object), len(labels)):
        warnings.warn(doubt, stacklevel=2)
    return names, pd.Index(names).get_indexer(pd.Index(labels))


def _doubts(names: pd.Series, n_samples: int) -> list[str]:
    doubts, lower = [], names.str.lower()
    if len(alike := names[lower.duplicated(keep=False)]):
        doubts.append(f"These classes differ only in letter case, and stay apart: {listed(alike)}.")
    if len(blanks := names[lower.isin(MISSING)]):
        doubts.append(
            f"The label {listed(blanks)} is read as a class. If it marks a missing label, remove "
            "those rows."
        )
    numbers = pd.to_numeric(names.str.replace(",", "."), errors="coerce")
    measured = len(names) > n_samples / 4 or (numbers % 1 > 0).any()
    if numbers.notna().all() and len(names) > 20 and measured:
        doubts.append(
            f"The labels are {len(names)} different numbers in {n_samples} rows, which looks like "
            "regression. Each is read as a class of its own, so cut them into a few ranges first."
        )
    return doubts


def match_class_table(
    table_labels: pd.Series, labels: pd.Series, table_name: str
) -> tuple[pd.Series, np.ndarray]:
    """The samples' labels as the class table spells them, and each sample's row in that table."""
    labels, table_labels = unified(labels, table_labels)
    if (repeated := table_labels[table_labels.duplicated()]).size:
        raise InputError(f"{repeated.index[0]}: class {repeated.iloc[0]!r} appears twice.")
    rows = pd.Index(table_labels).get_indexer(pd.Index(labels))
    if (lacking := labels[rows < 0]).size:
        raise InputError(f"{lacking.index[0]}: {lacking.iloc[0]!r} has no row in {table_name}.")
    return labels, rows
