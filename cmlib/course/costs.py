"""What chapters will cost in the paper profile, worked out before any of them starts."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from cmlib.course.profiles import get_profile
from cmlib.course.sizing import sized
from cmlib.data.dataset import Dataset
from cmlib.fits import Job
from cmlib.recipes import PRESETS

# For each seed. A test compares these with what the chapters really train.
FITS = {"04_incomplete_cub": 10, "05_ablations": 39, "06_simplicity_bias": 24}
MAIN_TABLE = 4  # with `main_only`
SNAPSHOTS = {"06_simplicity_bias": 18}  # copies of the weights that are kept along the way


def stand_ins(chapter: str, data: Dataset, settings: Mapping[str, Any], device: str) -> list[Job]:
    """As many jobs as the chapter fine-tunes at most, each the size of the author's Hybrid."""
    if chapter not in FITS:
        return []
    recipe = sized(PRESETS["author_hybrid_lint"], data, get_profile("paper"), settings["epochs"])
    job = Job(data, recipe, device=device)
    fits = MAIN_TABLE if chapter.startswith("04") and settings["main_only"] else FITS[chapter]
    with_snapshots = replace(job, snapshots=(0,) * SNAPSHOTS.get(chapter, 0))
    return [with_snapshots, *[job] * (fits - 1)] * settings["n_seeds"]
