"""The one way from a table of samples to a data set: its classes, its concepts and its split.

Much that reads without an error would still mislead, so each step checks what it is given.
"""

import math
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from cmlib.core.interface import Split
from cmlib.data import concepts
from cmlib.data.dataset import SPLITS, Dataset
from cmlib.data.photos import Album
from cmlib.errors import InputError, listed, refuse_repeats
from cmlib.storage import digest

# The labels, and the other columns. The index names each row's line.
Table = tuple[pd.Series, pd.DataFrame]
SPLIT_NAMES = {name: name for name in SPLITS} | {"training": "train", "testing": "test"}
SPLIT_NAMES |= dict.fromkeys(["valid", "validation", "dev", "development"], "val")
# The words in which public tables name a split, or write its values: is_train, kfold, PublicTest
SPLIT_WORD = r"(is)?(train|test|val|valid|dev|eval)(ing|ation)?"
SPLIT_WORD += r"|(sub)?set|\w*splits?|k?folds?|partition|holdout"
FILLER = r"is|in|for|used?|data|dataset|cv|k|official|public|private|flag|mask|id|image|img"
TOLERATED = 0.1  # the fraction of held-out samples that may have a class or value that is new


def annotate(
    samples: Table, class_table: Table | None, choice: list[str], class_names: Sequence[str] = ()
) -> tuple[pd.DataFrame, pd.Categorical]:
    """Each sample's concepts, with a class table's first, and its class. No `choice` means all."""
    labels, columns = samples
    classes, per_class = class_table or (labels[:0], pd.DataFrame())
    labels, classes = _one_spelling(labels, classes)
    _check_labels(labels, declared=[*classes, *class_names])
    offered = [*per_class, *columns]
    refuse_repeats(offered, "The list of concepts")
    wanted = concepts.chosen_columns(choice, offered) if choice else None
    fixed, c = concepts.read_concepts(per_class, wanted), concepts.read_concepts(columns, wanted)
    if class_table:
        refuse_repeats(classes, "The class table")
        if (lacking := labels[~labels.isin(classes)]).size:
            raise InputError(f"{_first(lacking)} has no row in the class table.")
        c = pd.concat([fixed.set_axis(classes).loc[labels].set_axis(c.index), c], axis=1)
    refuse_repeats(c, "The list of concepts")

    n_words = Counter(concepts.group_of(name) for name in fixed if name not in per_class)
    for name in per_class:
        if choice or n_words[name] < 2 or len(per_class) < 3:
            continue
        filled = concepts.read_concepts(per_class[[name]]).notna().any(axis=1).sum()
        if n_words[name] >= max(0.9 * filled, 0.6 * len(per_class)):
            raise InputError(
                f"The class table's column {name!r} has another word for each class, so as a concept "
                "it gives the label away. Remove it, or say what to use with concepts= or --concepts."
            )
    if choice:
        keep = concepts.choose(choice, list(c), offered)
        c = c.iloc[:, sorted(keep, key=lambda place: place >= fixed.shape[1])]
    return c, pd.Categorical(labels, class_names or sorted(labels.unique(), key=concepts.natural))


def _one_spelling(*columns: pd.Series) -> list[pd.Series]:
    """The columns, with one spelling for labels that differ only in how they were saved."""

    def key(label: str) -> str:
        return re.sub(r"^(-?\d+)\.0+$", r"\1", concepts.plain(label))  # 1.0 is 1

    spellings = sorted(pd.concat(columns).unique(), key=lambda s: (s != key(s), len(s), s))
    plainest = {key(label): label for label in reversed(spellings)}
    return [column.map({label: plainest[key(label)] for label in spellings}) for column in columns]


