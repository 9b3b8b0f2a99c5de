"""Everything that decides a fit, in one frozen record."""

import math
import numbers
from dataclasses import dataclass, fields
from typing import Any

from cmlib import models
from cmlib.data.backbones import load_backbone
from cmlib.data.dataset import Dataset
from cmlib.errors import InputError, unknown

# Chosen on validation data: see docs/training.md. A model's own entries override the shared ones.
SHARED_DEFAULTS = {
    "lambda_concept": 30.0,
    "lr": 3e-3,
    "predictor_lr": 3e-2,
}
MODEL_DEFAULTS: dict[str, dict[str, float]] = {
    "independent": {"lr": 1e-2, "predictor_lr": 6e-2},
    "sequential": {"lr": 6e-3, "predictor_lr": 6e-2},
    "joint": {"predictor_lr": 6e-2},
    "logit": {"predictor_lr": 3e-3},
    "hybrid": {},
    "cem": {"predictor_lr": 3e-3},
    "probcbm": {"predictor_lr": 1e-2},
    "blackbox": {"lambda_concept": 0.0, "predictor_lr": 3e-3},
}
CHOICES = {"optimizer": ("adamw", "sgd"), "schedule": ("one-cycle", "constant")}
TUNED: Any = None  # stands for the model's own default, and is replaced by it on creation


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A model and how to train it."""

    model: str = "hybrid"  # a key of MODEL_DEFAULTS
    lambda_concept: float = TUNED  # λ_c, the weight of the concept loss
    lambda_int: float = 0.0  # λ_int, the weight of L_int
    lambda_decorrelate: float = 0.0  # the weight of a loss that keeps concepts out of the residual
    balance_concepts: bool = False  # weight each concept's "present" by how rare it is
    randint: float = 0.0  # the chance that training sets a concept to its true value
    hidden: int = 512  # the width of g's hidden layer (features only)
    residual: int = 128  # the width of the side channel (hybrid, blackbox)
    embedding: int = 16  # the width of a concept embedding (cem, probcbm)
    predictor_hidden: int = 0  # the width of a hidden layer in f, or 0 for a linear f (hybrid)
    hard: bool = False  # round the concepts to 0 or 1 before f (independent, sequential)
    dropout: float = 0.5  # on g's input: frozen features get no other augmentation
    residual_dropout: float = 0.5  # on the side channel, or on the embeddings
    epochs: int = 60  # one of them is kept, chosen on validation data
    patience: int = 0  # stop after this many epochs without a better validation score; 0 for never
    batch_size: int = 256  # at most: a small set is cut into 8 batches
    optimizer: str = "adamw"  # or "sgd", with momentum, which needs learning rates of its own
    schedule: str = "one-cycle"  # or "constant"
    lr: float = TUNED  # the peak learning rate
    predictor_lr: float = TUNED  # f's own: inputs in [0, 1] need large weights
    weight_decay: float = 0.01  # as torch's optimizer of that name applies it
    seed: int = 0  # for the initial weights, the batches, dropout and RandInt

    def __post_init__(self) -> None:
        if self.model not in MODEL_DEFAULTS:
            raise unknown("model", self.model, MODEL_DEFAULTS)
        for name, valid in CHOICES.items():
            if getattr(self, name) not in valid:
                raise unknown(name, getattr(self, name), valid)
        defaults = SHARED_DEFAULTS | MODEL_DEFAULTS[self.model]
        for field in fields(self):
            value = getattr(self, field.name)
            if field.type in (int, float):
                value = defaults.get(field.name) if value is TUNED else value
                object.__setattr__(self, field.name, _number(field.name, value, field.type))
        if self.hard and self.model not in ("independent", "sequential"):
            raise InputError(f"Rounding stops gradients, so a {self.model} model cannot be hard.")
        if self.predictor_hidden and self.model != "hybrid":
            raise InputError(f"predictor_hidden is for a hybrid, not a {self.model} model.")


def _number(name: str, value: Any, kind: Any) -> float:
    """`value` as a plain int or float, so that 5 and 5.0 make one recipe, if it is in range."""
    if kind is int:
        low = 0 if name in ("seed", "predictor_hidden", "patience") else 1
        wanted, valid = f"a whole number from {low}", isinstance(value, numbers.Integral)
        valid = valid and value >= low
    else:
        high = {"dropout": 1, "residual_dropout": 1, "randint": 1}.get(name, math.inf)
        wanted = "a number from 0" + (", and below 1" if high == 1 else "")
        valid = isinstance(value, numbers.Real) and 0 <= float(value) < high
    if not valid:
        raise InputError(f"{name} must be {wanted}, not {value!r}.")
    return kind(value)


@dataclass(frozen=True)
class Card:
    """What a model was made for. `train` and `fit` leave it on the model as `.card`."""

    recipe: Recipe
    concept_names: list[str]
    class_names: list[str]
    input_shape: list[int]  # of one sample
    backbone: str | None
    own_module: bool  # False if the recipe alone is enough to build the model again

    @classmethod
    def of(cls, data: Dataset, recipe: Recipe, own_module: bool) -> "Card":
        names = list(data.concept_names), list(data.class_names)
        return cls(recipe, *names, list(data.train.x.shape[1:]), data.backbone, own_module)


def build_encoder(data: Dataset, recipe: Recipe, pretrained: bool = True) -> models.Trunk:
    """A hidden layer on features, or on pictures the data set's backbone."""
    if not data.has_images:
        return models.Encoder(data.train.x, recipe.hidden, recipe.dropout)
    backbone = load_backbone(str(data.backbone), pretrained)
    width = backbone.width(data.train.x.shape[-1])
    return models.ImageEncoder(backbone.network, backbone.mean, backbone.std, width)


def build_model(data: Dataset, recipe: Recipe, pretrained: bool = True) -> models.ConceptModel:
    """The untrained module of a recipe."""
    encoder = build_encoder(data, recipe, pretrained)
    shape = encoder, len(data.concept_names), len(data.class_names)
    match recipe.model:
        case "logit":
            return models.LogitCBM(*shape)
        case "hybrid" if recipe.predictor_hidden:
            side = recipe.residual, recipe.residual_dropout
            return models.DeepHybridCBM(*shape, *side, recipe.predictor_hidden)
        case "hybrid":
            return models.HybridCBM(*shape, recipe.residual, recipe.residual_dropout)
        case "blackbox":
            return models.BlackBox(*shape, recipe.residual, recipe.residual_dropout)
        case "cem":
            return models.CEM(*shape, recipe.embedding, recipe.residual_dropout)
        case "probcbm":
            return models.ProbCBM(*shape, recipe.embedding)
    return models.CBM(*shape, recipe.hard)
