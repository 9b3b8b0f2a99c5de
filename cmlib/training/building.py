"""Making an untrained model: a built-in one, or one from a class or function of the user's own."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch import Tensor

from cmlib import models
from cmlib.core.interface import ConceptModel
from cmlib.data.backbones import Backbone, load_backbone
from cmlib.data.dataset import Dataset
from cmlib.errors import InputError, explained
from cmlib.training.recipes import Recipe, kind_of

Factory = Callable[..., ConceptModel]


def build(
    data: Dataset, recipe: Recipe, factory: Factory | None = None, pretrained: bool = True
) -> ConceptModel:
    """A factory is given (data, recipe) or nothing, or else the arguments of its built-in parent."""
    kind = kind_of(recipe)
    factory = factory or kind.build
    own: Any = getattr(factory, "func", factory)  # it may be inside a functools.partial
    parents = [p for p in getattr(own, "__mro__", ()) if p in vars(models).values()]
    signature = inspect.signature(factory)
    first = next(iter(signature.parameters.values()), None)
    passes_on = first and (first.name == "encoder" or first.kind == first.VAR_POSITIONAL)

    if own is kind.build or (passes_on and parents and parents[0] is not ConceptModel):
        if kind.build not in (own, *parents[:1]):
            raise InputError(
                f"This recipe builds a {kind.build.__name__}, which {own.__name__} is not a direct "
                "subclass of. Give it a recipe for its own kind of model."
            )
        available = vars(recipe) | {"recipe": recipe, "groups": data.membership}
        k, n_classes = len(data.concept_names), len(data.class_names)
        trunk = build_trunk(data, recipe, pretrained)
        return factory(trunk, k, n_classes, *(available[name] for name in kind.settings))

    # A first parameter with a default is one of the factory's own settings, unless it is `data`.
    required = first and first.default is first.empty and first.kind <= first.POSITIONAL_OR_KEYWORD
    arguments = (data, recipe) if first and (required or first.name == "data") else ()
    with explained(f"A factory must take (data, recipe) or nothing, not {signature}", TypeError):
        signature.bind(*arguments)
    model = factory(*arguments)
    if not hasattr(model, "named_modules"):
        raise InputError(f"The factory gave a {type(model).__name__}, and not a module.")
    return copy_of(model)  # It may hand out the same layers each time, and fits must share none.


def build_trunk(data: Dataset, recipe: Recipe, pretrained: bool = True) -> models.Trunk:
    """A hidden layer on features, or on pictures the data set's backbone."""
    x = data.train.x
    if data.has_images:
        return _for_fine_tuning(load_backbone(str(data.backbone), pretrained), recipe, x.shape[-1])
    if not isinstance(x, Tensor) or x.dim() != 2:
        raise InputError(
            f"The built-in models read a matrix with a row of features for each sample, but "
            f"{data.name} has a torch Dataset or other inputs, each of shape {tuple(x.shape[1:])}. "
            "Give make_dataset a matrix, or train a module of your own with cmlib.fit."
        )
    return models.Encoder(x, recipe.hidden, recipe.dropout)


def _for_fine_tuning(backbone: Backbone, recipe: Recipe, image_size: int) -> models.ImageEncoder:
    if recipe.pixels == "author":
        backbone = replace(backbone, mean=(0.5, 0.5, 0.5), std=(2, 2, 2))
    weights = list(backbone.network.parameters())  # in the order in which a picture meets them
    for weight in weights[: round(recipe.frozen_fraction * len(weights))]:
        weight.requires_grad_(False)
    encoder = backbone.encoder(backbone.width(image_size), recipe.smallest_crop, recipe.cpu_bf16)
    encoder.first_size = recipe.first_size if backbone.any_size else image_size
    return encoder


def copy_of(model: Any) -> Any:
    """A deep copy. Torch alone refuses an attribute that was computed, as weight_norm's is."""
    held = [v for part in model.modules() for v in (*vars(part).values(), *part.buffers(False))]
    computed = [v for v in held if isinstance(v, Tensor) and not v.is_leaf]
    return copy.deepcopy(model, memo={id(v): v.detach().clone() for v in computed})
