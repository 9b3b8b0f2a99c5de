"""Everything that decides a fit: the `Recipe`, the table of `MODELS`, and the named `PRESETS`."""

import math
import numbers
import warnings
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

from torch import Tensor

from cmlib import models
from cmlib.data.dataset import Dataset
from cmlib.data.photos.backbones import load_backbone
from cmlib.errors import InputError, unknown

TUNED: Any = None  # stands for the model's own default, and is replaced by it on creation
CHOICES = {
    "optimizer": ("adamw", "sgd"),
    "schedule": ("one-cycle", "constant", "plateau", "step"),
    "stop_on": ("score", "loss"),
    "predictor_lr_for": ("concepts", "all"),
    "pixels": ("backbone", "author"),
}
MAY_BE_ZERO = ("seed", "hidden", "predictor_hidden", "patience")
BELOW_ONE = ("dropout", "residual_dropout", "randint", "smallest_crop")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A model and how to train it."""

    model: str = "hybrid"  # a key of MODELS

    # The loss
    lambda_concept: float = TUNED  # λ_c, the weight of the concept loss
    lambda_int: float = 0.0  # λ_int, the weight of L_int
    lambda_decorrelate: float = 0.0  # the weight of a loss that keeps concepts out of the residual
    int_without_residual: bool = False  # set the residual to zero inside L_int (hybrid)
    balance_concepts: bool = False  # weight each concept's "present" by how rare it is
    weigh_concepts: bool = False  # weight each concept's whole loss by how rare it is
    class_weights: Any = None  # in L_y and L_int: "balanced", or a number for each class
    randint: float = 0.0  # the chance that training sets a concept to its true value
    randint_together: bool = False  # one draw for all of a sample's concepts, not one for each

    # The network
    hidden: int = 512  # the width of g's hidden layer, or 0 for a linear g (features only)
    residual: int = 128  # the width of the side channel (hybrid, blackbox)
    sigmoid_residual: bool = False  # squash the side channel to between 0 and 1
    embedding: int = 16  # the width of a concept embedding (cem, probcbm)
    class_space: int = 128  # the width of the space in which f compares classes (probcbm)
    predictor_hidden: int = 0  # the width of a hidden layer in f, or 0 for a linear f (hybrid)
    hard: bool = False  # round the concepts to 0 or 1 before f (independent, sequential)
    dropout: float = 0.5  # on g's input: frozen features get no other augmentation
    residual_dropout: float = 0.5  # on the side channel, or on the embeddings
    smallest_crop: float = 0.3  # the least share of a picture that a training crop keeps
    pixels: str = "backbone"  # scaled as the backbone expects, or "author": mean 0.5, spread 2

    # The optimiser
    epochs: int = 60  # in each stage
    batch_size: int = 256  # at most: a small set is cut into 8 batches
    optimizer: str = "adamw"  # or "sgd", with momentum, which needs learning rates of its own
    schedule: str = "one-cycle"  # or "constant", "plateau" or "step": see training/descent.py
    lr: float = TUNED  # the peak learning rate
    predictor_lr: float = TUNED  # for f's weights on concepts: inputs in [0, 1] need large ones
    predictor_lr_for: str = "concepts"  # or "all": a Hybrid's weights on its residual get it too
    weight_decay: float = 0.01  # as torch's optimizer of that name applies it
    clip: float = 0.0  # the largest norm of a step's gradient; 0 for no limit
    cpu_bf16: bool = False  # fine-tune in bf16 on a CPU that has it, as a GPU always does
    converge_predictor: bool = False  # at the end, fit f to convergence (independent)

    # When to stop
    stop_on: str = "score"  # keep a best epoch; or "loss": watch the validation loss, keep the last
    check_every: int = 1  # epochs between two looks at the validation set
    patience: int = 0  # stop after this many looks that find nothing better; 0 for never
    seed: int = 0  # for the initial weights, the batches, dropout and RandInt

    def __post_init__(self) -> None:
        if self.model not in MODELS:
            raise unknown("model", self.model, MODELS)
        defaults = SHARED_DEFAULTS | MODELS[self.model].defaults
        for field in fields(self)[1:]:
            value = getattr(self, field.name)
            value = defaults.get(field.name) if value is TUNED else value
            object.__setattr__(self, field.name, _checked(field.name, value, field.type))
        _check_combination(self)


@dataclass(frozen=True)
class Stage:
    """The weights of L_y, L_c and L_int for one run of the loop."""

    task: float
    concept: float
    intervention: float
    frozen_encoder: bool = False


# The three classic ways to train a CBM are three settings of one objective.
def jointly(recipe: Recipe) -> list[Stage]:
    return [Stage(1, recipe.lambda_concept, recipe.lambda_int)]


def independently(recipe: Recipe) -> list[Stage]:
    """f only ever sees true concepts. That is L_int, with no L_y."""
    return [Stage(0, recipe.lambda_concept, 1 + recipe.lambda_int)]


def sequentially(recipe: Recipe) -> list[Stage]:
    """First g, and then f on what g predicts."""
    return [Stage(0, recipe.lambda_concept, 0), Stage(1, 0, recipe.lambda_int, frozen_encoder=True)]


@dataclass(frozen=True)
class Kind:
    """A row of the table of models."""

    build: type[models.ConceptModel]  # called with (trunk, k, n_classes, *settings)
    settings: tuple[str, ...]  # the fields of the recipe that `build` takes
    stages: Callable[[Recipe], list[Stage]]
    defaults: dict[str, float]  # they override SHARED_DEFAULTS


# The defaults were chosen on validation data: see docs/training.md.
SHARED_DEFAULTS = {"lambda_concept": 30.0, "lr": 3e-3, "predictor_lr": 3e-2}
SIDE = ("residual", "residual_dropout", "sigmoid_residual")
MODELS = {
    "independent": Kind(models.CBM, ("hard",), independently, {"lr": 1e-2, "predictor_lr": 6e-2}),
    "sequential": Kind(models.CBM, ("hard",), sequentially, {"lr": 6e-3, "predictor_lr": 6e-2}),
    "joint": Kind(models.CBM, (), jointly, {"predictor_lr": 6e-2}),
    "logit": Kind(models.LogitCBM, (), jointly, {"predictor_lr": 3e-3}),
    "hybrid": Kind(models.HybridCBM, SIDE, jointly, {}),
    "cem": Kind(models.CEM, ("embedding", "residual_dropout"), jointly, {"predictor_lr": 3e-3}),
    "probcbm": Kind(
        models.ProbCBM, ("embedding", "class_space"), sequentially, {"predictor_lr": 1e-2}
    ),
    "blackbox": Kind(models.BlackBox, SIDE, jointly, {"lambda_concept": 0, "predictor_lr": 3e-3}),
}
# What "hybrid" builds when its f has a hidden layer.
DEEP_HYBRID = Kind(models.DeepHybridCBM, (*SIDE[:2], "predictor_hidden", SIDE[2]), jointly, {})


def stages(recipe: Recipe) -> list[Stage]:
    return MODELS[recipe.model].stages(recipe)


def build_encoder(data: Dataset, recipe: Recipe, pretrained: bool = True) -> models.Trunk:
    """A hidden layer on features, or on pictures the data set's backbone."""
    if not data.has_images:
        if not isinstance(data.train.x, Tensor) or data.train.x.dim() != 2:
            raise InputError(
                f"The built-in models read a matrix with a row of features for each sample, but "
                f"{data.name} has a torch Dataset or other inputs, each of shape "
                f"{tuple(data.train.x.shape[1:])}. Give make_dataset a matrix, or train a module "
                "of your own with cmlib.fit."
            )
        return models.Encoder(data.train.x, recipe.hidden, recipe.dropout)
    backbone = load_backbone(str(data.backbone), pretrained)
    if recipe.pixels == "author":
        backbone = replace(backbone, mean=(0.5, 0.5, 0.5), std=(2, 2, 2))
    width = backbone.width(data.train.x.shape[-1])
    return models.ImageEncoder(
        backbone.network, backbone.mean, backbone.std, width, recipe.smallest_crop, recipe.cpu_bf16
    )


