"""What a run of the course makes of a recipe, given its data and its profile."""

from dataclasses import replace
from typing import Any

from cmlib.course.profiles import Profile
from cmlib.data.dataset import Dataset
from cmlib.recipes import MODELS, PRESETS, Recipe, end_to_end

# `Recipe`'s defaults suit a backbone's hundreds of features. With a few dozen features and plenty
# of samples, these do as well on validation data in a quarter of the time: see docs/training.md.
FEW_FEATURES, PLENTY = 64, 2000
COMPACT: dict[str, Any] = {"hidden": 64, "epochs": 30, "dropout": 0.2}


def presets(profile: Profile) -> dict[str, Recipe]:
    """The presets that a run uses. The paper profile takes the author's wherever there is one."""
    if not profile.fine_tunes:
        return PRESETS
    authors = {name: PRESETS.get(f"author_{name}", ours) for name, ours in PRESETS.items()}
    return authors | {"hybrid_plain": PRESETS["author_hybrid"]}


def sized(recipe: Recipe, data: Dataset, profile: Profile, epochs: int = 0) -> Recipe:
    """`epochs`, unless it is 0, replaces the recipe's own."""
    if data.has_images:
        recipe = _for_pictures(recipe, data)
    elif profile.tiny:
        recipe = replace(recipe, hidden=min(recipe.hidden, 16), epochs=2)
        if "embedding" in MODELS[recipe.model].settings:
            recipe = replace(recipe, embedding=4)
    elif _can_be_compact(recipe, data):
        recipe = replace(recipe, **COMPACT)
    if 0 < epochs < recipe.epochs and recipe.schedule == "plateau":
        recipe = replace(recipe, schedule="step")  # a shortened run ends before its plateau
    return replace(recipe, epochs=epochs) if epochs else recipe


def _can_be_compact(recipe: Recipe, data: Dataset) -> bool:
    """A recipe that chose its own size keeps it."""
    at_defaults = all(getattr(recipe, name) == getattr(Recipe, name) for name in COMPACT)
    return at_defaults and data.train.x.shape[1] <= FEW_FEATURES and len(data.train) >= PLENTY


def _for_pictures(recipe: Recipe, data: Dataset) -> Recipe:
    if not recipe.patience:  # one that stops early was written for fine-tuning already
        return end_to_end(recipe)
    recipe = replace(recipe, cpu_bf16=True)  # twice as fast, where the CPU has it
    if not data.centre_cropped:  # the author's small crops are meant for whole, large photos
        recipe = replace(recipe, smallest_crop=max(recipe.smallest_crop, Recipe.smallest_crop))
    if recipe.model == "independent" and recipe.predictor_lr <= recipe.lr:
        recipe = replace(recipe, converge_predictor=True)  # or f would be the weak point
    return recipe
