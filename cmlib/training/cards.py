"""The note that a trained model carries about what it was made for."""

from dataclasses import dataclass, field, replace

from torch import nn

from cmlib.data.dataset import Dataset
from cmlib.data.photos.backbones import canonical
from cmlib.errors import InputError, listed, warn_once
from cmlib.training.recipes import Recipe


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

    @classmethod
    def of(cls, data: Dataset, recipe: Recipe | None, own_module: bool) -> "Card":
        names = list(data.concept_names), list(data.class_names)
        shape, groups = list(data.train.x.shape[1:]), list(data.exclusive_groups)
        card = cls(recipe, *names, shape, data.backbone, own_module, exclusive_groups=groups)
        integers = not data.train.x.dtype.is_floating_point
        return replace(card, integer_inputs=integers, feature_names=list(data.feature_names))


def leave_card(
    module: nn.Module, data: Dataset, recipe: Recipe, history: list[dict[str, float]]
) -> None:
    old = getattr(module, "card", None)
    built_by = (
        (old.built_by or old.recipe) if isinstance(old, Card) and not old.own_module else None
    )
    card = Card.of(data, recipe, own_module=not built_by)
    vars(module)["card"] = replace(
        card, built_by=None if built_by == recipe else built_by, history=history
    )


def check_match(model: nn.Module, data: Dataset) -> None:
    """Refuse data that the model would misread, and warn of data that only might not be its own."""
    card = getattr(model, "card", None)
    if not isinstance(card, Card) or not card.class_names:
        return
    doubts = []
    for kind, trained, given in (
        ("concepts", card.concept_names, data.concept_names),
        ("classes", card.class_names, data.class_names),
        ("features", card.feature_names, data.feature_names),
    ):
        if trained == given or not (trained and given):
            continue
        problem = f"The model was trained with other {kind} than {data.name} has"
        if len(trained) != len(given) or _moved(trained, given):
            raise InputError(f"{problem}: {_difference(trained, given)}.")
        doubts.append(f"{problem}, so they are matched by position: {_difference(trained, given)}.")
    if card.input_shape != (shape := list(data.test.x.shape[1:])):
        raise InputError(
            f"The model was trained on inputs of shape {card.input_shape}, and those of {data.name} "
            f"have shape {shape}."
        )
    if card.backbone and data.backbone and canonical(card.backbone) != canonical(data.backbone):
        doubts.append(
            f"The model was trained on {card.backbone}, and {data.name} has {data.backbone}."
        )
    if doubts:
        warn_once(" ".join(doubts), about=data)


def _moved(trained: list[str], given: list[str]) -> list[str]:
    places = {name: place for place, name in enumerate(given)}
    return [name for place, name in enumerate(trained) if places.get(name, place) != place]


def _difference(trained: list[str], given: list[str]) -> str:
    lacking, extra = ([n for n in a if n not in b] for a, b in ((trained, given), (given, trained)))
    parts = {"the data lacks": lacking, "the model lacks": extra}
    found = [f"{words} {listed(names)}" for words, names in parts.items() if names]
    return ", and ".join(found) or f"{listed(_moved(trained, given))} are in another order"
