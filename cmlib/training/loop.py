"""One training loop for every model."""

import math
import os
from collections.abc import Callable

import torch

from cmlib.data.dataset import Dataset, Split
from cmlib.devices import device_for, device_of, has_room, seeded, visiting
from cmlib.errors import InputError
from cmlib.evaluation import Scores, encode_all, evaluating, scores_of
from cmlib.models import ConceptModel
from cmlib.progress import Progress
from cmlib.recipes import Recipe, Stage, as_recipe, stages
from cmlib.training.cards import check_match, leave_card
from cmlib.training.checkpoints import Checkpoint
from cmlib.training.descent import Descent, converge_predictor
from cmlib.training.objective import Objective, weights_of_classes

EpochHook = Callable[[ConceptModel, Scores], object]


def fit(
    module: ConceptModel,
    data: Dataset,
    recipe: Recipe | str,
    *,
    device: str = "auto",
    on_epoch: EpochHook | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_seconds: float = 0,
) -> ConceptModel:
    """Train any module that has `encode`, `intervene` and `predict`, in place.

    It comes back in eval mode, on the device it came from, at the epoch chosen on validation
    data. `on_epoch(module, scores)` sees it after every epoch, with its validation scores. The file
    `checkpoint` lets an interrupted call go on. It is written after an epoch, if
    `checkpoint_seconds` have passed since the last time.
    """
    check_match(module, data)
    recipe, where = as_recipe(recipe), device_for(module, device, data.has_images)
    saved = Checkpoint(checkpoint, checkpoint_seconds, module, data, recipe, where)
    advice = f"Lower batch_size ({recipe.batch_size}) or image_size"
    with visiting(module, where, advice), seeded(recipe.seed, where):
        train, val = (s.to(where) if has_room(s.x, where) else s for s in (data.train, data.val))
        c, weights = train.c.to(where), weights_of_classes(recipe, data)
        weights = weights if weights is None else weights.to(where)
        for stage in saved.remaining(stages(recipe)):
            train_stage(Objective(module, recipe, stage, c, weights), train, val, on_epoch, saved)
        if recipe.converge_predictor:
            converge_predictor(module, train, recipe, weights)
    saved.discard()
    leave_card(module, data, recipe, saved.history)
    return module.eval()


def train_stage(
    objective: Objective, train: Split, val: Split, on_epoch: EpochHook | None, saved: Checkpoint
) -> None:
    model, recipe, stage = objective.model, objective.recipe, objective.stage
    device = device_of(model)
    n_batches = max(math.ceil(len(train) / recipe.batch_size), min(8, len(train) // 2))
    descent = Descent(model, recipe, n_batches)
    _calibrate(model, train)

    # Epochs done, the best validation merit, the looks since then, and the weights to return.
    done, best, waited, kept = saved.restore(model, descent) or (0, -math.inf, 0, None)

    name = f"{recipe.model}, seed {recipe.seed}: epoch"
    for epoch in Progress(name, range(done + 1, recipe.epochs + 1)):
        if 0 < recipe.patience <= waited:
            break

        model.train()
        losses = []
        for rows in torch.randperm(len(train)).to(train.y.device).tensor_split(n_batches):
            loss = objective(train.take(rows).to(device))
            descent.step(loss)
            losses.append(loss.detach())
        scores: Scores = {"epoch": epoch, "training_loss": torch.stack(losses).mean().item()}
        descent.end_epoch(scores["training_loss"])
        _calibrate(model, train)

        if epoch % recipe.check_every == 0 or epoch == recipe.epochs:
            scores |= _validation_scores(model, val, objective)
            _refuse_divergence(scores, recipe)
            merit = -scores["loss"] if recipe.stop_on == "loss" else _merit(scores, stage)
            waited = 0 if merit > best else waited + 1
            best = max(best, merit)
            # Keep the last epoch that is as good as the best, give or take the validation set's
            # own noise. The very best is usually a lucky epoch whose weights have not settled.
            if recipe.stop_on == "score" and merit >= best - len(val) ** -0.5:
                kept = {name: value.clone() for name, value in model.state_dict().items()}

        saved.history.append({"stage": saved.stage, **scores})
        if on_epoch:
            with evaluating(model), seeded(recipe.seed, device):  # it cannot move the fit
                on_epoch(model, scores)
        saved.write(model, descent, (epoch, best, waited, kept))

    if kept:
        model.load_state_dict(kept)


def _validation_scores(model: ConceptModel, val: Split, objective: Objective) -> Scores:
    b = encode_all(model, val.x)
    c, y = val.c.to(b.probs.device), val.y.to(b.probs.device)
    scores = scores_of(model, b, c, y, objective.class_weights)
    if objective.recipe.stop_on == "loss":
        with evaluating(model):
            scores["loss"] = objective.of(b, c, y).item()
    return scores


def _merit(scores: Scores, stage: Stage) -> float:
    """An epoch is judged only on what its stage trains, so a control without L_int stays one."""
    judged = {
        "accuracy": stage.task or stage.intervention,
        "concept_auc": stage.concept and not math.isnan(scores["concept_auc"]),
        "full_intervention_accuracy": stage.intervention,
    }
    return sum(scores[name] for name, counts in judged.items() if counts)


def _refuse_divergence(scores: Scores, recipe: Recipe) -> None:
    if not math.isfinite(scores["task_loss"]):
        raise InputError(
            f"The loss became {scores['task_loss']} in epoch {scores['epoch']}. Lower lr "
            f"({recipe.lr}) and predictor_lr ({recipe.predictor_lr}), and check that the "
            "features are finite."
        )


def _calibrate(model: ConceptModel, train: Split) -> None:
    if calibrate := getattr(model, "calibrate", None):
        calibrate(encode_all(model, train.x))
