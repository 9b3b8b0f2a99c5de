"""Training each model once: fits are cached by recipe, data and code."""

import inspect
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property, partial
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor, nn
from tqdm import tqdm

from cmlib import cluster
from cmlib.data.dataset import Dataset
from cmlib.devices import choose_device
from cmlib.models import ConceptModel
from cmlib.parallel import share
from cmlib.recipes import Card, Recipe, build_model
from cmlib.saving import write_tensors
from cmlib.storage import cache_dir, cached, code_version, digest, writing
from cmlib.training import EpochHook, Scores, fit, objective, seeded, stages

CODE = code_version("models/*.py", "losses.py", "recipes.py", "training.py", "evaluation.py")
WORTH_HELP = 400_000  # samples times epochs: less is done before a helper has started


@contextmanager
def one_core() -> Iterator[None]:
    """Sums split over threads round differently, so one thread keeps a result off the core count.

    Small layers gain little from more threads anyway: `train_all` runs a fit on each core instead.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@dataclass(frozen=True, eq=False)
class Job:
    """One fit, and its place in the cache."""

    data: Dataset
    recipe: Recipe
    # A class of your own, called with (data, recipe). Its source is part of the cache key, so it
    # must not depend on variables outside itself.
    module: type[ConceptModel] | None = None
    snapshots: tuple[int, ...] = ()  # epochs whose weights are kept too; 0 is before training
    device: str = "auto"

    @cached_property
    def path(self) -> Path:
        parts = self.recipe, self.data.fingerprint, _source(self.module), self.snapshots
        # A named device need not be on this machine, as long as the fit is in the cache.
        device = choose_device().type if self.device == "auto" else self.device
        key = f"{digest(*parts, device)}-{CODE[:8]}"
        return cache_dir() / "fits" / f"{self.recipe.model}-{key}.safetensors"

    def untrained(self, pretrained: bool = True) -> ConceptModel:
        build = self.module or partial(build_model, pretrained=pretrained)
        with one_core(), seeded(self.recipe.seed, torch.device("cpu")):
            model = build(self.data, self.recipe).eval()
        vars(model)["card"] = Card.of(self.data, self.recipe, own_module=bool(self.module))
        return model

    def run(
        self, on_epoch: EpochHook | None = None, checkpoint: Path | None = None
    ) -> ConceptModel:
        """Train, without the cache. Only a backbone is large enough to need several cores."""
        model, data, recipe = self.untrained(), self.data, self.recipe
        with nullcontext() if data.has_images else one_core():
            return fit(
                model, data, recipe, device=self.device, on_epoch=on_epoch, checkpoint=checkpoint
            )

    def result(self) -> ConceptModel:
        return self._cached()["kept"]

    def history(self) -> dict[int, ConceptModel]:
        """The model after each of the `snapshots` epochs. After an early stop, the kept one."""
        models = self._cached()
        return {epoch: models[str(epoch)] for epoch in self.snapshots}

    def _cached(self) -> dict[str, ConceptModel]:
        def load(file: Path) -> dict[str, ConceptModel]:
            models = {
                str(name): self.untrained(pretrained=False) for name in ("kept", *self.snapshots)
            }
            nn.ModuleDict(models).load_state_dict(load_file(file))
            return models

        models = cached(self.path, self._train, write_tensors, load)
        shutil.rmtree(self.path.with_suffix(".unfinished"), ignore_errors=True)
        return models

    def _train(self) -> dict[str, Tensor]:
        """Fine-tuning is slow, so it shows its progress and keeps a checkpoint."""
        work, slow = self.path.with_suffix(".unfinished"), self.data.has_images
        title = f"{self.recipe.model}, seed {self.recipe.seed}"
        total = self.recipe.epochs * len(stages(self.recipe))
        # The process's own stderr reaches the terminal even from a notebook's kernel.
        bar = tqdm(desc=title, total=total, unit=" epochs", file=sys.__stderr__, disable=not slow)

        def after_epoch(model: ConceptModel, scores: Scores) -> None:
            if scores["epoch"] in self.snapshots:
                with writing(work / str(scores["epoch"])) as scratch:
                    write_tensors(model.state_dict(), scratch)
            if slow:
                bar.set_postfix(val_accuracy=f"{scores['accuracy']:.1%}", refresh=False)
                bar.n = max(bar.n, scores["epoch"] - 1)  # it may have gone on from a checkpoint
                bar.update()

        with bar:
            hook = after_epoch if slow or self.snapshots else None
            states = {"kept": self.run(hook, work / "checkpoint" if slow else None).state_dict()}
        for epoch in map(str, self.snapshots):
            states[epoch] = load_file(work / epoch) if (work / epoch).exists() else states["kept"]
        if 0 in self.snapshots:
            states["0"] = self.untrained().state_dict()
        return {f"{name}.{k}": v for name, state in states.items() for k, v in state.items()}


def _source(module: type | None) -> list[str]:
    """The methods and constants of a class and its bases, outside this library and torch."""
    classes = module.__mro__ if module else ()
    return [
        inspect.getsource(member) if inspect.isfunction(member) else f"{name} = {member!r}"
        for cls in classes
        for name, member in ({"class": cls.__name__} | dict(vars(cls))).items()
        if cls.__module__.partition(".")[0] not in ("cmlib", "torch", "builtins")
        and (inspect.isfunction(member) or not name.startswith("__"))
    ]


def train(
    data: Dataset, recipe: Recipe, *, device: str = "auto", cache: bool = True
) -> ConceptModel:
    """Build and train the recipe's model, or load it from the cache. It returns on the CPU."""
    job = Job(data, recipe, device=choose_device(device).type)
    return job.result() if cache else job.run()


def _whole(path: Path) -> bool:
    try:
        with safe_open(path, "pt"):
            return True
    except (OSError, SafetensorError):
        return False


def train_all(jobs: Sequence[Job]) -> list[ConceptModel]:
    """Every job's result. Each core, GPU or Slurm job that is on offer trains some of them."""
    missing = [job for job in jobs if not _whole(job.path)]
    if missing and cluster.configured():
        cluster.run_elsewhere({job.path: job for job in missing})
        missing = []
    on_cpu = all(choose_device(job.device).type == "cpu" for job in missing)
    fine_tuned = [job for job in missing if job.data.has_images]
    if on_cpu and fine_tuned:
        print(forecast(fine_tuned), file=sys.__stderr__, flush=True)
    if not on_cpu or any(job.data.has_images for job in jobs):
        return [job.result() for job in jobs]
    work = [len(job.data.train) * job.recipe.epochs for job in missing]
    return share([job.result for job in jobs], at_once=sum(work[1:]) > WORTH_HELP)


def forecast(jobs: Sequence[Job]) -> str:
    """How long these fits will take on this CPU, from timing a few samples."""
    job = jobs[0]
    model, batch = job.untrained().train(), job.data.train[:16]
    with seeded(0, torch.device("cpu")):
        for _ in range(2):  # the first pass warms up
            started = time.perf_counter()
            objective(model, batch, stages(job.recipe)[0], job.recipe).backward()
    per_sample = (time.perf_counter() - started) / len(batch)
    epoch = per_sample * (len(job.data.train) + len(job.data.val) / 3)
    epochs = sum(other.recipe.epochs * len(stages(other.recipe)) for other in jobs)
    return (
        f"\nFine-tuning on a CPU: an epoch takes about {epoch:.0f} s, so the next {len(jobs)} "
        f"fit(s) take up to {timedelta(seconds=round(epoch * epochs))} (h:mm:ss). A GPU, a smaller "
        "image_size or fewer epochs is faster. If you stop it, it goes on from its last epoch."
    )
