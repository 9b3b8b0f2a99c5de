"""`cmlib.make_dataset`: a data set from arrays, DataFrames, or a torch Dataset that is streamed."""

import itertools
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cmlib.data.assembly import (
    annotate,
    assemble,
    checked,
    draw_split,
    identities,
    read_marks,
    refuse_hidden_split,
    refuse_transposed,
)
from cmlib.data.concepts import TRUTH, as_choice, as_text, chosen_columns, column_key, natural, take
from cmlib.data.dataset import Dataset
from cmlib.devices import CPU, seeded
from cmlib.errors import InputError, explained, listed, refuse_repeats
from cmlib.storage import digest

CLASS_COLUMN = (
    r"(?i)(class|cls|label|target|category|species|outcome)?[ _]?(idx?|index|number|code)?|y"
)
NO_ARRAY = (RuntimeError, TypeError, ValueError)  # raised for values that make no array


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
    concepts: str | Sequence[str] | None = None,
) -> Dataset:
    """From inputs `x` (n, ...), concepts `c` (n, k) and labels `y` (n,), matched by position.

    Each is an array, a tensor, a list or part of a DataFrame, whose columns then name the concepts.
    `concepts` chooses some of them. `x` may also be a torch Dataset, and `c` a class table, with a
    row for each class. With `class_names`, `y` holds those names or their numbers. `split` holds
    train, val or test for each sample, and what it leaves open is drawn with `seed`.
    """
    inputs = read_inputs(x, "x")
    choice = as_choice(concepts)
    refuse_other_orders(x=x, c=c, y=y, split=split)
    if split is None and isinstance(c, pd.DataFrame) and len(c) == len(inputs):
        refuse_hidden_split(
            c.rename(columns=str).drop(columns=chosen_columns(choice, [*map(str, c)]))
        )
    c, y = read_labels(c, y, concept_names, class_names, choice)
    marks = _column([""] * len(y) if split is None else split, "split")
    _refuse_other_lengths(x=inputs, y=y, split=marks)
    parts = draw_split(read_marks(marks), y.codes, seed, identities(inputs))
    fields = {"feature_names": _feature_names(x), "chosen": bool(choice)}
    return checked(assemble(str(name), inputs, c, y, parts, **fields))


def read_labels(
    c: Any,
    y: Any,
    concept_names: Sequence[str] | None = None,
    class_names: Sequence[str] | None = None,
    choice: Sequence[str] = (),
) -> tuple[pd.DataFrame, pd.Categorical]:
    """Each sample's concepts and class, from these arguments of `make_dataset`."""
    labels = _column(y, "y")
    if (labels == getattr(y, "name", None)).sum() == 1:
        raise InputError(f"One label is {y.name!r}, the name of y. Remove that repeated header.")
    table = _frame(c, "c")
    per_class = len(table) <= len(labels) / 2
    if not per_class:
        _refuse_other_lengths(c=table, y=labels)
    names = [] if class_names is None else [str(each) for each in class_names]
    refuse_repeats(names, "class_names")
    labels = _named(labels, names) if names else labels

    numbered = isinstance(table.columns, pd.RangeIndex)
    table.columns = [f"concept_{column}" if numbered else str(column) for column in table]
    classes = _classes_of(table, c, labels, names) if per_class else None
    if concept_names is not None:
        if len(concept_names) != table.shape[1]:
            raise InputError(f"c has {table.shape[1]} columns, but {len(concept_names)} names.")
        table.columns = [str(each) for each in concept_names]
    table = _placed(table, "c")
    if not choice and {"label", "split"} & set(map(column_key, table)):
        raise InputError("c has a column called label or split. Choose the others with concepts=.")

    if classes is None:
        return annotate((labels, table), None, [*choice], names)
    return annotate((labels, pd.DataFrame(index=labels.index)), (classes, table), [*choice], names)


def refuse_other_orders(**parts: Any) -> None:
    """Rows are matched by position, so tables that have the same index must have it in one order."""
    tables = pd.DataFrame | pd.Series
    indexes = {n: part.index.astype(str) for n, part in parts.items() if isinstance(part, tables)}
    for (one, a), (other, b) in itertools.combinations(indexes.items(), 2):
        shared = a[a.isin(b)]
        if len(a) == len(b) and len(shared) > 0.9 * len(a) and not shared.equals(b[b.isin(a)]):
            raise InputError(
                f"{one} and {other} have the same index in different orders. To match them by index, "
                f"pass {other}.loc[{one}.index]. To match them by position, reset both indexes."
            )


