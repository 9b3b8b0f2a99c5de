"""`cmlib.train` is `fit` with a cache. An entry is named by the data, the recipe and our code.

We cannot see all that a user's own class depends on, so its fits are never cached.
"""

from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch

from cmlib import models
from cmlib.core.interface import ConceptModel
from cmlib.data.dataset import Dataset
from cmlib.devices import CPU, choose_device, device_for, is_large, one_core, seeded
from cmlib.errors import check_flags
from cmlib.storage import cache_dir, cached, code_version, digest
from cmlib.training.building import Factory, build, build_trunk
from cmlib.training.checks import Card
from cmlib.training.fitting import fit
from cmlib.training.recipes import Recipe, as_recipe, kind_of
from cmlib.training.saving import load, read_saved, save

CHECKPOINT_SECONDS = 300  # of fine-tuning that an interruption can lose, besides the current epoch


@dataclass(frozen=True, eq=False)
class Job:
    """The arguments of one fit."""

    data: Dataset
    recipe: Recipe
    factory: Factory | None = None  # a class or function of the user's own
    device: str = "auto"

    @property
    def is_cached(self) -> bool:
        """Only if all of the model's code is ours. A notebook can give a class of ours a method."""
        classes = [kind_of(self.recipe).build, *vars(models).values()]
        modules = [each for each in classes if torch.nn.Module in getattr(each, "__mro__", ())]
        members = [member for each in modules for member in vars(each).values()]
        homes = {getattr(each, "__module__", "cmlib") for each in [classes[0], *members]}
        return not self.factory and all(home.startswith("cmlib") for home in homes)

    @cached_property
    def where(self) -> str:
        """The kind of device. A named one need not be here, as long as the fit is in the cache."""
        if self.device != "auto":
            return self.device
        if not (torch.cuda.is_available() or torch.backends.mps.is_available()):
            return "cpu"  # there is no choice, so nothing need be built
        return device_for(self.untrained(pretrained=False), "auto", self.data.has_images).type

    @cached_property
    def path(self) -> Path:
        """The finished model in the cache. Its checkpoint lies beside it."""
        data, code = self.data, code_version("core", "models", "data", "training")
        parts = [data.fingerprint, Card.of(data, self.recipe, False), self.where]
        model = kind_of(self.recipe).build  # a user may have set a constant, such as its KL_WEIGHT
        parts += [getattr(model, name) for name in dir(model) if name.isupper()]
        if data.has_images:  # a backbone's pretrained weights can be replaced under its name
            with seeded(0, CPU):
                parts += build_trunk(data, self.recipe).state_dict().values()  # type: ignore[attr-defined]
        key = digest(*parts, code)
        return cache_dir() / "fits" / f"{self.recipe.model}-{key}" / "model.safetensors"

    def untrained(self, pretrained: bool = True) -> ConceptModel:
        with one_core(), seeded(self.recipe.seed, CPU):
            model = build(self.data, self.recipe, self.factory, pretrained).eval()
        vars(model)["card"] = Card.of(self.data, self.recipe, own_module=bool(self.factory))
        return model

    @torch.inference_mode(False)  # or the weights that are made here could never learn
    def result(self, cache: bool = True) -> ConceptModel:
        """The trained model. One of ours comes from the cache, and is first trained if it is absent."""
        if not (cache and self.is_cached):
            return self._fit()
        cached(self.path, lambda file: save(self._fit(self.path.parent), file), read_saved)
        return load(self.path)

    def _fit(self, folder: Path | None = None) -> ConceptModel:
        model = self.untrained()
        # A backbone, ours or the user's, gets every core.
        slow = self.data.has_images or (self.factory is not None and is_large(model))
        with nullcontext() if slow else one_core():
            return fit(
                model,
                self.data,
                self.recipe,
                device=self.where,
                checkpoint=folder / "checkpoint" if folder and slow else None,
                checkpoint_seconds=CHECKPOINT_SECONDS,
            )


def train(
    data: Dataset, recipe: Recipe | str, *, device: str = "auto", cache: bool = True
) -> ConceptModel:
    """Build and train the recipe's model, or load it from the cache. It returns on the CPU."""
    check_flags(cache=cache)
    if device != "auto":
        choose_device(device)  # refuses one that is not here
    return Job(data, as_recipe(recipe), device=device).result(cache)
