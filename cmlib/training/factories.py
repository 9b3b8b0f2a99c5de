"""Making an untrained model from a class or a function of the user's own."""

import copy
import inspect
from collections.abc import Callable

from cmlib.data.dataset import Dataset
from cmlib.errors import InputError
from cmlib.models import ConceptModel
from cmlib.recipes import MODELS, Recipe, build_model

Factory = Callable[..., ConceptModel]
BUILT_IN = tuple(kind.build for kind in MODELS.values())


def build(
    factory: Factory | None, data: Dataset, recipe: Recipe, pretrained: bool = True
) -> ConceptModel:
    """A factory is given (data, recipe) or nothing, or else the arguments of a built-in parent."""
    if factory is None:
        return build_model(data, recipe, pretrained)
    signature = inspect.signature(factory)
    first = next(iter(signature.parameters.values()), None)
    if isinstance(factory, type) and issubclass(factory, BUILT_IN) and _passes_on(first):
        return build_model(data, recipe, pretrained, subclass=factory)

    wants_data = first is not None and first.name == "data"
    for arguments in [(data, recipe)] if wants_data else [(), (data, recipe)]:
        try:
            signature.bind(*arguments)
        except TypeError:
            continue
        # It may hand out the same module or layers each time, and no two fits may share those.
        return copy.deepcopy(factory(*arguments))
    raise InputError(
        f"A model's class or factory must take (data, recipe) or nothing, but "
        f"{getattr(factory, '__name__', factory)} takes {signature}."
    )


def _passes_on(first: inspect.Parameter | None) -> bool:
    """Whether an `__init__` that starts with this parameter takes its parent's arguments."""
    return first is not None and (first.name == "encoder" or first.kind == first.VAR_POSITIONAL)
