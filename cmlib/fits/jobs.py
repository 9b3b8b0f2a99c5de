"""Training each model once: a fit is cached by its recipe, its data and the code."""

import json
import shutil
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor

from cmlib.core.evaluation import Scores
from cmlib.core.interface import ConceptModel
from cmlib.data.dataset import Dataset
from cmlib.devices import CPU, choose_device, device_for, is_large, one_core, seeded
from cmlib.errors import InputError
from cmlib.storage import cache_dir, digest, locked, stored, writing
from cmlib.training import attributes
from cmlib.training.cards import Card
from cmlib.training.checks import answer_alike, warn_if_f_reads_logits
from cmlib.training.factories import Factory, build
from cmlib.training.fitting import EpochHook, fit
from cmlib.training.presets import as_recipe
from cmlib.training.recipes import Recipe, kind_of, stages
from cmlib.training.saving import write_tensors
from cmlib.versions import code_version, user_version

CHECKPOINT_SECONDS = 300  # of training that an interruption can lose, besides the current epoch


@dataclass(frozen=True, eq=False)
class Job:
    """One fit, and its place in the cache."""

    data: Dataset
    recipe: Recipe
    module: Factory | None = None  # a class or function of your own, called with (data, recipe)
    snapshots: tuple[int, ...] = ()  # epochs whose weights are kept too; 0 is before training
    device: str = "auto"
    inputs: str = ""  # the hash of `data` and `module`, where a sweep has taken it already
    name: str = ""  # for error messages

    def __post_init__(self) -> None:
        object.__setattr__(self, "recipe", as_recipe(self.recipe))

    @cached_property
    def where(self) -> str:
        """The kind of device. A named one need not be here, as long as the fit is in the cache."""
        if self.device != "auto":
            return self.device
        if choose_device() == CPU:  # there is no choice, so the model need not be built
            return "cpu"
        return device_for(self.untrained(pretrained=False), "auto", self.data.has_images).type

    @cached_property
    def is_slow(self) -> bool:
        """Whether it holds a backbone, ours or the user's. Then it gets all cores and a checkpoint."""
        if self.module is None or self.data.has_images:
            return self.data.has_images
        return is_large(self.untrained(pretrained=False), pictures=False)

    @property
    def path(self) -> Path:
        inputs = self.inputs or inputs_hash(self.data, self.module)
        kind = kind_of(self.recipe)
        code = code_version(Job), code_version(kind.build), kind.settings, stages(self.recipe)
        key = digest(inputs, self.recipe, self.snapshots, self.where, code)
        return cache_dir() / "fits" / f"{self.recipe.model}-{key}.safetensors"

    def untrained(self, pretrained: bool = True) -> ConceptModel:
        with one_core(), seeded(self.recipe.seed, CPU):
            model = build(self.module, self.data, self.recipe, pretrained).eval()
        vars(model)["card"] = Card.of(self.data, self.recipe, own_module=bool(self.module))
        return model

    def run(
        self, on_epoch: EpochHook | None = None, checkpoint: Path | None = None
    ) -> ConceptModel:
        """Train, without the cache."""
        with nullcontext() if self.is_slow else one_core():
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
        """The trained model, from the cache. It is trained first if it is not there."""
        path = self.path
        work = path.with_suffix(".unfinished")  # holds the snapshots so far, and a checkpoint

        def take_snapshot(model: ConceptModel, scores: Scores) -> None:
            if scores["epoch"] in self.snapshots:
                with writing(work / str(scores["epoch"])) as scratch:
                    write_tensors(model.state_dict(), scratch)

        with locked(path):
            entry = stored(path, _read)
            if entry is None:
                hook = take_snapshot if self.snapshots else None
                trained = self.run(hook, work / "checkpoint" if self.is_slow else None)
                self._store(trained, path, work)
                entry = _read(path)  # a first run sees exactly what later runs will
            shutil.rmtree(work, ignore_errors=True)
        model = self._rebuilt("kept", *entry)
        if self.module:  # another process may have trained it, and its warnings are lost
            warn_if_f_reads_logits(model, self.data, self.recipe)
        return model

    def history(self) -> dict[int, ConceptModel]:
        """The model after each of the `snapshots` epochs. After an early stop, the kept one."""
        self.result()
        entry = _read(self.path)
        return {epoch: self._rebuilt(str(epoch), *entry) for epoch in self.snapshots}

    def adopt(self, trained: ConceptModel) -> None:
        """Put a saved model into the cache as this job's result, if it has this job's recipe."""
        if vars(trained)["card"] != Card.of(self.data, self.recipe, own_module=bool(self.module)):
            raise InputError("That model was trained with another recipe, or on other data.")
        path = self.path
        with locked(path):
            self._store(trained, path, path.with_suffix(".unfinished"))

    def _store(self, trained: ConceptModel, path: Path, work: Path) -> None:
        states = {"kept": trained.state_dict()}
        for epoch in map(str, self.snapshots):
            states[epoch] = load_file(work / epoch) if (work / epoch).exists() else states["kept"]
        if 0 in self.snapshots:
            states["0"] = self.untrained().state_dict()
        tensors = {f"{name}.{k}": v for name, state in states.items() for k, v in state.items()}
        notes = {"history": vars(trained)["card"].history}
        if self.module:
            notes["attributes"] = attributes.describe(trained)
            self._check_that_nothing_is_lost(trained, self._rebuilt("kept", tensors, notes))
        with writing(path) as scratch:
            write_tensors(tensors, scratch, json.dumps(notes))

    def _check_that_nothing_is_lost(self, trained: ConceptModel, rebuilt: ConceptModel) -> None:
        if not answer_alike(trained, rebuilt, self.data):
            raise InputError(
                f"Training changed something in {type(trained).__name__} that is not in its "
                "state_dict, so the fit cannot be stored. Keep such a value with register_buffer, "
                "or train with cmlib.fit."
            )

    def _rebuilt(
        self, name: str, tensors: dict[str, Tensor], notes: dict[str, Any]
    ) -> ConceptModel:
        model, prefix = self.untrained(pretrained=False), f"{name}."
        state = {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}
        try:
            model.load_state_dict(state)
        except RuntimeError as error:
            raise InputError(
                f"The finished fit {self.path} does not suit the model that its factory builds "
                f"now. Has a file that the factory reads changed? Delete the fit to train it "
                f"again. {error}"
            ) from error
        if name == "kept":
            attributes.restore(model, notes.get("attributes", {}))
            vars(model)["card"] = replace(vars(model)["card"], history=notes["history"])
        return model


def _read(file: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    with safe_open(file, "pt") as opened:
        return load_file(file), json.loads(opened.metadata()["cmlib"])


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
