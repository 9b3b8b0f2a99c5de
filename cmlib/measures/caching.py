"""Measurements are cached by the numbers that went in, and by the code that made them."""

import json
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cmlib.devices import one_core
from cmlib.storage import cache_dir, cached, code_version, digest

Key = tuple[object, ...]  # all that a result depends on. No part may be a list of tensors.


@one_core()
def cached_table(name: str, key: Key, build: Callable[[], pd.DataFrame]) -> pd.DataFrame:
    def write(file: Path) -> None:
        file.write_text(json.dumps(build().to_dict("list")))

    path = _entry(name, key, "json")
    return pd.DataFrame(cached(path, write, lambda file: json.loads(file.read_text())))


def cached_measure(measure: Callable[..., pd.DataFrame]) -> Callable[..., pd.DataFrame]:
    """For a function of a `HeldOut`, whose `key` stands for all that it holds."""

    @wraps(measure)
    def cached_by_key(seen: Any, *options: object) -> pd.DataFrame:
        return cached_table(measure.__name__, (seen.key, *options), lambda: measure(seen, *options))

    return cached_by_key


@one_core()
def cached_tensor(name: str, key: Key, build: Callable[[], Tensor]) -> Tensor:
    path = _entry(name, key, "npy")
    return torch.from_numpy(cached(path, lambda file: np.save(file, build().numpy()), np.load))


def _entry(name: str, key: Key, suffix: str) -> Path:
    code = code_version("core", "models", "data", "training", "measures")
    return cache_dir() / "measures" / f"{name}-{digest(*key, code)}.{suffix}"
