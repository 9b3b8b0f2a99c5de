"""Training a sweep's fits on several GPUs or through Slurm, into the shared cache.

Each fit becomes a file, and a worker runs `cmlib fit FILE`. So can you, to repeat one that failed.
"""

import io
import os
import pickle
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import cloudpickle
import numpy as np
import torch

from cmlib.devices import choose_device
from cmlib.errors import InputError
from cmlib.evaluation import cache_features, encode_all
from cmlib.fits.jobs import Job
from cmlib.fits.processes import PARENT
from cmlib.progress import STATUS_FILE, Progress
from cmlib.storage import cache_dir, digest, writing

GPUS, SLURM = "CMLIB_GPUS", "CMLIB_SLURM"  # what `cmlib run --gpus` and `--slurm` set
LARGE = 2**20  # bytes: such a tensor is stored once for all jobs, and mapped into memory


def configured() -> bool:
    return bool(os.environ.get(GPUS) or os.environ.get(SLURM))


def training_device(name: str) -> str:
    """The device that jobs should name. If there are workers, only they need have it."""
    if not configured():
        return name if name == "auto" else choose_device(name).type
    if name == "auto":
        asks_for_gpus = os.environ.get(GPUS) or re.search("gpu|gres", os.environ[SLURM])
        return "cuda" if asks_for_gpus else "cpu"
    return name if name == "cuda" else choose_device(name).type


def check() -> None:
    """Refuse workers that cannot work, before anything is sent to them."""
    if options := os.environ.get(SLURM):
        _executor(options)
    elif gpus := os.environ.get(GPUS):
        _visible(gpus)


def keep_to_the_chosen_gpus() -> None:
    """What this process does on a GPU itself, it does on the first of those that it was given."""
    if gpus := os.environ.get(GPUS):
        _visible(gpus)
        torch.cuda.set_device(int(gpus.split(",")[0]))


def _visible(gpus: str) -> list[str]:
    """GPUs are numbered as this process sees them, which CUDA_VISIBLE_DEVICES may have narrowed."""
    count, inherited = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    if not count:
        choose_device("cuda")  # says that there is none
    names = inherited.split(",") if inherited else [str(i) for i in range(count)]
    numbers = [gpu.strip() for gpu in gpus.split(",")]
    if not all(number.isdigit() and int(number) < count for number in numbers):
        raise InputError(f"--gpus takes numbers below {count}, such as 0,1, not {gpus!r}.")
    return [names[int(number)] for number in numbers]


def run_elsewhere(missing: Sequence[Job]) -> None:
    """Have the workers train these jobs into the cache."""
    jobs = {job.path: job for job in missing}
    files = [cache_dir() / "jobs" / f"{result.stem}.job" for result in jobs]
    for file, job in zip(files, jobs.values(), strict=True):
        _write(job, file)
    if options := os.environ.get(SLURM):
        _on_slurm(files, options)
    else:
        _on_gpus(files, _visible(os.environ[GPUS]))
    failures = []
    for result, file in zip(jobs, files, strict=True):
        log = file.with_suffix(".log")
        if result.exists():
            file.unlink(missing_ok=True)
            continue
        lines = log.read_text(errors="replace").strip().splitlines() if log.exists() else []
        failures.append(f"  cmlib fit {file}\n    {lines[-1] if lines else 'It left no message.'}")
    if failures:
        count = f"{len(failures)} of {len(jobs)} fits failed, and the others are kept."
        raise InputError("\n".join([f"{count} To run one alone:", *failures]))


def _work(file: Path, environment: Mapping[str, str]) -> None:
    with file.with_suffix(".log").open("w") as log:
        command = [sys.executable, "-m", "cmlib", "fit", str(file)]
        own = {PARENT: str(os.getpid()), STATUS_FILE: ""}  # its progress goes into its log
        subprocess.run(command, env={**os.environ, **own, **environment}, stdout=log, stderr=log)


def _on_gpus(files: Sequence[Path], gpus: Sequence[str]) -> None:
    free: SimpleQueue[str] = SimpleQueue()
    for gpu in gpus:
        free.put(gpu)

    def on_a_free_gpu(file: Path) -> None:
        gpu = free.get()
        try:
            _work(file, {"CUDA_VISIBLE_DEVICES": gpu})
        except OSError as error:
            raise InputError(f"Cannot start the job {file}: {error.strerror}.") from error
        finally:
            free.put(gpu)

    with ThreadPoolExecutor(len(gpus)) as pool:
        list(Progress("Fits", pool.map(on_a_free_gpu, files), total=len(files)))


def _executor(options: str) -> Any:
    """From `name=value` pairs for submitit's `update_parameters`, and perhaps `cluster=local`."""
    try:
        import submitit
    except ImportError as error:
        raise InputError('--slurm needs an extra: pip install "benign-leakage[slurm]".') from error
    try:
        pairs = dict(pair.split("=", 1) for pair in options.split())
        settings = {name: int(v) if v.isdigit() else v for name, v in pairs.items()}
        kind = str(settings.pop("cluster", "slurm"))
        executor = submitit.AutoExecutor(cache_dir() / "jobs" / "slurm", cluster=kind)
        executor.update_parameters(**{"name": "cmlib", "timeout_min": 240} | settings)
    except (AssertionError, NameError, RuntimeError, ValueError) as error:
        raise InputError(f"Cannot use the Slurm options {options!r}: {error}") from error
    return executor


def _on_slurm(files: Sequence[Path], options: str) -> None:
    executor = _executor(options)
    try:
        submitted = executor.map_array(_work, files, [{}] * len(files))
    except RuntimeError as error:
        raise InputError(f"Slurm refused the jobs: {error}") from error
    for file, job in zip(files, Progress("Fits", submitted), strict=True):
        if problem := job.exception():  # waits for it
            with file.with_suffix(".log").open("a") as log:
                print(f"\nSlurm job {job.job_id} is {job.state}: {problem!r:.200}", file=log)


def _write(job: Job, file: Path) -> None:
    class Pickler(cloudpickle.Pickler):  # cloudpickle, for classes defined in a notebook
        def persistent_id(self, value: Any) -> str | None:
            if type(value) is not torch.Tensor or value.nbytes < LARGE:
                return None
            path = file.with_name(f"{digest(value)}.npy")
            if not path.exists() or path.stat().st_size <= value.nbytes:  # absent, or cut short
                with writing(path) as scratch:
                    np.save(scratch, value.numpy())
            return path.name

    Pickler(content := io.BytesIO()).dump(job)
    with writing(file) as scratch:
        scratch.write_bytes(content.getvalue())


def run_file(file: Path) -> None:
    """Train the job in a file that `run_elsewhere` wrote. It is a pickle: run only your own."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name: str) -> Any:
            return torch.from_numpy(np.load(file.with_name(name), "c"))

    try:
        job = Unpickler(io.BytesIO(file.read_bytes())).load()
    except (OSError, EOFError, ValueError, pickle.UnpicklingError) as error:
        raise InputError(f"Cannot read the job {file}: {error}.") from error
    model = job.result()
    if job.data.has_images:  # so that the chapter need not run the backbone
        for each in (model, *job.history().values()):
            cache_features(each, job.device)
            encode_all(each, job.data.train.x, job.data.val.x, job.data.test.x)
