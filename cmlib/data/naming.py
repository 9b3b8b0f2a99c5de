"""Concepts by name: from what an expert says to the values that an intervention writes."""

import math
import numbers
from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches

import pandas as pd
import torch
from torch import Tensor

from cmlib.data.concepts import TRUTH
from cmlib.data.dataset import group_of
from cmlib.data.tables import plain
from cmlib.errors import InputError, listed


def named_values(
    concept_names: Sequence[str], said: Mapping[str, object], exclusive: Collection[str] = ()
) -> Tensor:
    """(k,) values for `intervene`, with NaN for what was not named.

    {"crest": 1} sets one concept. {"size": "small"} names a value, and so sets its whole group.
    So does {"size::small": 1}, if that group is one of the `exclusive` ones.
    """
    values = torch.full((len(concept_names),), torch.nan)
    singles = {name.removeprefix("concept::"): i for i, name in enumerate(concept_names)}
    groups: dict[str, dict[str, int]] = {}
    for name, index in singles.items():
        if "::" in name:
            groups.setdefault(group_of(name), {})[name.partition("::")[2]] = index

    for given, value in said.items():
        name = _closest(str(given).removeprefix("concept::"), [*singles, *groups], "concept")
        if value is None or value is pd.NA or (isinstance(value, float) and math.isnan(value)):
            continue  # an empty cell corrects nothing
        if name in singles:
            degree = _degree(name, value)
            if degree == 1 and group_of(name) in exclusive:
                values[list(groups[group_of(name)].values())] = 0
            values[singles[name]] = degree
        else:
            members = groups[name]
            chosen = _closest(str(value), list(members), f"value of {name}")
            values[list(members.values())] = 0
            values[members[chosen]] = 1
    return values


def _closest(given: str, names: list[str], kind: str) -> str:
    """The name that is meant. Letter case and spacing do not matter, but spelling does."""
    by_key = {plain(name).lower(): name for name in names}
    if given in names or plain(given).lower() in by_key:
        return given if given in names else by_key[plain(given).lower()]
    nearest = get_close_matches(given.lower(), by_key, n=3, cutoff=0)
    raise InputError(
        f"There is no {kind} called {given!r}. The nearest are {listed(by_key[n] for n in nearest)}."
    )


def _degree(name: str, value: object) -> float:
    value = value.tolist() if hasattr(value, "tolist") else value  # from a tensor or an array
    if isinstance(value, str):
        value = (TRUTH | {"present": 1.0, "absent": 0.0}).get(value.strip().lower(), value)
    if not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise InputError(
            f"{name} must be set to a number from 0 to 1, or yes or no, not {value!r}."
        )
    return float(value)
