"""Training each model once: fits are cached by recipe, data and code."""

import copy
import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import nn

from cmlib.data.dataset import Dataset
from cmlib.devices import choose_device
from cmlib.models import ConceptModel
from cmlib.parallel import share
from cmlib.recipes import Recipe, build_model
from cmlib.storage import cache_dir, cached, code_version, digest
from cmlib.training import EpochHook, Scores, fit, seeded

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
        key = digest(*parts, choose_device(self.device).type, CODE)
        return cache_dir() / "fits" / f"{self.recipe.model}-{key}.safetensors"

    def untrained(self) -> ConceptModel:
        with one_core(), seeded(self.recipe.seed, torch.device("cpu")):
            return (self.module or build_model)(self.data, self.recipe).eval()

    def run(self, on_epoch: EpochHook | None = None) -> ConceptModel:
        """Train, without the cache."""
        with one_core():
            return fit(
                self.untrained(), self.data, self.recipe, device=self.device, on_epoch=on_epoch
            )

    def result(self) -> ConceptModel:
        return self._cached()["kept"]

    def history(self) -> dict[int, ConceptModel]:
        models = self._cached()
        return {epoch: models[str(epoch)] for epoch in self.snapshots}

    def _cached(self) -> dict[str, ConceptModel]:
        def blank() -> dict[str, ConceptModel]:
            return {str(name): self.untrained() for name in ("kept", *self.snapshots)}

        def build() -> dict[str, ConceptModel]:
            models = blank()

            def keep(model: ConceptModel, scores: Scores) -> None:
                if scores["epoch"] in self.snapshots:
                    models[str(scores["epoch"])] = copy.deepcopy(model).cpu()

            models["kept"] = self.run(keep if self.snapshots else None)
            return models

        def save(models: dict[str, ConceptModel], file: Path) -> None:
            save_file(nn.ModuleDict(models).state_dict(), file)

        def load(file: Path) -> dict[str, ConceptModel]:
            nn.ModuleDict(models := blank()).load_state_dict(load_file(file))
            return models

        return cached(self.path, build, save, load)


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
    job = Job(data, recipe, device=device)
    return job.result() if cache else job.run()


def train_all(jobs: Sequence[Job]) -> list[ConceptModel]:
    """Every job's result. On a CPU, each core trains some of them."""
    if any(choose_device(job.device).type != "cpu" for job in jobs):
        return [job.result() for job in jobs]
    work = [len(job.data.train) * job.recipe.epochs for job in jobs if not job.path.exists()]
    return share([job.result for job in jobs], at_once=sum(work[1:]) > WORTH_HELP)
