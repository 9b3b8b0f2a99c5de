"""Whether a model suits its data: the card that says what it was made for, and trials of it.

The mistakes that are caught here would give wrong results without an error.
"""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn

from cmlib.core.evaluation import device_of, encode_all, evaluating
from cmlib.core.interface import Bottleneck, ConceptModel, class_logits
from cmlib.data.backbones import canonical
from cmlib.data.dataset import Dataset
from cmlib.devices import seeded
from cmlib.errors import InputError, listed
from cmlib.training.recipes import Recipe, stages

SAMPLES = 8  # that a check tries
LOGITS = (
    "`intervene` sets `b.probs`, and never `b.logits`. If `predict` reads logits, give it "
    "`torch.where(b.intervened, b.probs.logit(0.01), b.logits)`."
)


@dataclass(frozen=True)
class Card:
    """`train` and `fit` leave it on the model as `.card`."""

    recipe: Recipe | None  # how it was last trained; None if that was in a loop of your own
    concept_names: list[str]
    class_names: list[str]
    input_shape: list[int]  # of one sample
    backbone: str | None
    own_module: bool  # False if a recipe alone is enough to build the model again
    built_by: Recipe | None = None  # that recipe, if the model has since been fitted with another
    exclusive_groups: list[str] = field(default_factory=list)
    history: list[dict[str, float]] = field(default_factory=list, compare=False, repr=False)
    integer_inputs: bool = False  # such as token ids or pixels, which must not become floats
    feature_names: list[str] = field(default_factory=list)
    centre_crop: bool = False  # whether it was tested on the middles of photos
    trained_on: str = field(default="", compare=False, repr=False)  # see seen.py

    @classmethod
    def of(cls, data: Dataset, recipe: Recipe | None, own_module: bool) -> "Card":
        return cls(
            recipe,
            list(data.concept_names),
            list(data.class_names),
            list(data.train.x.shape[1:]),
            data.backbone,
            own_module,
            exclusive_groups=data.exclusive_groups,
            integer_inputs=not data.train.x.dtype.is_floating_point,
            feature_names=list(data.feature_names),
            centre_crop=data.centre_cropped,
        )


def card_of(model: object) -> Card | None:
    """The model's card, if it has one that names its concepts and classes."""
    card = getattr(model, "card", None)
    return card if isinstance(card, Card) and card.class_names else None


def check_model(model: object, data: Dataset | None, retraining: bool = False) -> None:
    """Refuse what is no concept model, or was trained on other data."""
    for method in ("encode", "intervene", "predict"):
        if not isinstance(model, nn.Module) or not callable(getattr(model, method, None)):
            raise InputError(
                f"A {type(model).__name__} is not a module with a method `{method}`. Wrap it in a "
                "subclass of cmlib.ConceptModel."
            )
    assert isinstance(model, nn.Module)
    if other := {p.dtype for p in model.parameters() if p.requires_grad} - {torch.float32}:
        raise InputError(f"The weights are {other.pop()}, and the data float32. Use model.float().")
    if data:
        check_match(model, data, retraining)


def check_match(model: object, data: Dataset, retraining: bool = False) -> None:
    """Refuse data that the model would misread. Only `retraining` can teach it new names."""
    if not (card := card_of(model)):
        return
    for kind, trained, given in (
        ("concepts", card.concept_names, data.concept_names),
        ("classes", card.class_names, data.class_names),
        ("features", card.feature_names, data.feature_names),
    ):
        moved = [a for a, b in zip(trained, given, strict=False) if a != b and a in given]
        renamed = retraining and len(trained) == len(given) and not moved
        if trained and given and trained != given and not renamed:
            cause = f"{listed(moved)} are in another order"
            if differing := {*trained} ^ {*given}:
                cause = f"only one has {listed(sorted(differing))}"
            raise InputError(
                f"The model was trained with other {kind} than {data.name} has: {cause}. Give the "
                "data the names and the order that model.card has, or train a model on this data."
            )
    if card.input_shape != (shape := list(data.test.x.shape[1:])):
        raise InputError(f"The model takes inputs of shape {card.input_shape}, and not {shape}.")
    backbones = {canonical(name) for name in (card.backbone, data.backbone) if name}
    if len(backbones) > 1 and not data.has_images and not retraining:
        raise InputError(
            f"The model was trained on {card.backbone} features, and {data.name} has "
            f"{data.backbone} features. Load the data with backbone={card.backbone!r}."
        )


def check_before_training(model: ConceptModel, data: Dataset, recipe: Recipe) -> None:
    """Try the model on a few samples. That also gives any lazy layer its weights."""
    check_model(model, data, retraining=True)
    k, n_classes = len(data.concept_names), len(data.class_names)
    weights, first = recipe.class_weights, stages(recipe)[0]
    if isinstance(weights, tuple) and len(weights) != n_classes:
        raise InputError(f"class_weights has {len(weights)} numbers for {n_classes} classes.")
    if not first.lambda_y and not first.lambda_c:
        raise InputError("With lambda_concept=0, nothing teaches this model's g. Set it above 0.")
    if (recipe.backbone_lr or recipe.warmup_epochs) and not hasattr(model, "encoder"):
        raise InputError(
            "backbone_lr and warmup_epochs are for a trunk that is called `encoder`, and this model "
            "has none. Give its trunk that name, or set both to 0."
        )
    if hasattr(model, "calibrate") or hasattr(model, "before_training"):
        return  # It may not be able to predict until training has called those.
    with seeded(recipe.seed, device_of(model)):
        b = encode_all(model, data.train.x[:SAMPLES])
    if b.logits.shape[1:] != (k,):
        raise InputError(f"encode gave logits of shape {tuple(b.logits.shape)} for {k} concepts.")
    if (width := _same_draw(model, b).shape[1]) < n_classes:
        raise InputError(f"predict gave {width} logits, but {data.name} has {n_classes} classes.")


def check_that_interventions_count(model: ConceptModel, data: Dataset, recipe: Recipe) -> None:
    """L_int and RandInt do nothing for an f that reads the encoder's logits, and not `b.probs`."""
    if not (recipe.randint or any(stage.lambda_int for stage in stages(recipe))):
        return
    with seeded(0, device_of(model)):
        b = encode_all(model, data.train.x[:SAMPLES])
    absent, present = torch.zeros_like(b.probs), torch.ones_like(b.probs)
    no_effect = torch.equal(_same_draw(model, b, absent), _same_draw(model, b, present))
    if no_effect and reads_logits(model, b):
        raise InputError(
            f"An intervention changes nothing in this {type(model).__name__}, so neither L_int nor "
            f"RandInt can train it. {LOGITS}"
        )


def reads_logits(model: ConceptModel, b: Bottleneck) -> bool:
    """Whether f would notice if the encoder's scores changed, while the concepts' values did not."""
    flipped = replace(b, logits=-b.logits)
    return not torch.allclose(_same_draw(model, b), _same_draw(model, flipped), atol=1e-3)


def _same_draw(model: ConceptModel, b: Bottleneck, c: Tensor | None = None) -> Tensor:
    """f may be random, even in eval mode."""
    with seeded(0, device_of(model)), evaluating(model):
        return class_logits(model, b, c)
