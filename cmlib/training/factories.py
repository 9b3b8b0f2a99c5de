"""Making an untrained model from a class or a function of the user's own."""

import inspect
from collections.abc import Callable
from functools import partial

from cmlib.core.interface import ConceptModel
from cmlib.data.dataset import Dataset
from cmlib.errors import InputError
from cmlib.training.attributes import copy_of
from cmlib.training.recipes import DEEP_HYBRID, MODELS, Recipe, build_model, kind_of

Factory = Callable[..., ConceptModel]


def build(
    factory: Factory | None, data: Dataset, recipe: Recipe, pretrained: bool = True
) -> ConceptModel:
    """A factory is given (data, recipe) or nothing, or else the arguments of a built-in parent."""
    if factory is None:
        return build_model(data, recipe, pretrained)
    signature = inspect.signature(factory)
    first = next(iter(signature.parameters.values()), None)
    if (parent := built_in_parent(factory)) and _passes_on(first):
        if parent is not kind_of(recipe).build:
            raise InputError(
                f"This recipe builds a {kind_of(recipe).build.__name__}, which {_name(factory)} is "
                "not a direct subclass of. Give it a recipe for its own kind of model."
            )
        return build_model(data, recipe, pretrained, subclass=factory)

    wants_data = first is not None and first.name == "data"
    choices = [(data, recipe)] if wants_data else [(), (data, recipe)]
    for arguments in choices:
        try:
            signature.bind(*arguments)
        except TypeError:
            continue
        model = factory(*arguments)
        if not hasattr(model, "named_modules"):
            raise InputError(f"{_name(factory)} gave a {type(model).__name__}, and not a module.")
        # It may hand out the same module or layers each time, and no two fits may have those.
        return copy_of(model)
    raise InputError(
        f"A model's class or factory must take (data, recipe) or nothing, but "
        f"{_name(factory)} takes {signature}."
    )


def built_in_parent(factory: Factory) -> type | None:
    """The nearest built-in model that a class inherits from, with or without a `partial` around it."""
    built_in = [kind.build for kind in (*MODELS.values(), DEEP_HYBRID)]
    ancestors = getattr(_unwrapped(factory), "__mro__", ())
    return next((ancestor for ancestor in ancestors if ancestor in built_in), None)


def _unwrapped(factory: Factory) -> Factory:
    return _unwrapped(factory.func) if isinstance(factory, partial) else factory


def _name(factory: Factory) -> str:
    return getattr(_unwrapped(factory), "__name__", repr(factory))


def _passes_on(first: inspect.Parameter | None) -> bool:
    """Whether an `__init__` that starts with this parameter takes its parent's arguments."""
    return first is not None and (first.name == "encoder" or first.kind == first.VAR_POSITIONAL)
