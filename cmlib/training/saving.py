"""A model in a file: a finished one, with `save` and `load`, or a `Checkpoint` of its training.

A saved model is safetensors weights, with a JSON header that says what they are.
"""

import copy
import io
import json
import math
import random
import time
import warnings
from contextlib import AbstractContextManager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from cmlib.core.evaluation import Scores
from cmlib.core.interface import Split
from cmlib.core.loop import Trainer
from cmlib.data.dataset import Dataset
from cmlib.devices import CPU, DEVICES, seeded
from cmlib.errors import InputError, explained, listed
from cmlib.storage import AnyPath, digest, refuse_unless_ours, write
from cmlib.training.building import Factory, build, copy_of
from cmlib.training.checks import Card, card_of, check_match
from cmlib.training.recipes import Recipe
from cmlib.training.seen import with_training_set

FORMAT_VERSION = 1
PASS_AN_INSTANCE = (
    "If its factory reads the training data or has settings, build the model as you did for "
    "training, and pass that: cmlib.load(path, module=Factory(data, recipe))."
)
UNREADABLE = (OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError)
SIMPLE = (type(None), bool, int, float, str)
PARTS = ("model", "optimizer", "schedule", "scaler")  # of a Trainer: each has a state_dict
VARIABLES = ("epoch", "steps", "first_loss", "best_score", "checks_since_best", "best_weights")


def save(model: nn.Module, path: AnyPath, data: Dataset | None = None) -> None:
    """Write the weights, the feature scaling, the recipe and the names of concepts and classes.

    A model from a training loop of your own takes those names from `data`.
    """
    if not isinstance(model, nn.Module):
        raise InputError(f"Only a torch module can be saved, not a {type(model).__name__}.")
    path = Path(path).expanduser()
    refuse_unless_ours(path, '{"__metadata__":{"cmlib":', "a saved model")
    card = card_of(model)
    if data:
        check_match(model, data)
        card = card or replace(Card.of(data, None, True), trained_on=with_training_set(model, data))
    card = card or Card(None, [], [], [], None, True)
    header = {"format_version": FORMAT_VERSION, **asdict(card)}
    if card.own_module:
        header["attributes"] = _attributes(model)
    tensors = {
        name: tensor.cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in model.state_dict().items()
    }
    # Python writes the bytes, so a full disk is a plain OSError.
    write(path, safetensors.torch.save(tensors, {"cmlib": json.dumps(header)}))


