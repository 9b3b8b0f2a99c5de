"""Training a recipe's own model, once: fits are cached by recipe, data and code."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import loky
import torch
from safetensors.torch import load_file, save_file

from cmlib.data.dataset import Dataset
from cmlib.devices import choose_device
from cmlib.models import ConceptModel
from cmlib.recipes import Recipe, build_model
from cmlib.storage import cache_dir, cached, code_version, digest
from cmlib.training import EpochHook, fit, seeded

CODE = code_version("models.py", "losses.py", "recipes.py", "training.py", "evaluation.py")
MAX_HELPERS = 7  # each holds its own copy of torch and of the data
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


def untrained(data: Dataset, recipe: Recipe) -> ConceptModel:
    """The model that a fit of this recipe starts from."""
    with one_core(), seeded(recipe.seed, torch.device("cpu")):
        return build_model(data, recipe).eval()


def train(
    data: Dataset,
    recipe: Recipe,
    *,
    device: str = "auto",
    cache: bool = True,
    on_epoch: EpochHook | None = None,
) -> ConceptModel:
    """Build and train the recipe's model, or load it from the cache. It returns on the CPU.

    `on_epoch` is as in `fit`. A cached fit has no epochs to show, so with it the model is trained.
    """

    def build() -> ConceptModel:
        with one_core():
            return fit(untrained(data, recipe), data, recipe, device=device, on_epoch=on_epoch)

    if on_epoch or not cache:
        return build()
    return _cached_fit(data, recipe, device, _path(data.fingerprint, recipe, device))


def train_all(data: Dataset, recipes: Sequence[Recipe], device: str = "auto") -> list[ConceptModel]:
    """`train` for each recipe. On a CPU, a helper process joins in for each further core."""
    fingerprint = data.fingerprint
    paths = {recipe: _path(fingerprint, recipe, device) for recipe in recipes}
    missing = [recipe for recipe, path in paths.items() if not path.exists()]
    work = len(data.train) * sum(recipe.epochs for recipe in missing[1:])
    helpers, jobs = min(loky.cpu_count() - 1, MAX_HELPERS), []
    if helpers and work > WORTH_HELP and choose_device(device).type == "cpu":
        # The helpers start from the back of the list and this process from the front. Entries are
        # locked, so nothing is trained twice, and a fit that fails there fails again here.
        pool, tensors = loky.get_reusable_executor(helpers, timeout=60), replace(data, pictures={})
        jobs = [pool.submit(_help, tensors, r, device, paths[r]) for r in reversed(missing[1:])]
    try:
        return [_cached_fit(data, recipe, device, paths[recipe]) for recipe in recipes]
    except BaseException:
        if jobs:
            pool.shutdown(wait=False, kill_workers=True)
        raise


def _help(data: Dataset, recipe: Recipe, device: str, path: Path) -> None:
    if not path.exists():
        _cached_fit(data, recipe, device, path)


def _path(fingerprint: str, recipe: Recipe, device: str) -> Path:
    key = digest(recipe, fingerprint, choose_device(device).type, CODE)
    return cache_dir() / "fits" / f"{recipe.model}-{key}.safetensors"


def _cached_fit(data: Dataset, recipe: Recipe, device: str, path: Path) -> ConceptModel:
    def load(file: Path) -> ConceptModel:
        model = untrained(data, recipe)
        model.load_state_dict(load_file(file))
        return model

    return cached(
        path,
        build=lambda: train(data, recipe, device=device, cache=False),
        save=lambda model, file: save_file(model.state_dict(), file),
        load=load,
    )
