"""From a loss to new weights: the optimiser and its schedule."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import lr_scheduler

from cmlib.data.dataset import Split
from cmlib.devices import device_of, half_precision
from cmlib.losses import intervention_loss
from cmlib.models import Bottleneck, ConceptModel, ImageEncoder
from cmlib.recipes import Recipe

PLATEAU = 10  # epochs without a lower training loss, after which "plateau" divides the rate by 10
STEP = 5 / 6  # the share of the run after which "step" divides it by 10


class Descent:
    def __init__(self, model: ConceptModel, recipe: Recipe, n_batches: int) -> None:
        self.parameters, self.clip = list(model.parameters()), recipe.clip
        self.optimizer = _optimizer(model, recipe)
        self.schedule = _schedule(self.optimizer, recipe, recipe.epochs * n_batches)
        # Small gradients vanish in float16, so there the loss is scaled up, and they down again.
        has_backbone = any(isinstance(module, ImageEncoder) for module in model.modules())
        in_float16 = has_backbone and half_precision(device_of(model)) == torch.float16
        self.scaler = torch.amp.GradScaler(enabled=in_float16)

    def step(self, loss: Tensor) -> None:
        self.optimizer.zero_grad()
        self.scaler.scale(loss).backward()
        if self.clip:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.parameters, self.clip)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        if not isinstance(self.schedule, lr_scheduler.ReduceLROnPlateau):
            self.schedule.step()

    def end_epoch(self, training_loss: float) -> None:
        if isinstance(self.schedule, lr_scheduler.ReduceLROnPlateau):
            self.schedule.step(training_loss)

    def state_dict(self) -> list[dict[str, Any]]:
        return [self.optimizer.state_dict(), self.schedule.state_dict(), self.scaler.state_dict()]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        self.optimizer.load_state_dict(states[0])
        self.schedule.load_state_dict(states[1])
        self.scaler.load_state_dict(states[2])


def predictor_parameters(model: ConceptModel, recipe: Recipe) -> list[nn.Parameter]:
    """The weights that are trained at `predictor_lr`. A module may name them itself."""
    if own := getattr(model, "predictor_parameters", None):
        return list(own())
    # A Hybrid's f reads the concepts with `predictor`, and has other layers beside it.
    layers = ["predictor"] + ["side_predictor", "output"] * (recipe.predictor_lr_for == "all")
    prefixes = tuple(f"{layer}." for layer in layers)
    return [p for name, p in model.named_parameters() if name.startswith(prefixes)]


def _optimizer(model: ConceptModel, recipe: Recipe) -> torch.optim.Optimizer:
    of_f = predictor_parameters(model, recipe)
    others = [p for p in model.parameters() if p not in set(of_f)]
    groups = [{"params": others, "lr": recipe.lr}, {"params": of_f, "lr": recipe.predictor_lr}]
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=0.9, weight_decay=recipe.weight_decay, fused=True)
    return torch.optim.AdamW(groups, weight_decay=recipe.weight_decay, fused=True)


def _schedule(
    optimizer: torch.optim.Optimizer, recipe: Recipe, steps: int
) -> lr_scheduler.LRScheduler:
    if recipe.schedule == "constant":
        return lr_scheduler.ConstantLR(optimizer, factor=1)
    if recipe.schedule == "plateau":
        return lr_scheduler.ReduceLROnPlateau(optimizer, patience=PLATEAU)
    if recipe.schedule == "step":
        return lr_scheduler.StepLR(optimizer, max(round(STEP * steps), 1))
    return lr_scheduler.OneCycleLR(optimizer, [recipe.lr, recipe.predictor_lr], steps)


def converge_predictor(
    model: ConceptModel, train: Split, recipe: Recipe, class_weights: Tensor | None = None
) -> None:
    """Finish an Independent CBM's f. It reads only true concepts, so no input is needed."""
    c, y = train.c.to(device_of(model)), train.y.to(device_of(model))
    usual = Bottleneck.from_logits(c.nanmean(0).nan_to_num().logit(1e-6).expand_as(c))  # for gaps
    weights = predictor_parameters(model, recipe)
    optimizer = torch.optim.LBFGS(weights, max_iter=300, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        decay = recipe.weight_decay / 2 * sum(weight.square().sum() for weight in weights)
        total = intervention_loss(model, usual, c, y, class_weights) + decay
        total.backward()
        return total

    optimizer.step(loss)