def build_model(
    data: Dataset,
    recipe: Recipe,
    pretrained: bool = True,
    subclass: type[models.ConceptModel] | None = None,
) -> models.ConceptModel:
    """The untrained module of a recipe, or a `subclass` of it that is given the same arguments."""
    kind = DEEP_HYBRID if recipe.predictor_hidden else MODELS[recipe.model]
    built_in = [each.build for each in (*MODELS.values(), DEEP_HYBRID)]
    if subclass and next(base for base in subclass.__mro__ if base in built_in) is not kind.build:
        raise InputError(
            f"This recipe builds a {kind.build.__name__}, which {subclass.__name__} is not a "
            "direct subclass of. Give it a recipe for its own kind of model."
        )
    start = build_encoder(data, recipe, pretrained), len(data.concept_names), len(data.class_names)
    return (subclass or kind.build)(*start, *(getattr(recipe, name) for name in kind.settings))


def _checked(name: str, value: Any, kind: Any) -> Any:
    """`value` as a plain `kind`, so that 5 and 5.0 make one recipe, if it is in range."""
    if name == "class_weights":
        return _checked_weights(value)
    if kind is str:
        wanted, valid = f"one of {', '.join(CHOICES[name])}", value in CHOICES[name]
    elif kind is bool:
        wanted, valid = "True or False", value in (True, False)
    elif kind is int:
        low = 0 if name in MAY_BE_ZERO else 1
        wanted = f"a whole number from {low}"
        valid = isinstance(value, numbers.Integral) and int(value) >= low
    else:
        high = 1 if name in BELOW_ONE else math.inf
        wanted = "a number from 0" + (", and below 1" if high == 1 else "")
        valid = isinstance(value, numbers.Real) and 0 <= float(value) < high
    if not valid:
        raise InputError(f"{name} must be {wanted}, not {value!r}.")
    return kind(value)


