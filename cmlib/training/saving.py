"""A model in one file: safetensors weights, with a JSON header that says what they are."""

import json
import os
import warnings
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from cmlib.core.interface import Split
from cmlib.data.dataset import Dataset
from cmlib.errors import InputError
from cmlib.storage import writing
from cmlib.training import attributes
from cmlib.training.cards import Card, check_match
from cmlib.training.factories import Factory, build
from cmlib.training.recipes import Recipe

FORMAT_VERSION = 1
PASS_AN_INSTANCE = (
    "If its factory reads the training data or has settings, build the model as you did for "
    "training, and pass that: cmlib.load(path, module=Factory(data, recipe))."
)


def write_tensors(state: Mapping[str, Tensor], path: Path, header: str = "") -> None:
    """Python writes the bytes, so that a full disk is an ordinary OSError."""
    tensors = {
        name: t.cpu().clone(memory_format=torch.contiguous_format) for name, t in state.items()
    }
    path.write_bytes(safetensors.torch.save(tensors, {"cmlib": header} if header else None))


def save(model: nn.Module, path: str | os.PathLike[str], data: Dataset | None = None) -> None:
    """Write the weights, the feature scaling, the recipe and the names of concepts and classes.

    A model from a training loop of your own takes those names from `data`.
    """
    if not isinstance(model, nn.Module):
        raise InputError(f"Only a torch module can be saved, not a {type(model).__name__}.")
    card = getattr(model, "card", None)
    if not isinstance(card, Card) or not card.class_names:
        card = Card.of(data, None, True) if data else Card(None, [], [], [], None, True)
    elif data:
        check_match(model, data)
    header = {"format_version": FORMAT_VERSION, **asdict(card)}
    if card.own_module:
        header["attributes"] = attributes.describe(model)
    with writing(Path(path).expanduser()) as scratch:
        write_tensors(model.state_dict(), scratch, json.dumps(header))


def load(path: str | os.PathLike[str], module: nn.Module | Factory | None = None) -> Any:
    """A saved model, in eval mode. For one of your own, `module` is its class or a new instance."""
    try:
        with safetensors.safe_open(Path(path).expanduser(), "pt") as file:
            header = json.loads(file.metadata()["cmlib"])
            state = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        version = int(header.pop("format_version"))
        described = header.pop("attributes", {})
        if version <= FORMAT_VERSION:
            recipes = {name: _stored_recipe(header.get(name)) for name in ("recipe", "built_by")}
            card = Card(**header | recipes)
    except (OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"Cannot read {path} as a model from cmlib.save: {error}") from error
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {version}, and this cmlib reads up to {FORMAT_VERSION}. Upgrade "
            "benign-leakage to open it."
        )
    if module is None and card.own_module:
        raise InputError(
            f"{path} holds a module of your own. Load it with cmlib.load(path, module=...), and "
            "give its class or a new instance."
        )
    if isinstance(module, nn.Module):
        model = module
    else:
        model = _blank(card, module)
        attributes.check_marks(model, described)
        attributes.restore(model, described)
    try:
        model.load_state_dict(state)
    except RuntimeError as error:
        advice = f" {PASS_AN_INSTANCE}" if module is not model and module else ""
        raise InputError(f"The weights in {path} do not fit the model: {error}{advice}") from error
    vars(model)["card"] = card
    return model.eval()


def _stored_recipe(settings: dict[str, Any] | None) -> Recipe | None:
    """A file may hold any value for a yes-or-no setting, and it was trained on that value's truth."""
    if settings is None:
        return None
    truths: dict[str, Any] = {
        name: bool(settings[name]) for name in ("hard", "balance_concepts") if name in settings
    }
    with warnings.catch_warnings(action="ignore"):  # it is too late for advice on the recipe
        return Recipe(**settings | truths)


def _blank(card: Card, factory: Factory | None) -> nn.Module:
    """The file holds no data, so the factory gets one sample of zeros, with the right shapes."""
    x, c = torch.zeros(1, *card.input_shape), torch.zeros(1, len(card.concept_names))
    one = Split(x, c, torch.zeros(1, dtype=torch.long))
    shapes = Dataset("", one, one, one, card.concept_names, card.class_names, card.backbone)
    recipe = card.built_by or card.recipe or Recipe()
    try:
        with torch.random.fork_rng([]):
            return build(factory, shapes, recipe, pretrained=False)
    except InputError:
        raise
    except Exception as error:  # a user's factory can raise anything
        raise InputError(f"Cannot build the model ({error!r}). {PASS_AN_INSTANCE}") from error
