"""A module's plain attributes, such as `self.gate = 0.5`, which its state_dict leaves out."""

import copy
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np
from torch import Tensor, nn

from cmlib.errors import InputError, listed
from cmlib.storage import digest

Module = TypeVar("Module", bound=nn.Module)


def copy_of(model: Module) -> Module:
    """A deep copy. Torch alone refuses an attribute that was computed, as weight_norm's is."""
    computed = [v for _, v in _plain(model) if isinstance(v, Tensor) and not v.is_leaf]
    return copy.deepcopy(model, memo={id(v): v.detach().clone() for v in computed})


def describe(model: nn.Module) -> dict[str, dict[str, Any]]:
    """Numbers, texts and truth values as they are, and a mark for each array, tuple or function."""
    values, marks = {}, {}
    for name, value in _plain(model):
        value = value.item() if isinstance(value, np.generic) else value
        if _is_simple(value):
            values[name] = value
        elif isinstance(value, tuple) and all(map(_is_simple, value)):
            marks[name] = repr(value)
        elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            marks[name] = digest(value)
        elif isinstance(value, Tensor) and not name.endswith(".weight"):  # weight_norm's is derived
            marks[name] = digest(value.float())
        elif callable(value) and hasattr(value, "__name__"):
            marks[name] = value.__name__
    return {"values": values, "marks": marks}


def restore(model: nn.Module, described: dict[str, dict[str, Any]]) -> None:
    """Give a newly built model the values that the trained one had."""
    modules = dict(model.named_modules())
    for name, value in described.get("values", {}).items():
        path, _, attribute = name.rpartition(".")
        if path in modules:
            vars(modules[path])[attribute] = value


def check_marks(model: nn.Module, described: dict[str, dict[str, Any]]) -> None:
    """Refuse a newly built model whose plain tensors or functions are not the trained one's."""
    now, then = describe(model)["marks"], described.get("marks", {})
    if differing := [name.lstrip(".") for name in now if then.get(name, now[name]) != now[name]]:
        raise InputError(
            f"The model was trained with another {listed(differing)} than its factory gives it now. "
            "Pass the same factory, with any functools.partial, or an instance that was built from "
            "the training data. A tensor is saved with the model if you use register_buffer."
        )


def _is_simple(value: object) -> bool:
    return value is None or type(value) in (bool, int, float, str)


def _plain(model: nn.Module) -> Iterator[tuple[str, Any]]:
    torchs_own = vars(nn.Module()).keys() | {"feature_cache"}
    for path, module in model.named_modules():
        for attribute, value in vars(module).items():
            if attribute not in torchs_own:
                yield f"{path}.{attribute}", value
        for attribute in sorted(module._non_persistent_buffers_set):
            yield f"{path}.{attribute}", getattr(module, attribute)
