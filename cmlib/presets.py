"""The recipes that the chapters compare."""

from dataclasses import replace

from cmlib.recipes import SHARED_DEFAULTS, Recipe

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
    "cem_plain": Recipe(model="cem", lambda_concept=1),
    "cem_randint": Recipe(model="cem", lambda_concept=1, randint=0.25),
    "cem_lint": Recipe(model="cem", lambda_concept=1, lambda_int=5),
    "probcbm_plain": Recipe(model="probcbm"),
    "probcbm_randint": Recipe(model="probcbm", randint=0.25),
    "dnn_lint": Recipe(model="hybrid", lambda_concept=0, lambda_int=5),
    "blackbox": Recipe(model="blackbox"),
}


def end_to_end(recipe: Recipe) -> Recipe:
    """A recipe for frozen features, turned into one that fine-tunes a backbone.

    The settings are those of the related work that docs/paper.md names, except for `patience` and
    `predictor_lr`. What makes the recipe differ from the others stays as it is.
    """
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
