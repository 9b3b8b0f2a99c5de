"""Training each model once: a fit is cached by its recipe, its data and the code."""

import json
import shutil
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor, nn

from cmlib.data.dataset import Dataset
from cmlib.devices import CPU, SMALL, choose_device, one_core, seeded
from cmlib.errors import InputError
from cmlib.evaluation import Scores
from cmlib.models import ConceptModel
from cmlib.recipes import Recipe, as_recipe
from cmlib.storage import cache_dir, cached, digest, writing
from cmlib.training.cards import Card
from cmlib.training.factories import Factory, build
from cmlib.training.loop import EpochHook, fit
from cmlib.training.saving import write_tensors
from cmlib.versions import code_version, user_version

CHECKPOINT_SECONDS = 300  # of fine-tuning that an interruption can lose, besides the current epoch


@dataclass(frozen=True, eq=False)
class Job:
    """One fit, and its place in the cache."""

    data: Dataset
    recipe: Recipe
    module: Factory | None = None  # a class or function of your own, called with (data, recipe)
    snapshots: tuple[int, ...] = ()  # epochs whose weights are kept too; 0 is before training
    device: str = "auto"
    inputs: str = ""  # the hash of `data` and `module`, where a sweep has taken it already

    def __post_init__(self) -> None:
        object.__setattr__(self, "recipe", as_recipe(self.recipe))

    @property
    def where(self) -> str:
        """The kind of device. A named one need not be here, as long as the fit is in the cache."""
        if self.device != "auto":
            return self.device
        weights = self.data.train.x.shape[1] * self.recipe.hidden
        return choose_device(small=not self.data.has_images and weights < SMALL).type

    @property
    def path(self) -> Path:
        inputs = self.inputs or inputs_hash(self.data, self.module)
        key = digest(inputs, self.recipe, self.snapshots, self.where, code_version(__name__))
        return cache_dir() / "fits" / f"{self.recipe.model}-{key}.safetensors"

    def untrained(self, pretrained: bool = True) -> ConceptModel:
        with one_core(), seeded(self.recipe.seed, CPU):
            model = build(self.module, self.data, self.recipe, pretrained).eval()
        vars(model)["card"] = Card.of(self.data, self.recipe, own_module=bool(self.module))
        return model

    def run(
        self, on_epoch: EpochHook | None = None, checkpoint: Path | None = None
    ) -> ConceptModel:
        """Train, without the cache. Only a backbone is large enough to need several cores."""
        with nullcontext() if self.data.has_images else one_core():
            return fit(
                self.untrained(),
                self.data,
                self.recipe,
                device=self.where,
                on_epoch=on_epoch,
                checkpoint=checkpoint,
                checkpoint_seconds=CHECKPOINT_SECONDS,
            )

    def result(self) -> ConceptModel:
        return self._cached()["kept"]

    def history(self) -> dict[int, ConceptModel]:
        """The model after each of the `snapshots` epochs. After an early stop, the kept one."""
        models = self._cached()
        return {epoch: models[str(epoch)] for epoch in self.snapshots}

    def _cached(self) -> dict[str, ConceptModel]:
        path = self.path
        work = path.with_suffix(".unfinished")
        weights, history = cached(path, partial(self._train, work), _read)
        shutil.rmtree(work, ignore_errors=True)

        names = map(str, ("kept", *self.snapshots))
        models = {name: self.untrained(pretrained=False) for name in names}
        try:
            nn.ModuleDict(models).load_state_dict(weights)
        except RuntimeError as error:
            raise InputError(
                f"The finished fit {path} does not suit the model that its factory builds now. Has "
                f"a file that the factory reads changed? Delete the fit to train it again. {error}"
            ) from error
        vars(models["kept"])["card"] = replace(vars(models["kept"])["card"], history=history)
        return models

    def _train(self, work: Path, file: Path) -> None:
        """The folder `work` holds the snapshots so far and, as fine-tuning is slow, a checkpoint."""

        def take_snapshot(model: ConceptModel, scores: Scores) -> None:
            if scores["epoch"] in self.snapshots:
                with writing(work / str(scores["epoch"])) as scratch:
                    write_tensors(model.state_dict(), scratch)

        hook = take_snapshot if self.snapshots else None
        checkpoint = work / "checkpoint" if self.data.has_images else None
        trained = self.run(hook, checkpoint)
        states = {"kept": trained.state_dict()}
        for epoch in map(str, self.snapshots):
            states[epoch] = load_file(work / epoch) if (work / epoch).exists() else states["kept"]
        if 0 in self.snapshots:
            states["0"] = self.untrained().state_dict()
        tensors = {f"{name}.{k}": v for name, state in states.items() for k, v in state.items()}
        write_tensors(tensors, file, json.dumps(vars(trained)["card"].history))


def _read(file: Path) -> tuple[dict[str, Tensor], list[Scores]]:
    with safe_open(file, "pt") as stored:
        return load_file(file), json.loads(stored.metadata()["cmlib"])


def inputs_hash(data: Dataset, module: Factory | None) -> str:
    return digest(data.fingerprint, user_version(module))


def train(
    data: Dataset, recipe: Recipe | str, *, device: str = "auto", cache: bool = True
) -> ConceptModel:
    """Build and train the recipe's model, or load it from the cache. It returns on the CPU."""
    if device != "auto":
        choose_device(device)  # refuses one that is not here
    job = Job(data, as_recipe(recipe), device=device)
    return job.result() if cache else job.run()
