"""The losses of losses.py, added up as a recipe says."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import torch
from torch import Tensor, nn

from cmlib.data.dataset import Dataset, Split
from cmlib.errors import InputError
from cmlib.losses import concept_loss, decorrelation_loss, intervention_loss, task_loss
from cmlib.models import Bottleneck, ConceptModel
from cmlib.models.reuse import residual_read_once
from cmlib.recipes import Recipe, Stage

WIDE = 256  # residual units: with more, reading them for L_y and again for L_int is slow


class Objective:
    """L_y + λ_c L_c + λ_int L_int for one stage. `c` is the training set's concepts."""

    def __init__(
        self,
        model: ConceptModel,
        recipe: Recipe,
        stage: Stage,
        c: Tensor,
        class_weights: Tensor | None = None,
    ) -> None:
        self.model, self.recipe, self.stage = model, recipe, stage
        self.class_weights = class_weights
        self.balance = rarity(c) if recipe.balance_concepts else None
        self.weight = rarity(c) if recipe.weigh_concepts else None
        self.extra_loss = getattr(model, "extra_loss", None)  # of (b, c), or of (b, c, y)
        self.extra_sees_label = self.extra_loss is not None and _wants_label(self.extra_loss)

    def __call__(self, batch: Split) -> Tensor:
        with _frozen(self.model) if self.stage.frozen_encoder else nullcontext():
            b = self.model.encode(batch.x)  # the only pass of g: every term shares it
        wide = b.residual is not None and b.residual.shape[-1] > WIDE
        with residual_read_once(self.model, b) if wide else nullcontext():
            return self.of(b, batch.c, batch.y)

    def of(self, b: Bottleneck, c: Tensor, y: Tensor) -> Tensor:
        model, recipe, stage = self.model, self.recipe, self.stage
        loss = b.logits.new_zeros(())
        if stage.task:
            randint = recipe.randint if model.training else 0
            options = randint, recipe.randint_together, self.class_weights
            loss = loss + stage.task * task_loss(model, b, c, y, *options)
        if stage.concept:
            loss = loss + stage.concept * concept_loss(b, c, self.balance, self.weight)
        if stage.intervention:
            shown = b
            if recipe.int_without_residual and b.residual is not None:
                shown = replace(b, residual=torch.zeros_like(b.residual))
            loss = loss + stage.intervention * intervention_loss(
                model, shown, c, y, self.class_weights
            )
        if recipe.lambda_decorrelate:
            loss = loss + recipe.lambda_decorrelate * decorrelation_loss(b, c)
        if self.extra_loss is not None:
            loss = loss + self.extra_loss(b, c, *[y] * self.extra_sees_label)
        return loss


def _wants_label(extra_loss: Callable[..., Tensor]) -> bool:
    third = list(inspect.signature(extra_loss).parameters.values())[2:3]
    required = [p for p in third if p.kind == p.POSITIONAL_OR_KEYWORD and p.default is p.empty]
    return bool(required) or [p.name for p in third] == ["y"]


def weights_of_classes(recipe: Recipe, data: Dataset) -> Tensor | None:
    if recipe.class_weights is None:
        return None
    counts = data.train.y.bincount(minlength=len(data.class_names))
    if recipe.class_weights == "balanced":  # every class weighs the same in total
        return counts.float().mean() / counts.clamp(min=1)
    if len(recipe.class_weights) != len(counts):
        raise InputError(
            f"class_weights has {len(recipe.class_weights)} numbers, but {data.name} has "
            f"{len(counts)} classes."
        )
    return torch.tensor(recipe.class_weights)


def rarity(c: Tensor) -> Tensor:
    """For each concept, how many samples lack it for each one that has it."""
    return (1 - c).nansum(0).clamp(min=1) / c.nansum(0).clamp(min=1)


@contextmanager
def _frozen(model: nn.Module) -> Iterator[None]:
    """No gradients, and no change to a BatchNorm's statistics. Dropout and augmentation go on."""
    norms = [m for m in model.modules() if m.training and getattr(m, "track_running_stats", False)]
    for norm in norms:
        norm.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for norm in norms:
            norm.train()