def _check_labels(labels: pd.Series, declared: list[str]) -> None:
    """A name that a class table or `class_names` has declared is a class, however odd it looks."""
    names = labels[~labels.isin(declared) | (labels == "")].drop_duplicates().astype(str)
    numbers = pd.to_numeric(names.str.replace(",", "."), errors="coerce")
    # A lone -1 or -999 marks a missing label, unless the classes are -1, 0 and 1.
    is_a_mark = (numbers < 0) & ((numbers < 0).sum() == 1) & (numbers.abs().max() != 1)
    if (gaps := names[concepts.is_missing(names) | is_a_mark]).size:
        raise InputError(f"{_first(gaps)} marks a missing label. Remove such rows, or rename it.")
    if labels.nunique() < 2:
        raise InputError(f"The only class is {labels.iloc[0]!r}, so there is nothing to predict.")
    if (alike := names[names.str.lower().duplicated(keep=False)]).size:
        raise InputError(f"The labels {listed(alike)} differ only in letter case. Rename them.")
    are_ids = numbers.max() <= len(names) < len(labels) / 2  # as numbered classes are
    measured = (len(names) > len(labels) / 4 and not are_ids) or (numbers % 1 > 0).any()
    if numbers.notna().all() and len(names) > 20 and measured:
        raise InputError("The labels look like regression targets. Cut them into named ranges.")


def refuse_hidden_split(unread: pd.DataFrame) -> None:
    """We would draw a split of our own, and train on samples that the user has held out."""
    for name, column in unread.items():
        cells = set(concepts.as_text(column))
        by_its_words = _names_a_split(str(name)) or all(map(_names_a_split, cells - {""}))
        if 1 < len(cells) <= 20 and by_its_words:
            raise InputError(
                f"The column {name!r} seems to hold a split, with {listed(sorted(cells))}. Write it "
                "as train, val and test, in a column called split or in make_dataset's split=. If it "
                "is no split, remove it, or choose it with concepts=."
            )