def _refuse_other_lengths(**parts: Sized) -> None:
    lengths = {name: len(part) for name, part in parts.items()}
    if len(set(lengths.values())) > 1:
        raise InputError(f"Each needs a row for each sample, but the lengths are {lengths}.")


def read_inputs(x: Any, source: object) -> Any:
    """A Stream, or a tensor. Rows of features and all floats become float32."""
    if isinstance(x, torch.utils.data.Dataset) and isinstance(x, Sized):
        stream = Stream(x, torch.arange(len(x)))
        stream[:2].to("cpu")  # so that a Dataset that gives no tensors is refused now
        return stream
    with explained(f"{source} must be an array of only numbers", AttributeError, *NO_ARRAY):
        if isinstance(x, list | tuple | pd.Series):
            x = torch.stack([torch.tensor(np.asarray(each)) for each in x])
        elif not isinstance(x, Tensor):
            x = torch.tensor(np.ascontiguousarray(x if x.ndim > 2 else x.astype(np.float32)))
    x = x.detach().cpu()
    x = x[:, None] if x.dim() == 1 else x
    x = x.float() if x.dim() == 2 or x.is_floating_point() else x
    if not x.numel() or not x.dim():
        raise InputError(f"{source} has shape {tuple(x.shape)}, but needs a row for each sample.")
    if not (finite := x.flatten(1).isfinite().all(1)).all():
        raise InputError(f"{source}, row {finite.int().argmin()} (from 0) holds NaN or infinity.")
    return x


def _feature_names(x: Any) -> list[str]:
    """A DataFrame's columns, as text, if they all differ. Those numbered from 0 go by position."""
    columns = list(x.columns) if isinstance(x, pd.DataFrame) else []
    names = [str(name) for name in columns]
    return [] if columns == list(range(len(names))) or len(set(names)) < len(names) else names


