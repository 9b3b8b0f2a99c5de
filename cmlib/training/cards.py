"""The note that a trained model carries about what it was made for."""

from dataclasses import dataclass

from torch import nn

from cmlib.data.dataset import Dataset
from cmlib.recipes import Recipe


@dataclass(frozen=True)
class Card:
    """`train` and `fit` leave it on the model as `.card`."""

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


def leave_card(module: nn.Module, data: Dataset, recipe: Recipe) -> None:
    old = getattr(module, "card", None)  # a library model is rebuilt from the recipe that made it
    built_by = old.recipe if isinstance(old, Card) and not old.own_module else None
    vars(module)["card"] = Card.of(data, built_by or recipe, own_module=not built_by)
