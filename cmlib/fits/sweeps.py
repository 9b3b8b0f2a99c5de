"""Many fits at once, on whatever workers there are."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

from safetensors import safe_open

from cmlib.core.interface import ConceptModel
from cmlib.errors import InputError
from cmlib.fits import cluster
from cmlib.fits.cores import on_all_cores
from cmlib.fits.forecasts import forecast
from cmlib.fits.jobs import Job, inputs_hash
from cmlib.storage import stored

WORTH_HELP = 800_000  # samples times epochs: less is done before a helper has started


def for_each_seed(
    jobs: Mapping[str, Job], seeds: Iterable[int], device: str
) -> dict[tuple[str, int], Job]:
    """Each job once for every seed, by name and seed."""
    return {
        (name, seed): replace(job, recipe=replace(job.recipe, seed=seed), device=device, name=name)
        for name, job in jobs.items()
        for seed in seeds
    }


def hashed_once(jobs: Sequence[Job]) -> list[Job]:
    """The same jobs, with each data set and module among them hashed a single time."""
    hashed: Callable[..., str] = cache(inputs_hash)
    return [replace(job, inputs=job.inputs or hashed(job.data, job.module)) for job in jobs]


def train_all(jobs: Sequence[Job]) -> list[ConceptModel]:
    """Every job's result. Each core, GPU or Slurm job that is on offer trains some of them."""
    jobs = hashed_once(jobs)
    missing = [job for job in jobs if not stored(job.path, partial(safe_open, framework="pt"))]
    if fine_tuned := [job for job in missing if job.data.has_images]:
        print(forecast(fine_tuned), file=sys.stderr, flush=True)
    if missing and cluster.configured():
        cluster.run_elsewhere(missing)
        missing = []
    # A single fit keeps a GPU busy, or every core if it has a backbone.
    helped = all(job.where == "cpu" and not job.is_slow for job in jobs)
    work = sum(len(job.data.train) * job.recipe.epochs for job in missing[1:])
    tasks = [partial(_named_result, job) for job in jobs]
    return on_all_cores("Fits", tasks, helped, at_once=work > WORTH_HELP)


def _named_result(job: Job) -> ConceptModel:
    """Among many fits, an error has to say which one it is about."""
    which = f"{job.name or job.recipe.model!r}, seed {job.recipe.seed}"
    try:
        return job.result()
    except InputError as error:
        raise InputError(f"{which}: {error}") from error
    except Exception as error:
        error.add_note(f"This happened in the fit of {which}.")
        raise