def _placed(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    """With an index that says where each row is, for messages."""
    return frame.set_axis([f"{name}, row {row}" for row in range(len(frame))])


def _frame(values: Any, name: str) -> pd.DataFrame:
    if isinstance(values, list | tuple):
        values = [row.tolist() if isinstance(row, Tensor) else row for row in values]
    with explained(f"{name} must have a row for each sample", *NO_ARRAY):
        frame = pd.DataFrame(values.tolist() if isinstance(values, Tensor) else values)
    if frame.empty:
        raise InputError(f"{name} has shape {frame.shape}, but needs a row for each sample.")
    return frame.copy()


def _column(values: Any, name: str) -> pd.Series:
    """As text, in which a whole number has no decimals."""
    frame = _placed(_frame(values, name), name)
    if frame.shape[1] != 1:
        raise InputError(f"{name} has shape {frame.shape}, but needs one value for each sample.")
    cells = frame.iloc[:, 0].astype(object).infer_objects()
    return as_text(cells).str.removesuffix(".0" if cells.dtype.kind == "f" else "")


def _named(labels: pd.Series, names: list[str]) -> pd.Series:
    """The labels as class names, which they are already, or else are the places of."""
    if labels.isin(names).all():
        return labels
    places = labels.replace({"False": "0", "True": "1"})
    found = places.map({str(place): name for place, name in enumerate(names)})
    if found.isna().any() or "0" not in set(places):  # with no 0, they may count from 1
        raise InputError(
            f"The labels {listed(sorted(set(labels) - set(names), key=natural))} are not among the "
            f"{len(names)} class_names. Give names, or number the classes so that the first is 0."
        )
    return found


def _classes_of(table: pd.DataFrame, c: Any, labels: pd.Series, names: list[str]) -> pd.Series:
    """The class of each row of a class table. A column that names them is taken out of it."""
    refuse_transposed(table, labels)
    seen = list(labels.unique())
    found = take(table, "label")
    if found is None and (table.index.name or not table.index.equals(pd.RangeIndex(len(table)))):
        found = table.index.to_series()
    keys = set(map(column_key, seen))
    if found is None:
        naming = [n for n, cells in table.items() if keys <= set(map(column_key, as_text(cells)))]
        if keys <= {"0", "1", *TRUTH}:  # any concept would seem to name those, so we go by its name
            naming = [
                name for name in naming if re.fullmatch(CLASS_COLUMN, name) or name == labels.name
            ]
        found = table.pop(naming[0]) if naming else None
    if found is not None:
        found = _column(found, "c")
        return _named(found, names) if names and not set(seen) <= set(found) else found

    order = names or sorted(seen, key=natural)
    in_order = seen == order == sorted(seen) and not isinstance(c, pd.DataFrame)
    numbers = all(label.isdigit() or label in ("False", "True") for label in seen)
    if len(table) != len(order) or not (names or numbers or in_order):
        raise InputError(
            f"c has {len(table)} rows, and nothing says which belongs to which of the {len(order)} "
            f"classes, {listed(order)}. Add a column called label, or pass class_names in c's order."
        )
    return pd.Series(order)


@dataclass(frozen=True, eq=False)
class Stream:
    """A torch Dataset that stands in for the tensor `x`.

    Choosing rows reads nothing. `.to(device)` reads them, and draws their random transforms afresh.
    """

    source: Any
    rows: Tensor

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Tensor | slice) -> "Stream":
        return Stream(self.source, self.rows[rows])

    def index_select(self, dim: int, indices: Tensor) -> "Stream":
        return self[indices.cpu()]

    def split(self, size: int) -> Iterable[Tensor]:
        return self.read(torch.arange(len(self)).split(size))

    def read(self, batches: Sequence[Tensor]) -> Iterable[Tensor]:
        """The inputs of each batch of rows in turn, read ahead by $CMLIB_WORKERS processes if set."""
        workers = os.environ.get("CMLIB_WORKERS") or "0"
        if not workers.isdecimal():
            raise InputError(f"CMLIB_WORKERS must be a whole number from 0, not {workers!r}.")
        streams: Any = [self[rows] for rows in batches]
        return torch.utils.data.DataLoader(
            streams,
            batch_size=None,
            collate_fn=_read_batch,
            num_workers=int(workers),
            # Only a forked worker knows a Dataset that was defined in a notebook.
            multiprocessing_context="fork" if int(workers) and sys.platform == "linux" else None,
            generator=torch.Generator(),  # so that it draws none of a fit's random numbers
        )

    def unbind(self) -> Iterator[Tensor]:
        """Each input on its own. All get the same random transforms, so that copies stay equal."""
        for row in range(len(self)):
            with seeded(0, CPU):
                (x,) = self[row : row + 1].to(CPU)
            yield x

    @property
    def _first(self) -> Tensor:
        return next(Stream(self.source, torch.arange(1)).unbind())

    @property
    def shape(self) -> torch.Size:
        return torch.Size([len(self), *self._first.shape])

    @property
    def dtype(self) -> torch.dtype:
        return self._first.dtype

    def dim(self) -> int:
        return len(self.shape)

    def to(self, device: torch.device | str) -> Tensor:
        samples = [self.source[row] for row in self.rows.tolist() or [0]]  # one gives the shape
        problem = "Each sample of x must be a tensor of one shape, or a tuple that starts with one"
        with explained(problem, *NO_ARRAY, advice="For pictures, use Resize and ToTensor."):
            x = torch.stack([torch.as_tensor(_input_of(each)) for each in samples])[: len(self)]
        return (x.float() if x.dtype == torch.float64 else x).to(device)

    @property
    def fingerprint(self) -> str:
        """A hash of every input, as its transforms make it from the seed of its batch."""
        return digest(*map(digest, self.split(64)))


def _input_of(sample: Any) -> Any:
    """A sample is usually (input, label), but a list of numbers is one input."""
    if isinstance(sample, Mapping):
        raise InputError(
            f"Each sample of x is a dict of {listed(sample)}. Make it the input alone."
        )
    is_a_row = isinstance(sample, list) and all(map(np.isscalar, sample))
    return sample[0] if isinstance(sample, tuple | list) and not is_a_row else sample


def _read_batch(batch: Any) -> Tensor:
    """The rows seed the random transforms. So those change with each epoch's order, and are the
    same in any worker, and in a fit that is resumed."""
    with seeded(int(digest(batch.rows)[:8], 16), CPU):
        return batch.to(CPU)
