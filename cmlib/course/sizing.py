"""The course's recipes, and what a run makes of them for its data and its profile."""

from dataclasses import replace
from typing import Any

from cmlib.course.profiles import Profile
from cmlib.data.dataset import Dataset
from cmlib.training.recipes import MODELS, PRESETS, Recipe, end_to_end

# `Recipe`'s defaults suit a backbone's hundreds of features. With a few dozen features and plenty
# of samples, a `compact` recipe behaves alike on validation data: see benchmarks/sizing.py.
FEW_FEATURES, PLENTY = 64, 2000

# The controls that the course adds to the presets: each is a preset with these changes.
NARROW = {"residual": 8, "residual_dropout": 0, "predictor_hidden": 256, "predictor_lr": 0.01}
VARIANTS: dict[str, tuple[str, dict[str, Any]]] = {
    "hybrid_plain_lint": ("hybrid_plain", {"lambda_int": 5}),
    "hybrid_heavy": ("hybrid_lint", {"lambda_int": 100}),
    "pattern_decorrelated": ("pattern_hybrid", {"residual": 32, "lambda_decorrelate": 300}),
    "dnn_control": ("dnn_lint", {"lambda_int": 0}),
    "narrow_lint": ("hybrid_lint", NARROW),
    "narrow_control": ("hybrid_tuned", NARROW),
    "author_dnn_control": ("author_dnn_lint", {"lambda_int": 0}),
    "author_narrow_lint": ("author_hybrid_lint", NARROW),
    "author_narrow_control": ("author_hybrid", NARROW),
}
# Each of the author's models plays the part of one of ours.
SHARED = (
    "independent hybrid_lint dnn_lint dnn_control narrow_lint narrow_control cem_plain cem_randint "
    "cem_lint probcbm_plain probcbm_randint probcbm_lint"
)
ROLES = {f"author_{role}": role for role in SHARED.split()} | {"author_hybrid": "hybrid_tuned"}


def cast(
    data: Dataset, profile: Profile, epochs: int = 0, lambda_int: float = 5
) -> dict[str, Recipe]:
    """Every preset and control, at a size that suits this data and this profile."""
    recipes = {name: sized(recipe, data, profile, epochs) for name, recipe in PRESETS.items()}
    for name, (preset, changes) in VARIANTS.items():
        recipes[name] = replace(recipes[preset], **changes)
    with_l_int = {name: recipe for name, recipe in recipes.items() if recipe.lambda_int == 5}
    return recipes | {name: replace(r, lambda_int=lambda_int) for name, r in with_l_int.items()}


def for_profile(recipes: dict[str, Recipe], profile: Profile) -> dict[str, Recipe]:
    """The paper profile has the author's recipe wherever there is one. All his Hybrids are plain."""
    if not profile.by_the_author:
        return {**recipes}
    authors = {role: recipes[name] for name, role in ROLES.items()}
    plain = {"hybrid_plain": authors["hybrid_tuned"], "hybrid_plain_lint": authors["hybrid_lint"]}
    return recipes | authors | plain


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
    small = data.train.x.shape[1] <= FEW_FEATURES and len(data.train) >= PLENTY
    return small and _has_default_size(recipe) and recipe.model != "probcbm"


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
