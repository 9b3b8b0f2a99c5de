"""Inputs that stay in a torch Dataset, and are read a batch at a time."""

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Number
from typing import Any

import torch
from torch import Tensor

from cmlib.devices import CPU, seeded
from cmlib.errors import InputError
from cmlib.storage import digest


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

    def split(self, size: int) -> list["Stream"]:
        return [replace(self, rows=rows) for rows in self.rows.split(size)]

    @cached_property
    def _first(self) -> Tensor:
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
            return digest(*(digest(batch.to(CPU)) for batch in self.split(64)))

    def _read(self, row: int) -> Tensor:
        item = self.source[row]
        is_a_row = isinstance(item, list) and all(isinstance(each, Number) for each in item)
        if isinstance(item, tuple | list) and not is_a_row:  # (input, label), as is usual
            item = item[0]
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
