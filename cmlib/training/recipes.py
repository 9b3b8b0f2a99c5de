"""`cmlib.Recipe` is the core's recipe, with what to build. `PRESETS` are the named ones."""

import math
import numbers
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any

from cmlib import models
from cmlib.core import recipe as core
from cmlib.core.recipe import Stage, independently, jointly, sequentially
from cmlib.errors import InputError, unknown
from cmlib.models.posthoc import with_frozen_encoder

TUNED: Any = None  # stands for the model's own default, and is replaced by it on creation
MAY_BE_ZERO = ("seed", "hidden", "predictor_hidden", "patience", "warmup_epochs", "first_size")
WIDTHS = ("hidden", "residual", "embedding", "class_space", "predictor_hidden")
WIDEST = 2**17  # units in a layer
BELOW_ONE = (
    "dropout",
    "residual_dropout",
    "randint",
    "smallest_crop",
    "frozen_fraction",
    "epsilon",
)


@dataclass(frozen=True, kw_only=True)
class Recipe(core.Recipe):
    """A model and how to train it. core/recipe.py has the fields for the loss and the optimiser."""

    model: str = "hybrid"  # a key of MODELS
    seed: int = 0  # for the initial weights, the batches, dropout and RandInt

    # These default to the model's own values, in MODELS
    lambda_concept: float = TUNED
    lr: float = TUNED
    predictor_lr: float = TUNED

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
    epsilon: float = 0.1  # the assumed chance that an expert gets a concept wrong (label_first)
    converge_predictor: bool = False  # at the end, fit f to convergence (independent)

    # Fine-tuning a backbone
    smallest_crop: float = 0.3  # the least fraction of a picture that a training crop keeps
    pixels: str = "backbone"  # scaled as the backbone expects, or "author": mean 0.5, spread 2
    warmup_epochs: int = 0  # the backbone stays frozen for this many epochs
    frozen_fraction: float = 0.0  # this much of the backbone, from its first layer on, never learns
    first_size: int = 0  # pixels in the first epoch, growing to the full size; 0 for always full
    cpu_bf16: bool = False  # fine-tune in bf16 on a CPU that has it, as a GPU always does
    # A note that changes no training: end_to_end leaves such a recipe as it is.
    for_fine_tuning: bool = field(default=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.model not in MODELS:
            raise unknown("model", self.model, MODELS)
        for setting in fields(self):
            name, value = setting.name, getattr(self, setting.name)
            if value is TUNED:
                value = getattr(MODELS[self.model], name, None)
            object.__setattr__(self, name, _checked(name, value, setting.type))
        _check_combination(self)


@dataclass(frozen=True)
class Kind:
    """A row of the table of models."""

    build: type[models.ConceptModel]  # called with (trunk, k, n_classes, *settings)
    settings: tuple[str, ...]  # fields of the recipe, or the whole "recipe", or the data's "groups"
    stages: Callable[[Recipe], list[Stage]] = jointly
    # The model's own defaults, which were chosen on validation data: see benchmarks/defaults.py.
    lambda_concept: float = core.Recipe.lambda_concept
    lr: float = core.Recipe.lr
    predictor_lr: float = core.Recipe.predictor_lr


EMBEDDINGS = ("embedding", "residual_dropout")
SIDE = ("residual", "residual_dropout", "sigmoid_residual")
MODELS = {
    "independent": Kind(models.CBM, ("hard",), independently, lr=1e-2, predictor_lr=6e-2),
    "sequential": Kind(models.CBM, ("hard",), sequentially, lr=6e-3, predictor_lr=6e-2),
    "joint": Kind(models.CBM, (), predictor_lr=6e-2),
    "logit": Kind(models.LogitCBM, (), predictor_lr=3e-3),
    "hybrid": Kind(models.HybridCBM, SIDE),
    "cem": Kind(models.CEM, EMBEDDINGS, predictor_lr=3e-3),
    "probcbm": Kind(models.ProbCBM, ("embedding", "class_space"), sequentially, predictor_lr=1e-2),
    "mixcem": Kind(models.MixCEM, EMBEDDINGS, predictor_lr=3e-3),
    "intcem": Kind(models.IntCEM, (*EMBEDDINGS, "groups"), predictor_lr=3e-3),
    "posthoc": Kind(models.PostHocCBM, ("recipe",), with_frozen_encoder),
    "posthoc_hybrid": Kind(models.PostHocHybridCBM, ("recipe",), with_frozen_encoder),
    "blackbox": Kind(models.BlackBox, SIDE, lambda_concept=0, predictor_lr=3e-3),
    "pattern": Kind(models.PatternCBM, (), independently, lambda_concept=1, predictor_lr=6e-2),
    "pattern_hybrid": Kind(models.PatternHybrid, ("residual",), independently, lambda_concept=1),
    "label_first": Kind(models.LabelFirst, ("epsilon",), lambda_concept=0),
}
CHOICES = core.CHOICES | {"pixels": ("backbone", "author"), "model": MODELS}
ONLY_FOR = {  # the settings that another model cannot train with
    "hard": ("independent", "sequential"),  # rounding stops gradients
    "predictor_hidden": ("hybrid",),
    "int_without_residual": ("hybrid",),
    "converge_predictor": ("independent",),
}


def kind_of(recipe: Recipe) -> Kind:
    if recipe.predictor_hidden:
        return Kind(models.DeepHybridCBM, (*SIDE, "predictor_hidden"))
    return MODELS[recipe.model]


def stages(recipe: Recipe) -> list[Stage]:
    return MODELS[recipe.model].stages(recipe)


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
        most = WIDEST if name in WIDTHS else math.inf
        wanted = f"a whole number from {low}" + (f" to {WIDEST:,}" if name in WIDTHS else "")
        valid = isinstance(value, numbers.Integral) and low <= int(value) <= most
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
    raise InputError(f'class_weights must be "balanced" or numbers above 0, not {value!r}.')


def _check_combination(recipe: Recipe) -> None:
    """Refuse settings that cannot work together, and warn of those that would do nothing."""
    model = recipe.model
    for name, owners in ONLY_FOR.items():
        if getattr(recipe, name) and model not in owners:
            raise InputError(f"{name} is for the {' or '.join(owners)} model, not the {model} one.")

    unused = {name for kind in MODELS.values() for name in kind.settings}
    unused -= {"recipe", "groups", *MODELS[model].settings}
    if model == "blackbox" or MODELS[model].stages is independently:  # f sees no predicted concept
        unused.add("randint")
    if not recipe.randint:
        unused.add("randint_together")
    if not recipe.lambda_int:
        unused.add("int_without_residual")
    for name in sorted(unused):
        if (value := getattr(recipe, name)) != getattr(Recipe, name):
            warnings.warn(f"{name}={value} does nothing in this {model} recipe.", stacklevel=4)


# The recipes that the paper's author published. docs/paper.md has their source.
AUTHORS_CBM = Recipe(
    model="independent",
    lambda_concept=1,
    weigh_concepts=True,
    hidden=0,
    dropout=0,
    smallest_crop=0.08,
    pixels="author",
    epochs=100,
    batch_size=64,
    optimizer="sgd",
    lr=0.01,
    predictor_lr=0.01,
    weight_decay=4e-6,
    schedule="plateau",
    stop_on="loss",
    check_every=5,
    patience=15,
    for_fine_tuning=True,
)
AUTHORS_CEM = replace(AUTHORS_CBM, model="cem", residual_dropout=0)
AUTHORS_HYBRID = replace(AUTHORS_CEM, model="hybrid", residual=500, sigmoid_residual=True)
AUTHORS_PROBCBM = replace(
    AUTHORS_CBM,
    model="probcbm",
    optimizer="adamw",  # which is Adam, with no weight decay
    weight_decay=0,
    backbone_lr=1e-3,
    warmup_epochs=5,
    weigh_concepts=False,
    clip=2,
    epochs=50,
    class_space=64,
)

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
    "hybrid_randint": Recipe(model="hybrid", randint=0.25),
    "hybrid_decorrelated": Recipe(
        model="hybrid", lambda_int=5, lambda_decorrelate=100, residual=8, residual_dropout=0
    ),
    "cem_plain": Recipe(model="cem", lambda_concept=1),
    "cem_randint": Recipe(model="cem", lambda_concept=1, randint=0.25),
    "cem_lint": Recipe(model="cem", lambda_concept=1, lambda_int=5),
    "probcbm_plain": Recipe(model="probcbm"),
    "probcbm_randint": Recipe(model="probcbm", randint=0.25),
    "probcbm_lint": Recipe(model="probcbm", lambda_int=5),
    "mixcem": Recipe(model="mixcem", lambda_concept=1, randint=0.25, residual_dropout=0),
    "intcem": Recipe(model="intcem", lambda_concept=1, randint=0.25, residual_dropout=0, clip=100),
    "posthoc": Recipe(model="posthoc", hidden=0, dropout=0),
    "posthoc_lint": Recipe(model="posthoc", hidden=0, dropout=0, lambda_int=5),
    "posthoc_hybrid": Recipe(model="posthoc_hybrid", hidden=0),
    "posthoc_hybrid_lint": Recipe(model="posthoc_hybrid", hidden=0, lambda_int=5),
    "dnn_lint": Recipe(model="hybrid", lambda_concept=0, lambda_int=5),
    "blackbox": Recipe(model="blackbox"),
    "pattern": Recipe(model="pattern"),
    "pattern_hybrid": Recipe(model="pattern_hybrid", residual=4),
    "label_first": Recipe(model="label_first", hidden=0),
    "author_independent": AUTHORS_CBM,
    "author_hybrid": AUTHORS_HYBRID,
    "author_hybrid_lint": replace(AUTHORS_HYBRID, lambda_int=5),
    "author_dnn_lint": replace(AUTHORS_HYBRID, lambda_concept=0, lambda_int=5),
    "author_cem_plain": AUTHORS_CEM,
    "author_cem_randint": replace(AUTHORS_CEM, randint=0.25),
    "author_cem_lint": replace(AUTHORS_CEM, lambda_int=5),
    "author_probcbm_plain": AUTHORS_PROBCBM,
    "author_probcbm_randint": replace(AUTHORS_PROBCBM, randint=0.5, randint_together=True),
    "author_probcbm_lint": replace(AUTHORS_PROBCBM, lambda_int=5),
}


