"""The built-in data set: 128 invented bird species, one for each combination of seven traits."""

import itertools
import math
from dataclasses import replace
from functools import partial

import torch
from PIL import Image
from torch import Tensor

from cmlib.data.bird import draw_bird
from cmlib.data.dataset import SPLITS, Dataset
from cmlib.data.world import World
from cmlib.devices import same_draws
from cmlib.errors import InputError

TRAITS = ("crest", "long_beak", "red_breast", "wing_bars", "long_tail", "long_legs", "blue_back")

# A species is named by its traits, in the order above: two, two, one and two to a word.
NAME_PARTS = (
    ("Common", "Long-billed", "Crested", "Royal"),
    ("Golden", "Barred", "Rosy", "Painted"),
    ("Bush", "Ribbon"),
    ("Finch", "Jay", "Rail", "Heron"),
)


def aviary_world(annotated: int = 5, noise: float = 0.33, correlation: float = 0.0) -> World:
    """The distribution behind the aviary.

    The first `annotated` traits are concepts. Each trait is present half of the time, and has the
    given correlation with the one before it, so at 0 all species are equally common.
    """
    if annotated not in range(1, len(TRAITS) + 1):
        raise InputError(f"annotated must be from 1 to {len(TRAITS)}, not {annotated}.")
    if not 0 < noise < math.inf:
        raise InputError(f"noise must be above 0, not {noise}.")
    if not -1 < correlation < 1:
        raise InputError(f"correlation must lie strictly between -1 and 1, not {correlation}.")
    traits = torch.tensor(list(itertools.product([0.0, 1.0], repeat=len(TRAITS))))
    agrees = traits[:, 1:] == traits[:, :-1]
    prior = torch.where(agrees, 1 + correlation, 1 - correlation).prod(1)
    return World(traits, prior / prior.sum(), list(range(annotated)), noise)


def aviary(
    annotated: int = 5,
    noise: float = 0.33,
    correlation: float = 0.0,
    sizes: tuple[int, int, int] = (4000, 1000, 4000),
    seed: int = 0,
) -> Dataset:
    """Draw training, validation and test samples, `sizes` of each, from `aviary_world`."""
    if min(sizes) < 1:
        raise InputError(f"Every split needs at least one sample, but sizes is {sizes}.")
    world = aviary_world(annotated, noise, correlation)
    generator = same_draws(seed)
    train, val, test = (world.sample(n, generator) for n in sizes)
    species = [" ".join(words) for words in itertools.product(*NAME_PARTS)]
    data = Dataset("aviary", train, val, test, list(TRAITS[:annotated]), species, origin="aviary")
    pictures = {name: partial(_picture, world, data.split(name).x) for name in SPLITS}
    return replace(data, world=world, pictures=pictures)


def _picture(world: World, x: Tensor, index: int) -> Image.Image:
    return draw_bird(world.noisy_traits(x[index]).tolist())
