"""`cmlib.fit`: the core's loop, with checks, a device, checkpoints, progress and a card around it."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from cmlib.core.evaluation import Scores, device_of, evaluating
from cmlib.core.interface import Bottleneck, ConceptModel, Split
from cmlib.core.loop import Trainer, train_model, weights_of_classes
from cmlib.core.losses import intervention_loss
from cmlib.core.recipe import parameters_of, predictor_parameters
from cmlib.data.arrays import Stream
from cmlib.data.dataset import Dataset
from cmlib.data.features import cache_features
from cmlib.devices import device_for, import_optimizers, seeded, visiting
from cmlib.models.images import ImageEncoder
from cmlib.progress import progress
from cmlib.storage import AnyPath, digest
from cmlib.training.checks import (
    Card,
    card_of,
    check_before_training,
    check_that_interventions_count,
)
from cmlib.training.recipes import Recipe, as_recipe, stages
from cmlib.training.saving import Checkpoint
from cmlib.training.seen import with_training_set


@torch.inference_mode(False)  # which also undoes a caller's no_grad
def fit(
    module: ConceptModel,
    data: Dataset,
    recipe: Recipe | str,
    *,
    device: str = "auto",
    on_epoch: Callable[[ConceptModel, Scores], object] | None = None,
    checkpoint: AnyPath | None = None,
    checkpoint_seconds: float = 0,
) -> ConceptModel:
    """Train any module that has `encode`, `intervene` and `predict`, in place.

    It comes back in eval mode, on the device it came from, at the epoch chosen on validation
    data. `on_epoch(module, scores)` sees it after every epoch, with its validation scores. The file
    `checkpoint` lets an interrupted call go on. It is written after an epoch, if
    `checkpoint_seconds` have passed since the last time.
    """
    recipe = as_recipe(recipe)
    import_optimizers()
    check_before_training(module, data, recipe)
    where = device_for(module, device, data.has_images)
    path = Path(checkpoint).expanduser() if checkpoint else None
    key = digest(module, recipe, data.fingerprint, where.type, "format 2") if path else ""
    saved = Checkpoint(path, checkpoint_seconds, module, key)
    cache_features(module, None)  # its weights are about to change
    # In float16, the scaler skips a step that overflows. Torch takes that for our mistake.
    warnings.filterwarnings("ignore", r"Detected call of `lr_scheduler.step\(\)` before")

    def run_stage(trainer: Trainer) -> list[Scores]:
        check_that_interventions_count(module, data, recipe)
        saved.resume(trainer)
        epochs = range(trainer.epoch, recipe.epochs)
        for _ in progress(f"{recipe.model}, seed {recipe.seed}: epochs", epochs):
            if trainer.finished:
                break
            with _backbone_set_for_next_epoch(trainer, recipe):
                scores = trainer.run_epoch()
            if on_epoch:
                with evaluating(module), seeded(recipe.seed, where):  # it cannot move the fit
                    on_epoch(module, dict(scores))
            saved.note_epoch(trainer, scores)
        trainer.restore_best_weights()
        if recipe.converge_predictor:
            converge_predictor(module, trainer.train, recipe)
        saved.stage += 1
        return []  # The checkpoint has the history, with the epochs before any interruption.

    advice = f"Lower batch_size ({recipe.batch_size}) or image_size"
    with saved, visiting(module, where, advice), seeded(recipe.seed, where):
        train = _fed(data.train, where)
        val = _fed(data.val, where)
        train_model(module, train, val, recipe, lambda _: stages(recipe)[saved.stage :], run_stage)

    old = card_of(module)  # a model of ours remembers the recipe that can build it again
    built_by = (old.built_by or old.recipe) if old and not old.own_module else None
    card = Card.of(data, recipe, own_module=not built_by)
    card = replace(card, history=saved.history, trained_on=with_training_set(module, data))
    vars(module)["card"] = card if built_by == recipe else replace(card, built_by=built_by)
    return module.eval()


@contextmanager
def _backbone_set_for_next_epoch(trainer: Trainer, recipe: Recipe) -> Iterator[None]:
    """The backbone is frozen during the warm-up, and its pictures grow while it learns."""
    frozen = []
    if trainer.epoch < recipe.warmup_epochs:
        frozen = [p for p in parameters_of(trainer.model, "encoder.") if p.requires_grad]
    growth_left = (recipe.epochs - 1 - trainer.epoch) / max(recipe.epochs - 1, 1)
    for part in trainer.model.modules():
        if isinstance(part, ImageEncoder) and not trainer.stage.frozen_encoder:
            part.growth_left = growth_left
    for weight in frozen:
        weight.requires_grad_(False)
    try:
        yield
    finally:
        for weight in frozen:
            weight.requires_grad_(True)


def _fed(split: Split, device: torch.device) -> Split:
    """The whole split on the device if it fits. Otherwise the loop sends it a batch at a time."""
    if isinstance(split.x, Stream):
        return _Streamed(split.x, split.c, split.y)
    return split.to(device) if split.x.nbytes < _room(device) else split


def _room(device: torch.device) -> float:
    return torch.cuda.mem_get_info(device)[0] / 2 if device.type == "cuda" else 2**30


class _Streamed(Split):
    def batches(self, order: Tensor, count: int) -> Iterator[Split]:
        """The stream learns the whole order at once, so that it can read ahead."""
        chosen = order.tensor_split(count)
        for x, rows in zip(self.x.read(chosen), chosen, strict=True):  # type: ignore[attr-defined]
            yield Split(x, self.c[rows], self.y[rows])


def converge_predictor(model: ConceptModel, train: Split, recipe: Recipe) -> None:
    """Finish an Independent CBM's f. It reads only true concepts, so no input is needed."""
    c, y = train.c.to(device_of(model)), train.y.to(device_of(model))
    # Where a label is missing, f gets that concept's average.
    average = Bottleneck.from_logits(c.nanmean(0).nan_to_num().logit(1e-6).expand_as(c))
    class_weights = weights_of_classes(model, train, recipe)
    weights = predictor_parameters(model, recipe)
    optimizer = torch.optim.LBFGS(weights, max_iter=300, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        decay = recipe.weight_decay / 2 * sum(weight.square().sum() for weight in weights)
        total = intervention_loss(model, average, c, y, class_weights) + decay
        total.backward()
        return total

    optimizer.step(loss)