def _checked_weights(value: Any) -> str | tuple[float, ...] | None:
    value = value.tolist() if hasattr(value, "tolist") else value  # a tensor or an array
    if value in (None, "balanced"):
        return value
    if isinstance(value, list | tuple) and value and all(value):
        return tuple(_checked("A class's weight", weight, float) for weight in value)
    raise InputError(
        f'class_weights must be "balanced" or a number above 0 for each class, not {value!r}.'
    )


def _check_combination(recipe: Recipe) -> None:
    """Refuse settings that cannot work together, and warn of those that would do nothing."""
    model, first = recipe.model, stages(recipe)[0]
    if recipe.hard and "hard" not in MODELS[model].settings:
        raise InputError(f"Rounding stops gradients, so a {model} model cannot be hard.")
    for name, owner in (
        ("predictor_hidden", "hybrid"),
        ("int_without_residual", "hybrid"),
        ("converge_predictor", "independent"),
    ):
        if getattr(recipe, name) and model != owner:
            raise InputError(f"{name} is for the {owner} model, not the {model} one.")
    if not first.task and not first.concept:
        problem = f"With lambda_concept=0, nothing teaches the {model} model's g. Set it above 0."
        if model == "sequential":  # its first stage would have no loss at all
            raise InputError(problem)
        warnings.warn(problem, stacklevel=4)

    unused = {name for kind in MODELS.values() for name in kind.settings}
    unused -= set(MODELS[model].settings)
    if model in ("independent", "blackbox"):  # f never sees a predicted concept
        unused.add("randint")
    if not recipe.randint:
        unused.add("randint_together")
    if not recipe.lambda_int:
        unused.add("int_without_residual")
    for name in sorted(unused):
        if (value := getattr(recipe, name)) != getattr(Recipe, name):
            warnings.warn(f"{name}={value} does nothing in this {model} recipe.", stacklevel=4)


