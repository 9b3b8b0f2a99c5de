"""Measurements are cached by the numbers that went in, and by the code that made them."""

import json
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from cmlib.devices import one_core
from cmlib.storage import cache_dir, cached, cached_array, code_version, digest

Key = tuple[object, ...]  # all that a result depends on. No part may be a list of tensors.


def cached_measure(measure: Callable[..., pd.DataFrame]) -> Callable[..., pd.DataFrame]:
    """For a function of a `HeldOut`, whose `key` stands for all that it holds."""

    @wraps(measure)
    @one_core()
    def cached_by_key(seen: Any, *options: object) -> pd.DataFrame:
        def write(file: Path) -> None:
            file.write_text(json.dumps(measure(seen, *options).to_dict("list")))

        path = cache_dir() / "measures" / f"{_entry(measure.__name__, (seen.key, *options))}.json"
        return pd.DataFrame(cached(path, write, lambda file: json.loads(file.read_text())))

    return cached_by_key


@one_core()
def cached_tensor(name: str, key: Key, build: Callable[[], Tensor]) -> Tensor:
    return torch.from_numpy(cached_array("measures", _entry(name, key), lambda: build().numpy()))


def _entry(name: str, key: Key) -> str:
    return f"{name}-{digest(*key, code_version('core', 'models', 'data', 'training', 'measures'))}"
