"""Many fits at once. Workers only fill the cache, and this process then reads it."""

import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial

from cmlib.core.interface import ConceptModel
from cmlib.core.loop import Trainer
from cmlib.data.features import cache_features
from cmlib.devices import choose_device, seeded
from cmlib.errors import InputError
from cmlib.progress import progress
from cmlib.training import cluster
from cmlib.training.jobs import Job
from cmlib.training.recipes import stages
from cmlib.training.workers import on_all_cores

Key = tuple[str, int]  # a method's name, and a seed
WORTH_WORKERS = 300_000  # samples times epochs: less is done before a worker has started
TIMED_VALUES = 16 * 3 * 299**2  # as many as 16 full-sized pictures hold


def train_all(jobs: Mapping[Key, Job]) -> Iterator[tuple[Key, ConceptModel]]:
    """Each job's result in turn. Each core, GPU or Slurm job that is on offer trains some of them."""
    missing = {key: job for key, job in jobs.items() if job.is_cached and not job.path.exists()}
    if fine_tuned := [job for job in missing.values() if job.data.has_images]:
        print(forecast(fine_tuned), file=sys.stderr, flush=True)

    # A single fit keeps a GPU busy, or every core if it has a backbone.
    small = {k: job for k, job in missing.items() if job.where == "cpu" and not job.data.has_images}
    if missing and cluster.configured():
        cluster.run_elsewhere(list(missing.values()))
    elif sum(len(job.data.train) * job.recipe.epochs for job in small.values()) > WORTH_WORKERS:
        # Each is copied without its `path`, so that a worker names an entry by its own code.
        copies = {key: replace(job, device="cpu") for key, job in small.items()}
        on_all_cores("Fits", [partial(_result, key, job) for key, job in copies.items()])
    for key, job in progress("Fits", jobs.items()):
        model = _result(key, job)
        if cluster.configured() and job.is_cached:  # a worker has run its backbone already
            cache_features(model, "auto")
        yield key, model


def _result(key: Key, job: Job) -> ConceptModel:
    """Among many fits, an error has to say which one it is about."""
    which = f"{key[0]!r}, seed {key[1]}"
    if cluster.configured() and not job.is_cached and job.device != "cpu":
        job = replace(job, device="auto")  # it trains here, where the workers' GPUs may be lacking
    try:
        return job.result()
    except InputError as error:
        raise InputError(f"{which}: {error}") from error
    except Exception as error:
        error.add_note(f"This happened in the fit of {which}.")
        raise


def forecast(jobs: Sequence[Job]) -> str:
    """What some fine-tuning will cost in time and disk space. The first job stands for all."""
    weights = sum(t.nbytes for t in jobs[0].untrained(pretrained=False).state_dict().values())
    epochs = sum(job.recipe.epochs * len(stages(job.recipe)) for job in jobs)
    how_long = f"{epochs:,} epochs, shared among the workers"
    if not cluster.configured():
        duration = timedelta(seconds=round(epochs * _epoch_seconds(jobs[0])))
        how_long = f"roughly {duration} (h:mm:ss) on the {jobs[0].where} device"
    return (
        f"Fine-tuning up to {len(jobs)} fit(s): {how_long}, and {weights * len(jobs) / 1e9:.2f} GB in "
        "the cache. Finished fits are skipped, and a stopped one goes on from its last checkpoint."
    )


def _epoch_seconds(job: Job) -> float:
    """From timing a training step on a few samples."""
    device = choose_device(job.where)
    size = job.recipe.batch_size
    if device.type == "cpu":  # where a whole batch of large pictures would keep the user waiting
        size = min(size, max(TIMED_VALUES // job.data.train.x[0].numel(), 2))
    batch = job.data.train[:size].to(device)
    model = job.untrained(pretrained=False).to(device).train()
    model.get_submodule("encoder").growth_left = 0.5  # type: ignore[assignment]  # as it is halfway
    trainer = Trainer(model, batch, batch, job.recipe, stages(job.recipe)[0])
    with seeded(0, device):
        for _ in range(2):  # the first pass warms up
            started = time.perf_counter()
            trainer.step(batch).item()  # waits for a GPU to finish
    per_sample = (time.perf_counter() - started) / len(batch)
    validated = len(job.data.val) / job.recipe.check_every / 3  # with no backward pass
    return per_sample * (len(job.data.train) + validated)
