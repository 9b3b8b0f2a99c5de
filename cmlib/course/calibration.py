"""The estimators against exact answers, over worlds from complete to very incomplete."""

from functools import partial

import pandas as pd
import torch

from cmlib.data.aviary import aviary_world
from cmlib.data.dataset import Dataset
from cmlib.data.world import World
from cmlib.fits.cores import share
from cmlib.measures.benignity import localization, sufficiency
from cmlib.measures.caching import cached_table
from cmlib.measures.exact import joint_table, missing_information, mutual_information
from cmlib.measures.handbuilt import HandBuilt
from cmlib.measures.leakage import task_leakage
from cmlib.storage import digest

CUB_SHAPED, CUB_SAMPLES = "CUB-shaped", 200 * 12
SIZES = (1500, 4000, 10_000)


def worlds() -> dict[str, World]:
    """Twelve aviaries, and a world with 200 classes of which some share all their concepts."""
    settings = [
        (7, 0.2, 0), (7, 0.4, 0.3), (6, 0.33, 0), (6, 0.15, 0.3), (5, 0.33, 0), (5, 0.5, 0.3),
        (4, 0.15, 0), (4, 0.33, 0.3), (3, 0.5, 0), (2, 0.25, 0.3), (2, 0.4, 0), (1, 0.2, 0),
    ]  # fmt: skip
    name = "{} of 7 annotated, noise {}, correlation {}"
    generator = torch.Generator().manual_seed(0)
    traits = (torch.rand(200, 32, generator=generator) < 0.25).float()
    traits[176:, :22] = traits[:24, :22]
    cub_shaped = World(traits, torch.full((200,), 1 / 200), list(range(22)), 0.6, n_features=512)
    return {name.format(*s): aviary_world(*s) for s in settings} | {CUB_SHAPED: cub_shaped}


def sample(world: World, n: int, seed: int = 0) -> Dataset:
    """A data set of `n` held-out samples, and nothing to train on. Its first group is half of C."""
    generator, n_classes, k = torch.Generator().manual_seed(seed), *world.concepts.shape
    if n == CUB_SAMPLES:  # as in CUB, every class has the same number
        samples = world.observe(torch.arange(n) % n_classes, generator)
    else:
        samples = world.sample(n, generator)
        samples = samples[
            samples.y.bincount()[samples.y] > 1
        ]  # as the estimators would, less a warning
    names = [f"{'first' if 2 * i < k else 'second'}::{i}" for i in range(k)]
    classes = [str(y) for y in range(n_classes)]
    return Dataset("generated", samples[:0], samples[:0], samples, names, classes, world=world)


def calibrate(name: str, world: World, sizes: tuple[int, ...], seed: int = 0) -> pd.DataFrame:
    """Rows of `world, quantity, n, exact, estimate, low, high`, in bits, for each sample size."""
    parts = world.traits, world.prior, world.annotated, world.noise, world.n_features
    key = digest(name, sizes, seed, *parts)
    return cached_table("calibration", key, lambda: _calibrate(name, world, sizes, seed))


def _calibrate(name: str, world: World, sizes: tuple[int, ...], seed: int) -> pd.DataFrame:
    data = sample(world, sizes[0], seed)
    joint, first = joint_table(data), data.groups["first"]
    inside = [f"C{i}" for i in first]
    outside = [f"C{i}" for i in data.groups.get("second", [])]
    hidden = [trait for trait in range(world.traits.shape[1]) if trait not in world.annotated]

    # "clean" is as benign as the world allows. "mixed" has half of the hidden traits and one that
    # is annotated in its residual, and slots that leak.
    models = {
        "clean": HandBuilt(world, hidden),
        "mixed": HandBuilt(world, [0, *hidden[::2]], leak=0.5),
    }
    exact = {"I(Y;X|C)": missing_information(world).value}
    exact["I(Y;C_i|C_-i)"] = mutual_information(joint, "Y", inside, outside)
    for kind, model in models.items():
        exact[f"task leakage, {kind}"] = model.exact_slot(0) - mutual_information(joint, "Y", "C0")
        exact[f"I(Y;R|C), {kind}"] = model.exact_sufficiency()
        exact[f"I(Y;Cbar_i|R,Chat_-i), {kind}"] = model.exact_localization(first)

    rows = []
    for n in sizes:
        data = sample(world, n, seed)
        found: dict[str, tuple[pd.Series, str]] = {}
        for kind, model in models.items():  # "mixed" is last: its weaker R helps X's probes least
            sufficient = sufficiency(model, data, probes_only=True).iloc[0]
            localized = localization(model, data).iloc[0]
            found |= {
                "I(Y;X|C)": (sufficient, "right"),
                "I(Y;C_i|C_-i)": (localized, "right"),
                f"task leakage, {kind}": (task_leakage(model, data).iloc[0], "leakage"),
                f"I(Y;R|C), {kind}": (sufficient, "left"),
                f"I(Y;Cbar_i|R,Chat_-i), {kind}": (localized, "left"),
            }
        rows += [
            (name, quantity, n, exact[quantity], row[side], row[f"{side}_low"], row[f"{side}_high"])
            for quantity, (row, side) in found.items()
        ]
    return pd.DataFrame(
        rows, columns=["world", "quantity", "n", "exact", "estimate", "low", "high"]
    )


def calibration_table(tiny: bool = False) -> pd.DataFrame:
    """Every world at every size, or with `tiny`, just enough to exercise the code."""
    sizes = {name: (CUB_SAMPLES,) if name == CUB_SHAPED else SIZES for name in worlds()}
    if tiny:
        sizes = dict.fromkeys(list(sizes)[4:5], (1500,))
    tasks = [partial(calibrate, name, worlds()[name], sizes[name]) for name in sizes]
    return pd.concat(share("Worlds", tasks), ignore_index=True)


def graded(table: pd.DataFrame) -> pd.DataFrame:
    """Adds `error`, `close` (within 0.05 bits or 10%, whichever is larger) and `covered`."""
    error, slack = table["estimate"] - table["exact"], 1e-4  # for rounding around an exact 0
    return table.assign(
        error=error,
        close=error.abs() <= (0.1 * table["exact"].abs()).clip(lower=0.05),
        covered=table["exact"].between(table["low"] - slack, table["high"] + slack),
    )
