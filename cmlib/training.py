"""One training loop for every model."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.optim.lr_scheduler import ConstantLR, LRScheduler, OneCycleLR

from cmlib.checkpoints import Checkpoint
from cmlib.data.dataset import Dataset, Split
from cmlib.devices import choose_device, explained_if_out_of_memory, has_room
from cmlib.errors import InputError
from cmlib.evaluation import accuracy, concept_auc, device_of, encode_all, evaluating
from cmlib.losses import concept_loss, decorrelation_loss, intervention_loss, task_loss
from cmlib.models import ConceptModel
from cmlib.recipes import Card, Recipe

Scores = dict[str, float]
EpochHook = Callable[[ConceptModel, Scores], object]


@dataclass(frozen=True)
class Stage:
    """The weights of L_y, L_c and L_int for one run of the loop."""

    task: float
    concept: float
    intervention: float
    frozen_encoder: bool = False


def stages(recipe: Recipe) -> list[Stage]:
    """The three classic ways to train a CBM are three settings of one objective."""
    if recipe.model == "independent":  # f only ever sees true concepts: L_int, and no L_y
        return [Stage(0, recipe.lambda_concept, 1 + recipe.lambda_int)]
    if recipe.model in ("sequential", "probcbm"):  # first g, then f on what g predicts
        return [Stage(0, recipe.lambda_concept, 0), Stage(1, 0, recipe.lambda_int, True)]
    return [Stage(1, recipe.lambda_concept, recipe.lambda_int)]


def objective(
    model: ConceptModel, batch: Split, stage: Stage, recipe: Recipe, balance: Tensor | None = None
) -> Tensor:
    with torch.set_grad_enabled(not stage.frozen_encoder):
        b = model.encode(batch.x)  # the only pass of g: every term shares it
    loss = b.logits.new_zeros(())
    if stage.task:
        loss = loss + stage.task * task_loss(model, b, batch.c, batch.y, recipe.randint)
    if stage.concept:
        loss = loss + stage.concept * concept_loss(b, batch.c, balance)
    if stage.intervention:
        loss = loss + stage.intervention * intervention_loss(model, b, batch.c, batch.y)
    if recipe.lambda_decorrelate:
        loss = loss + recipe.lambda_decorrelate * decorrelation_loss(b, batch.c)
    if extra_loss := getattr(model, "extra_loss", None):
        loss = loss + extra_loss(b, batch.c)
    return loss


def fit(
    module: ConceptModel,
    data: Dataset,
    recipe: Recipe,
    *,
    device: str = "auto",
    on_epoch: EpochHook | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> ConceptModel:
    """Train any module that has `encode`, `intervene` and `predict`, in place.

    It comes back in eval mode, on the device it came from, at the epoch chosen on validation
    data. `on_epoch(module, scores)` sees it after every epoch, with its validation scores. The file
    `checkpoint` is written after every epoch, so that an interrupted call can go on from it.
    """
    home, where = device_of(module), choose_device(device)
    saved = Checkpoint(checkpoint, module, data, recipe, where)
    with explained_if_out_of_memory(f"Lower batch_size ({recipe.batch_size}) or image_size"):
        module.to(where)
        train, val = (s.to(where) if has_room(s.x, where) else s for s in (data.train, data.val))
        with seeded(recipe.seed, where):
            for stage in stages(recipe)[saved.progress.stage :]:
                _run(module, train, val, recipe, stage, on_epoch, saved)
                saved.next_stage()
    saved.discard()
    old = getattr(module, "card", None)  # a library model is rebuilt from the recipe that made it
    built_by = old.recipe if isinstance(old, Card) and not old.own_module else None
    vars(module)["card"] = Card.of(data, built_by or recipe, own_module=not built_by)
    return module.to(home).eval()


def _run(
    model: ConceptModel,
    train: Split,
    val: Split,
    recipe: Recipe,
    stage: Stage,
    on_epoch: EpochHook | None,
    saved: Checkpoint,
) -> None:
    where = device_of(model)
    n_batches = max(math.ceil(len(train) / recipe.batch_size), min(8, len(train) // 2))
    optimizer = make_optimizer(model, recipe)
    schedule = _schedule(optimizer, recipe, n_batches)
    balance = _balance(train.c).to(where) if recipe.balance_concepts else None
    _calibrate(model, train)
    progress = saved.restore(model, optimizer, schedule)

    while progress.epoch < recipe.epochs and not 0 < recipe.patience <= progress.waited:
        model.train()
        for rows in torch.randperm(len(train)).to(train.y.device).tensor_split(n_batches):
            optimizer.zero_grad()
            objective(model, train[rows].to(where), stage, recipe, balance).backward()
            optimizer.step()
            schedule.step()

        _calibrate(model, train)
        progress.epoch += 1
        scores = {"epoch": progress.epoch, **validate(model, val)}
        if not math.isfinite(scores["task_loss"]):
            raise InputError(
                f"The loss became {scores['task_loss']} in epoch {progress.epoch}. Lower lr "
                f"({recipe.lr}) and predictor_lr ({recipe.predictor_lr}), and check that the "
                "features are finite."
            )
        merit = _merit(scores, stage)
        progress.waited = 0 if merit > progress.best else progress.waited + 1
        progress.best = max(progress.best, merit)
        # Keep the last epoch that is as good as the best, give or take the validation set's own
        # noise. The very best score usually belongs to a lucky epoch whose weights have not settled.
        if merit >= progress.best - len(val) ** -0.5:
            progress.kept = {name: value.clone() for name, value in model.state_dict().items()}
        if on_epoch:
            with evaluating(model), seeded(recipe.seed, where):  # it cannot move the fit
                on_epoch(model, scores)
        saved.write(model, optimizer, schedule)
    model.load_state_dict(progress.kept)


def validate(model: ConceptModel, split: Split) -> Scores:
    """Accuracy, concept AUC and losses (in nats), in eval mode, from one encoder pass."""
    b = encode_all(model, split.x)
    c, y = split.c.to(b.probs.device), split.y.to(b.probs.device)
    with evaluating(model):
        alone, corrected = model.predict(b), model.predict(model.intervene(b, c, None))
    return {
        "concept_auc": concept_auc(b, c),
        "accuracy": accuracy(alone, y),
        "full_intervention_accuracy": accuracy(corrected, y),
        "task_loss": F.cross_entropy(alone, y).item(),
        "intervention_loss": F.cross_entropy(corrected, y).item(),
    }


def _merit(scores: Scores, stage: Stage) -> float:
    """An epoch is judged only on what its stage trains, so a control without L_int stays one."""
    judged = {
        "accuracy": stage.task or stage.intervention,
        "concept_auc": stage.concept and not math.isnan(scores["concept_auc"]),
        "full_intervention_accuracy": stage.intervention,
    }
    return sum(scores[name] for name, counts in judged.items() if counts)


def make_optimizer(model: ConceptModel, recipe: Recipe) -> torch.optim.Optimizer:
    """The submodule called `predictor` gets a learning rate of its own."""
    named = list(model.named_parameters())
    groups = [
        {"params": [p for name, p in named if name.startswith("predictor.") == is_f], "lr": lr}
        for is_f, lr in ((False, recipe.lr), (True, recipe.predictor_lr))
    ]
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=0.9, weight_decay=recipe.weight_decay, fused=True)
    return torch.optim.AdamW(groups, weight_decay=recipe.weight_decay, fused=True)


def _schedule(optimizer: torch.optim.Optimizer, recipe: Recipe, n_batches: int) -> LRScheduler:
    if recipe.schedule == "constant":
        return ConstantLR(optimizer, factor=1)
    peaks = [group["lr"] for group in optimizer.param_groups]
    return OneCycleLR(optimizer, peaks, recipe.epochs * n_batches)


def _balance(c: Tensor) -> Tensor:
    """For each concept, how many samples lack it for each one that has it."""
    return (1 - c).nansum(0).clamp(min=1) / c.nansum(0).clamp(min=1)


def _calibrate(model: ConceptModel, train: Split) -> None:
    if calibrate := getattr(model, "calibrate", None):
        calibrate(encode_all(model, train.x))


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch for a block, and give the caller's random state back afterwards."""
    on_cpu = device.type == "cpu"
    with torch.random.fork_rng([] if on_cpu else [device], device_type=device.type):
        (torch.default_generator.manual_seed if on_cpu else torch.manual_seed)(seed)
        yield