def _authors(model: str, **changes: Any) -> Recipe:
    """The settings that the paper's author published: docs/paper.md has their source."""
    shared: dict[str, Any] = {
        **{"lambda_concept": 1, "weigh_concepts": True, "hidden": 0, "dropout": 0},
        **{"smallest_crop": 0.08, "pixels": "author", "epochs": 100, "batch_size": 64},
        **{"optimizer": "sgd", "lr": 0.01, "predictor_lr": 0.01, "weight_decay": 4e-6},
        **{"schedule": "plateau", "stop_on": "loss", "check_every": 5, "patience": 15},
    }
    own: dict[str, dict[str, Any]] = {
        "independent": {},
        "hybrid": {"residual": 500, "sigmoid_residual": True, "residual_dropout": 0},
        "cem": {"residual_dropout": 0},
        "probcbm": {  # AdamW with no weight decay is Adam
            **{"optimizer": "adamw", "lr": 1e-3, "predictor_lr": 1e-3, "weight_decay": 0},
            **{"weigh_concepts": False, "clip": 2, "epochs": 50, "class_space": 64},
        },
    }
    return Recipe(model=model, **shared | own[model] | changes)


# "Plain" is joint training as it is usually written down: λ_c = 1, and nothing done to keep f
# from leaning on the side channel.
PRESETS = {
    "independent": Recipe(model="independent"),
    "independent_hard": Recipe(model="independent", hard=True),
    "sequential": Recipe(model="sequential"),
    "joint": Recipe(model="joint"),
    "logit": Recipe(model="logit"),
    "hybrid_plain": Recipe(model="hybrid", lambda_concept=1, residual_dropout=0, predictor_lr=3e-3),
    "hybrid_tuned": Recipe(model="hybrid"),
    "hybrid_lint": Recipe(model="hybrid", lambda_int=5),
    "hybrid_localized": Recipe(
        model="hybrid", lambda_int=5, lambda_decorrelate=1000, residual=8, residual_dropout=0
    ),
    "hybrid_decorrelated": Recipe(
        model="hybrid", lambda_int=5, lambda_decorrelate=100, residual=8, residual_dropout=0
    ),
    "cem_plain": Recipe(model="cem", lambda_concept=1),
    "cem_randint": Recipe(model="cem", lambda_concept=1, randint=0.25),
    "cem_lint": Recipe(model="cem", lambda_concept=1, lambda_int=5),
    "probcbm_plain": Recipe(model="probcbm"),
    "probcbm_randint": Recipe(model="probcbm", randint=0.25),
    "probcbm_lint": Recipe(model="probcbm", lambda_int=5),
    "dnn_lint": Recipe(model="hybrid", lambda_concept=0, lambda_int=5),
    "blackbox": Recipe(model="blackbox"),
    "author_independent": _authors("independent"),
    "author_hybrid": _authors("hybrid"),
    "author_hybrid_lint": _authors("hybrid", lambda_int=5),
    "author_dnn_lint": _authors("hybrid", lambda_concept=0, lambda_int=5),
    "author_cem_plain": _authors("cem"),
    "author_cem_randint": _authors("cem", randint=0.25),
    "author_cem_lint": _authors("cem", lambda_int=5),
    "author_probcbm_plain": _authors("probcbm"),
    "author_probcbm_randint": _authors("probcbm", randint=0.5, randint_together=True),
    "author_probcbm_lint": _authors("probcbm", lambda_int=5),
}


def as_recipe(recipe: Recipe | str) -> Recipe:
    """A recipe, or the preset with that name."""
    if isinstance(recipe, Recipe):
        return recipe
    if not isinstance(recipe, str):
        raise InputError(f"Give a Recipe or a preset's name, not a {type(recipe).__name__}.")
    if recipe not in PRESETS:
        raise unknown("preset", recipe, PRESETS)
    return PRESETS[recipe]


def end_to_end(recipe: Recipe) -> Recipe:
    """One of our recipes for frozen features, turned into one that fine-tunes a backbone.

    What makes the recipe differ from the others stays as it is. The `author_` presets need no such
    change.
    """
    recipe = as_recipe(recipe)
    fast = recipe.predictor_lr >= SHARED_DEFAULTS["predictor_lr"]
    return replace(
        recipe,
        optimizer="sgd",
        schedule="constant",
        lr=0.01,
        predictor_lr=0.3 if fast else 0.01,
        weight_decay=4e-6,
        batch_size=64,
        epochs=150,
        patience=15,
        lambda_concept=min(recipe.lambda_concept, 5),
        balance_concepts=True,
    )
