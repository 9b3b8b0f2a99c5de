"""Concepts by name: from what an expert says to the values that an intervention writes."""

import math
import numbers
from collections.abc import Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches

import pandas as pd

from cmlib.data.concepts import TRUTH
from cmlib.data.dataset import group_of
from cmlib.data.tables import column_key
from cmlib.errors import InputError, listed


class Vocabulary:
    """The names that an expert may use. In an `exclusive` group, only one value can hold."""

    def __init__(self, concept_names: Sequence[str], exclusive: Collection[str] = ()) -> None:
        self.names, self.exclusive = list(concept_names), set(exclusive)
        self.places = {name.removeprefix("concept::"): i for i, name in enumerate(concept_names)}
        self.groups: dict[str, dict[str, int]] = {}
        for name, place in self.places.items():
            if "::" in name:
                self.groups.setdefault(group_of(name), {})[name.partition("::")[2]] = place
        self.concepts = _Spellings([*self.places, *self.groups], "concept")
        self.values = {g: _Spellings(values, f"value of {g}") for g, values in self.groups.items()}

    def read(self, said: Mapping[str, object]) -> list[float]:
        """A value for each concept, with NaN for what was not named.

        {"crest": 1} sets one concept. {"size": "small"} names a value, and so sets its whole group,
        as does a list of values. So does {"size::small": 1}, if that group is exclusive.
        """
        found: dict[int, float] = {}
        for given, value in said.items():
            name = self.concepts.meant(str(given).removeprefix("concept::"))
            value = value.tolist() if hasattr(value, "tolist") else value  # a tensor or an array
            if pd.api.types.is_scalar(value) and pd.isna(value):
                continue  # an empty cell corrects nothing
            for place, degree in self._settings(name, value).items():
                if found.setdefault(place, degree) != degree:
                    raise InputError(
                        f"These corrections contradict each other about {self.names[place]!r}: "
                        f"{listed(said)}."
                    )
        return [found.get(place, math.nan) for place in range(len(self.names))]

    def _settings(self, name: str, value: object) -> dict[int, float]:
        if name in self.places:
            degree = _degree(name, value)
            if degree != 1 or group_of(name) not in self.exclusive:
                return {self.places[name]: degree}
            name, _, value = name.partition("::")
        several = value if isinstance(value, list | tuple | set) else [value]
        chosen = {self.values[name].meant(_as_word(each)) for each in several}
        if len(chosen) > 1 and name in self.exclusive:
            raise InputError(f"{name} can have only one value, not {listed(sorted(chosen))}.")
        return {place: float(word in chosen) for word, place in self.groups[name].items()}


class _Spellings:
    """Finds the name that is meant. Letter case and spacing do not matter, but spelling does."""

    def __init__(self, names: Iterable[str], kind: str) -> None:
        self.names, self.kind = set(names), kind
        self.by_key = {column_key(name): name for name in names}

    def meant(self, given: str) -> str:
        if given in self.names:
            return given
        if column_key(given) in self.by_key:
            return self.by_key[column_key(given)]
        nearest = get_close_matches(given.lower(), self.by_key, n=3, cutoff=0)
        raise InputError(
            f"There is no {self.kind} called {given!r}. The nearest are "
            f"{listed(self.by_key[key] for key in nearest)}."
        )


def _as_word(value: object) -> str:
    """A rating of 3 becomes 3.0 in a table that has gaps."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _degree(name: str, value: object) -> float:
    if isinstance(value, str):
        value = (TRUTH | {"present": 1.0, "absent": 0.0}).get(value.strip().lower(), value)
    if not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise InputError(
            f"{name} must be set to a number from 0 to 1, or yes or no, not {value!r}."
        )
    return float(value)
