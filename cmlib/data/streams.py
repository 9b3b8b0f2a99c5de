"""Inputs that stay in a torch Dataset, and are read a batch at a time."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Number
from typing import Any

import loky
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from cmlib.devices import CPU, seeded
from cmlib.errors import InputError, listed
from cmlib.storage import digest

WORKERS = "CMLIB_WORKERS"  # sets their number; 0 reads everything in this process


@dataclass(frozen=True, eq=False)
class Stream:
    """Stands in for the tensor `x`. Choosing rows reads nothing, and `.to(device)` reads them.

    Every read goes through the source again, so its random transforms are drawn afresh.
    """

    source: Any
    rows: Tensor
    is_cpu = False  # it is nowhere yet

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Tensor | slice) -> "Stream":
        return replace(self, rows=self.rows[rows])

    def index_select(self, dim: int, indices: Tensor) -> "Stream":
        return self[indices.cpu()]

    def split(self, size: int) -> "Batches":
        return self.read(torch.arange(len(self)).split(size))

    def read(self, batches: Sequence[Tensor]) -> "Batches":
        """The inputs of each batch of rows, in turn."""
        return Batches([self[rows] for rows in batches])

    @cached_property
    def _first(self) -> Tensor:
        with seeded(0, CPU):  # asking for the shape must not move a fit's random numbers
            return self._read(0)

    @property
    def shape(self) -> torch.Size:
        return torch.Size([len(self), *self._first.shape])

    @property
    def dtype(self) -> torch.dtype:
        return self._first.dtype

    def dim(self) -> int:
        return len(self.shape)

    def to(self, device: torch.device | str) -> Tensor:
        inputs = [self._read(row) for row in self.rows.tolist()]
        if len(shapes := {tuple(each.shape) for each in inputs}) > 1:
            raise InputError(f"The inputs in x differ in shape: {sorted(shapes)[:3]}. Resize them.")
        return (torch.stack(inputs) if inputs else self._first[None][:0]).to(device)

    @property
    def fingerprint(self) -> str:
        """A hash of every input, as its transforms make it from one fixed seed."""
        with seeded(0, CPU):
            return digest(*(digest(batch) for batch in self.split(64)))

    def _read(self, row: int) -> Tensor:
        item = self.source[row]
        is_a_row = isinstance(item, list) and all(isinstance(each, Number) for each in item)
        if isinstance(item, tuple | list) and not is_a_row:  # (input, label), as is usual
            item = item[0]
        if isinstance(item, Mapping):
            raise InputError(
                f"x[{row}] is a dict, with the keys {listed(item)}. Give a Dataset whose samples are "
                "the input alone, or a tuple that starts with it."
            )
        try:
            x = torch.as_tensor(item)
            return x.float() if x.dtype == torch.float64 else x
        except (RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"x[{row}] is a {type(item).__name__}, and not a tensor. End the Dataset's "
                "transforms with one that makes a tensor, such as ToTensor()."
            ) from error

    def __repr__(self) -> str:
        return f"<{len(self)} inputs from a {type(self.source).__name__}>"


@dataclass
class Batches(torch.utils.data.Dataset[Tensor]):
    """Batches of a stream. Pictures are read ahead by worker processes."""

    batches: list[Stream]

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: int) -> Tensor:
        with seeded(_seed_of(self.batches[index]), CPU):
            return self.batches[index].to(CPU)

    def __iter__(self) -> Iterator[Tensor]:
        done = 0
        # Only on Linux can a worker inherit a Dataset that was defined in a notebook.
        worth_it = len(self) > 1 and self.batches[0].dim() > 2 and sys.platform == "linux"
        workers = int(os.environ.get(WORKERS) or min(loky.cpu_count(), 8))
        if worth_it and workers:
            generator = torch.Generator().manual_seed(_seed_of(self.batches[0]))
            loader = DataLoader(
                self, None, num_workers=workers, multiprocessing_context="fork", generator=generator
            )
            # Some Datasets cannot be shared, such as one on a GPU. Any other error comes again below.
            with suppress(Exception):
                for batch in loader:
                    done += 1
                    yield batch
        for index in range(done, len(self)):
            yield self[index]


def _seed_of(batch: Stream) -> int:
    """Each epoch shuffles the rows anew. So random transforms change, whichever worker runs them."""
    return int(digest(batch.rows)[:8], 16)
