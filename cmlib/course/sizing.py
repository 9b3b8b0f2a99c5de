"""How large a run of the course is: what it makes of each recipe, and how many it fine-tunes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from cmlib.course.profiles import Profile, get_profile
from cmlib.data.dataset import Dataset
from cmlib.training.jobs import Job
from cmlib.training.recipes import MODELS, PRESETS, Recipe, end_to_end

# `Recipe`'s defaults suit a backbone's hundreds of features. With a few dozen features and plenty
# of samples, a `compact` recipe behaves alike on validation data: see docs/training.md.
FEW_FEATURES, PLENTY = 64, 2000

# Fits for each seed in the paper profile. A test compares these with what the chapters really train.
FITS = {"04_incomplete_cub": 10, "05_ablations": 12, "06_simplicity_bias": 5}
MAIN_TABLE = 4  # with `main_only`


def by_the_author(presets: Mapping[str, Recipe]) -> dict[str, Recipe]:
    """The same names, with the author's recipe wherever there is one."""
    authors = {name: presets.get(f"author_{name}", ours) for name, ours in presets.items()}
    return authors | {"hybrid_plain": presets["author_hybrid"]}


def samples(data: Dataset, profile: Profile) -> Dataset:
    """The smoke profile takes only the start of a built-in set."""
    if not profile.tiny or not data.is_built_in or data.backbone:
        return data
    return replace(data, train=data.train[:800], val=data.val[:200], test=data.test[:1200])


def sized(recipe: Recipe, data: Dataset, profile: Profile, epochs: int = 0) -> Recipe:
    """`epochs`, unless it is 0, replaces the recipe's own, and keeps it from being made compact."""
    if data.has_images:
        recipe = _for_pictures(recipe, data)
    elif profile.tiny:
        recipe = replace(recipe, hidden=min(recipe.hidden, 16), epochs=2)
        if "embedding" in MODELS[recipe.model].settings:
            recipe = replace(recipe, embedding=4)
    elif not epochs and data.origin == "cebab":
        recipe = _for_cebab(recipe)
    elif not epochs and _can_be_compact(recipe, data):
        recipe = compact(recipe)
    if 0 < epochs < recipe.epochs and recipe.schedule == "plateau":
        recipe = replace(recipe, schedule="step")  # a shortened run ends before its plateau
    return replace(recipe, epochs=epochs) if epochs else recipe


def compact(recipe: Recipe) -> Recipe:
    """Half as wide, and a third of the epochs at three times the rates."""
    faster = replace(recipe, lr=3 * recipe.lr, predictor_lr=3 * recipe.predictor_lr)
    return replace(faster, hidden=recipe.hidden // 2, epochs=recipe.epochs // 3)


def _can_be_compact(recipe: Recipe, data: Dataset) -> bool:
    """A recipe that chose its own size keeps it. So does a ProbCBM, which would learn less."""
    if recipe.model == "probcbm":
        return False
    small = data.train.x.shape[1] <= FEW_FEATURES and len(data.train) >= PLENTY
    return small and _has_default_size(recipe)


def _has_default_size(recipe: Recipe) -> bool:
    return (recipe.hidden, recipe.epochs) == (Recipe.hidden, Recipe.epochs)


def _for_cebab(recipe: Recipe) -> Recipe:
    """Longer fits only overfit there. benchmarks/cebab.py chose these on validation data."""
    if _has_default_size(recipe):
        return replace(recipe, hidden=256, dropout=0.3, epochs=8)
    return replace(recipe, epochs=25) if recipe.for_fine_tuning else recipe


def _for_pictures(recipe: Recipe, data: Dataset) -> Recipe:
    if not recipe.for_fine_tuning:
        return end_to_end(recipe)
    recipe = replace(recipe, cpu_bf16=True)  # twice as fast, where the CPU has it
    if not data.centre_cropped:  # the author's small crops are meant for whole, large photos
        recipe = replace(recipe, smallest_crop=max(recipe.smallest_crop, Recipe.smallest_crop))
    if recipe.model == "independent" and recipe.predictor_lr <= recipe.lr:
        recipe = replace(recipe, converge_predictor=True)  # or f would be the weak point
    return recipe


def expected_jobs(
    chapter: str, data: Dataset, settings: Mapping[str, Any], device: str
) -> list[Job]:
    """As many jobs as the chapter fine-tunes at most, each the size of the author's Hybrid."""
    if chapter not in FITS or settings["saved"]:
        return []
    recipe = sized(PRESETS["author_hybrid_lint"], data, get_profile("paper"), settings["epochs"])
    fits = MAIN_TABLE if chapter.startswith("04") and settings["main_only"] else FITS[chapter]
    return [Job(data, recipe, device=device)] * fits * settings["n_seeds"]