def read_saved(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """A saved model's header and weights."""
    with safetensors.safe_open(path, "pt") as file:
        return json.loads(file.metadata()["cmlib"]), safetensors.torch.load_file(path)


def load(path: AnyPath, module: nn.Module | Factory | None = None) -> Any:
    """A saved model, in eval mode. For one of your own, `module` is its class or a new instance."""
    with explained(f"Cannot read {path} as a model from cmlib.save", *UNREADABLE):
        header, weights = read_saved(Path(path).expanduser())
        if (version := int(header.pop("format_version"))) > FORMAT_VERSION:
            raise ValueError(f"it has format {version}. Upgrade benign-leakage to open it.")
        described = header.pop("attributes", {"values": {}, "marks": {}})
        header |= {name: _stored_recipe(header.get(name)) for name in ("recipe", "built_by")}
        card = Card(**header)
    if module is None and card.own_module:
        raise InputError(f"{path} holds your own module: give its class or an instance as module=.")
    model = module if isinstance(module, nn.Module) else _rebuilt(card, module)
    advice = PASS_AN_INSTANCE if module is not model and module else ""
    if other := _differing(described["marks"], _attributes(model)["marks"]):
        raise InputError(
            f"The model was trained with another {listed(other)} than it has now. {advice} A tensor "
            "is saved with the model if you use register_buffer."
        )
    with explained(f"The weights in {path} do not fit the model", RuntimeError, advice=advice):
        model.load_state_dict(weights)
    _restore(model, described["values"])
    vars(model)["card"] = card
    return model.eval()


def _stored_recipe(settings: dict[str, Any] | None) -> Recipe | None:
    """A file may hold any value for a yes-or-no setting, and it was trained on that value's truth."""
    if settings is None:
        return None
    settings |= {name: bool(settings.get(name)) for name in ("hard", "balance_concepts")}
    with warnings.catch_warnings(action="ignore"):  # it is too late for advice on the recipe
        return Recipe(**settings)


def _rebuilt(card: Card, factory: Factory | None) -> nn.Module:
    """The file holds no data, so the factory gets one sample of zeros, with the right shapes."""
    x, c = torch.zeros(1, *card.input_shape), torch.zeros(1, len(card.concept_names))
    one = Split(x, c, torch.zeros(1, dtype=torch.long))
    shapes = Dataset("", one, one, one, card.concept_names, card.class_names, card.backbone)
    with explained("Cannot build the model", Exception, advice=PASS_AN_INSTANCE), seeded(0, CPU):
        return build(shapes, card.built_by or card.recipe or Recipe(), factory, False)


class Checkpoint(AbstractContextManager):
    """How far a fit has come, kept in a file so that a killed run goes on to the same result.

    It is a context manager, which removes the file if the fit ends well. The file's first line has
    the fit's `key`, and any other file is refused. With no `path`, nothing is written.
    """

    def __init__(self, path: Path | None, seconds: float, module: nn.Module, key: str) -> None:
        self.path, self.module = path, module
        self.seconds, self.written_at = seconds, time.monotonic()
        self.learning = [weight.requires_grad for weight in module.parameters()]
        self.heading = f"cmlib checkpoint {digest(key, self.learning)}\n".encode()
        self.stored = self._read(path) if path and path.exists() else {}
        self.stage: int = self.stored.get("stage", 0)
        self.history: list[dict[str, float]] = self.stored.get("history", [])  # each epoch's scores

        # The module's plain attributes before training. They include its own settings.
        self.settings = _attributes(module) if path else {}
        for kind, then in self.stored.get("settings", {}).items():
            if other := _differing(then, self.settings[kind]):
                raise self._refusal(f"is of a module with another {listed(other)}")

    def __exit__(self, error: type | None, *_: object) -> None:
        if self.path and error:  # so that the same module can be resumed
            _restore(self.module, self.settings["values"])
            for weight, learning in zip(self.module.parameters(), self.learning, strict=False):
                weight.requires_grad_(learning)
        elif self.path:
            self.path.unlink(missing_ok=True)

    def _refusal(self, cause: str) -> InputError:
        return InputError(f"{self.path} {cause}. It is left as it is: choose another path.")

    def _read(self, path: Path) -> dict[str, Any]:
        content = path.read_bytes() if path.is_file() else None
        if content == b"":  # as `tempfile` makes them
            return {}
        if content is None or not content.startswith(self.heading):
            raise self._refusal(
                "is not a checkpoint of this recipe, module, frozen layers, data and device"
            )
        try:
            return torch.load(io.BytesIO(content[len(self.heading) :]), "cpu", weights_only=True)
        except Exception as error:  # zip, pickle and torch each have errors of their own
            warnings.warn(f"Starting again: {path} is damaged ({error}).", stacklevel=4)
            return {}

    def resume(self, trainer: Trainer) -> None:
        """Put the stored state back, if there is one, and if the module still has the same loss."""
        state, self.stored = self.stored, {}
        if not state:
            return
        for name in VARIABLES:
            setattr(trainer, name, state[name])
        rounding = 1e-5 if trainer.device.type == "cpu" else 1e-2
        if not math.isclose(_sample_loss(trainer, state), state["loss"], rel_tol=rounding):
            raise self._refusal(
                "is of a module that computed another loss. Either its code has changed, or "
                "training changes a value that needs register_buffer"
            )
        _restore(self.module, state["attributes"])
        for name in PARTS:
            if state[name]:  # outside float16, the scaler has no state
                getattr(trainer, name).load_state_dict(state[name])
        for generator, stored in zip(_generators(trainer), state["torch"], strict=True):
            generator.set_rng_state(stored)
        random.setstate(state["python"])
        np.random.set_state(state["numpy"])  # noqa: NPY002

    def note_epoch(self, trainer: Trainer, scores: Scores) -> None:
        """Add the epoch to the history, and write the file if it is time to."""
        self.history.append({"stage": self.stage, **scores})
        if not self.path or time.monotonic() - self.written_at < self.seconds:
            return
        state = {
            "stage": self.stage,
            "history": self.history,
            "settings": self.settings,
            "attributes": _attributes(self.module)["values"],
            "torch": [each.get_rng_state() for each in _generators(trainer)],
            "python": random.getstate(),
            "numpy": tuple(np.asarray(part).tolist() for part in np.random.get_state()),  # noqa: NPY002
            **{name: getattr(trainer, name).state_dict() for name in PARTS},
            **{name: getattr(trainer, name) for name in VARIABLES},
        }
        content = io.BytesIO()  # Python writes the file, since torch's error hides a full disk.
        torch.save(state | {"loss": _sample_loss(trainer, state)}, content)
        write(self.path, self.heading + content.getvalue())
        self.written_at = time.monotonic()


def _generators(trainer: Trainer) -> list[Any]:
    return [torch] if trainer.device == CPU else [torch, torch.get_device_module(trainer.device)]


def _sample_loss(trainer: Trainer, state: dict[str, Any]) -> float:
    """The loss of a few samples, for a copy of the model in that state. It shows an edited loss."""
    twin = copy.copy(trainer)
    twin.model = copy_of(trainer.model).eval()
    twin.model.training = True  # The model itself acts as in training, and its layers drop nothing.
    twin.model.load_state_dict(state["model"])
    _restore(twin.model, state["attributes"])
    with seeded(0, trainer.device):  # a Dataset's transforms may be random too
        few = trainer.train[:8].to(trainer.device)
        return twin.objective(twin.model.encode(few.x.clone()), few.c, few.y).item()


def _attributes(model: nn.Module) -> dict[str, dict[str, Any]]:
    """The plain attributes, such as `self.gate = 0.5`, which a state_dict leaves out.

    Numbers, texts and truth values stay as they are. An array, a tuple or a function gets a mark.
    """
    not_plain = vars(nn.Module()).keys() | {"feature_cache"}
    values, marks = {}, {}
    for path, module in model.named_modules():
        for attribute in sorted({*vars(module), *module._non_persistent_buffers_set} - not_plain):
            name, value = f"{path}.{attribute}", getattr(module, attribute)
            value = value.item() if isinstance(value, np.generic) else value
            if type(value) in SIMPLE:
                values[name] = value
            elif isinstance(value, tuple) and all(type(each) in SIMPLE for each in value):
                marks[name] = repr(value)
            elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
                marks[name] = digest(value)
            elif isinstance(value, Tensor) and attribute != "weight":  # weight_norm's is derived
                marks[name] = digest(value.float())
            elif callable(value) and hasattr(value, "__name__"):
                marks[name] = value.__name__
    return {"values": values, "marks": marks}


def _differing(then: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """The attributes that both have, with different values."""
    return [name.lstrip(".") for name in now if repr(then.get(name, now[name])) != repr(now[name])]


def _restore(model: nn.Module, values: dict[str, Any]) -> None:
    """Give a model the `values` that `_attributes` found."""
    modules = dict(model.named_modules())
    for name, value in values.items():
        path, _, attribute = name.rpartition(".")
        if path in modules and str(value).partition(":")[0] not in DEVICES[1:]:  # it may have moved
            vars(modules[path])[attribute] = value