def as_recipe(recipe: object) -> Recipe:
    """A recipe, or the preset with that name."""
    if isinstance(recipe, Recipe):
        return recipe
    if is_dataclass(recipe):  # the core's, from any copy of that folder
        return Recipe(**vars(recipe))
    if not isinstance(recipe, str):
        raise InputError(f"Give a Recipe or a preset's name, not a {type(recipe).__name__}.")
    if recipe not in PRESETS:
        raise unknown("preset", recipe, PRESETS)
    return PRESETS[recipe]


# Our recipe for fine-tuning, which was chosen on validation data: see benchmarks/finetune.py.
FINE_TUNING: dict[str, Any] = {
    "lambda_concept": 10,
    "epochs": 8,
    "batch_size": 32,
    "lr": 1e-3,
    "backbone_lr": 3e-4,
    "weight_decay": 0.05,
    "smallest_crop": 0.5,
    "frozen_fraction": 0.25,
    "first_size": 192,
    "check_every": 2,
    "cpu_bf16": True,
    "for_fine_tuning": True,
}
FINE_TUNING_BY_MODEL: dict[str, dict[str, Any]] = {
    "hybrid": {"residual": 512, "predictor_lr": 0.06},
    "blackbox": {"residual": 512, "lambda_concept": 0},
    "label_first": {"lambda_concept": 0},
}


def end_to_end(recipe: Recipe | str) -> Recipe:
    """A recipe for frozen features, turned into one that fine-tunes a backbone.

    Only the settings that still have their default values change. A recipe that is already for
    fine-tuning, as the `author_` presets are, stays as it is.
    """
    recipe = as_recipe(recipe)
    if recipe.for_fine_tuning:
        return recipe
    default = Recipe(model=recipe.model)
    ours = FINE_TUNING | FINE_TUNING_BY_MODEL.get(recipe.model, {})
    changes = {name: ours[name] for name in ours if getattr(recipe, name) == getattr(default, name)}
    if "backbone_lr" in changes:  # a rate of the user's own stands as it is
        changes["adapt_backbone_lr"] = True
    return replace(recipe, **changes)