def _names_a_split(text: str) -> bool:
    words = [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", text)]
    telling = [word for word in words if not re.fullmatch(FILLER, word)]
    return bool(telling) and all(re.fullmatch(SPLIT_WORD, word) for word in telling)


def refuse_transposed(class_table: pd.DataFrame, labels: pd.Series) -> None:
    names = set(labels)
    has_their_rows = names <= {*class_table.index, *class_table.to_numpy(str).flat}
    if names <= set(class_table) and not has_their_rows:
        raise InputError(
            "The class table has a column for each class. Transpose it: each needs a row."
        )


def read_marks(cells: pd.Series) -> np.ndarray:
    """Each as "train", "val", "test" or "". With only 0 and 1, either could mean training."""
    words = cells.str.strip().str.lower().str.removesuffix(".0")
    numbered = {"0": "train", "1": "val", "2": "test"} if {"0", "2"} <= set(words) else {}
    marks = words.map(SPLIT_NAMES | numbered | dict.fromkeys(concepts.MISSING, ""))
    if (wrong := cells[marks.isna()]).size:
        raise InputError(
            f"{_first(wrong)} is not train, val or test, nor 0, 1 and 2 for all three."
        )
    return marks.to_numpy("U5")


def complete_split(split: np.ndarray, y: np.ndarray, seed: int) -> np.ndarray:
    """Fill in an array of "train", "val", "test" and "".

    If no row is marked test, or val, a fifth of the pool becomes that split. The pool is the
    unmarked rows, and the training rows too if they are more. What stays unmarked is for training.
    """
    split = split.astype("U5")
    rng = np.random.default_rng(seed)
    unmarked, training = split == "", split == "train"
    pool = np.flatnonzero(unmarked if unmarked.sum() >= training.sum() else unmarked | training)
    split[pool] = "train"
    # Shuffle within each class, then take every fifth row: stratified, and exact in total.
    pool = pool[np.lexsort((rng.random(len(pool)), y[pool]))]
    remaining = np.bincount(y[split == "train"], minlength=y.max() + 1)
    for name, start in (("val", 4), ("test", 2)):
        if name not in split:
            for row in pool[start::5]:
                if remaining[y[row]] > 1:  # a class keeps a training sample
                    split[row] = name
                    remaining[y[row]] -= 1
    return split


def draw_split(marks: np.ndarray, y: np.ndarray, seed: int, inputs: Iterable[object]) -> np.ndarray:
    """`complete_split`, in which twins stay together. Twins have the same item in `inputs`."""
    if set(marks) == set(SPLITS):
        return marks
    twins = pd.factorize(pd.Series(list(inputs)))[0]
    if twins.max() < 10:  # too few different inputs to keep them apart
        twins = np.arange(len(y))
    marked = dict(zip(twins[marks != ""], marks[marks != ""], strict=True))
    marks = np.array([mark or marked.get(t, "") for mark, t in zip(marks, twins, strict=True)])
    # One row draws for all its twins. A row that the user held out stays where it is.
    alone = len(y) + np.arange(len(y))  # ids that no twins have
    family = pd.factorize(np.where(np.isin(marks, ("val", "test")), alone, twins))[0]
    firsts = np.unique(family, return_index=True)[1]
    split = complete_split(marks[firsts], y[firsts], seed)[family]
    if empty := [name for name in SPLITS if name not in split]:
        raise InputError(f"No sample is marked {empty[0]}, and too few differ to draw some.")
    return split


def identities(x: Any) -> Iterator[object]:
    """A value for each input, which its copies share.

    Inputs such as a few binary features have so few possible values that different samples agree
    by chance. Those are no copies.
    """
    by_chance = False
    if x.shape[1:].numel() <= 64:
        columns = torch.stack(list(x.unbind())).reshape(len(x), -1).T
        by_chance = math.prod(len(column.unique()) for column in columns) < len(x) / 4
    yield from range(len(x)) if by_chance else map(digest, x.unbind())


def assemble(
    name: str, x: Any, c: pd.DataFrame, y: pd.Categorical, split: Any, photos: Any = (), **rest: Any
) -> Dataset:
    """Copy the rows into their splits. `x` is None for photos that are still to be decoded."""
    x = torch.zeros(len(y), 0) if x is None else x
    samples = Split(x, torch.tensor(c.to_numpy("float32").copy()), torch.tensor(y.codes).long())
    rows = {part: np.flatnonzero(split == part) for part in SPLITS}
    train, val, test = (samples[torch.tensor(rows[part])] for part in SPLITS)
    albums = {part: Album(photos[i] for i in rows[part]) for part in SPLITS if photos}
    return Dataset(name, train, val, test, list(c), list(y.categories), pictures=albums, **rest)


def checked(data: Dataset) -> Dataset:
    """A user's data set, unless its concepts or its split would mislead."""
    c, _ = data.labels()
    names = np.array(data.concept_names)
    if (ticks := c.isnan().any(0) & (c.isnan() | (c == 1)).all(0)).any():
        raise InputError(
            f"These concepts are only ever present or empty: {listed(names[ticks.numpy()])}. If "
            "empty means absent, write 0 or a word for it. Otherwise leave them out with concepts=."
        )
    soft = ((c > 0) & (c < 1)).any(0)
    if one_sided := listed(names[(soft & ~((c >= 0.5).any(0) & (c < 0.5).any(0))).numpy()]):
        problem = f"All labels of {one_sided} are on one side of 0.5, from which they are positive."
        warnings.warn(f"{problem} Use a threshold of your own, as in c > c.median().", stacklevel=3)

    for held in (data.val, data.test):
        new_class = ~torch.isin(held.y, data.train.y)
        new_value = (held.c == 1) & ~(data.train.c > 0).any(0)
        classes = [data.class_names[y] for y in held.y[new_class].unique()]
        if new := listed([*classes, *names[new_value.any(0).numpy()]]):
            problem = f"No training sample has {new}. Is a name spelt in two ways?"
            in_each_group = [new_value[:, part].any(1).sum() for part in data.groups.values()]
            if max(new_class.sum(), *in_each_group) > max(2, TOLERATED * len(held)):
                raise InputError(f"{problem} Mend it, or mark some of those samples train.")
            warnings.warn(problem, stacklevel=3)
    return data


def _first(cells: pd.Series) -> str:
    """Where the first of these cells is, and what it holds, for a message."""
    return f"{cells.index[0]}: {cells.iloc[0]!r}"
