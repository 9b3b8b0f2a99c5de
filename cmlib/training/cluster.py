"""Training a sweep's fits on several GPUs or through Slurm, into the shared cache.

Each fit becomes a file, and a worker runs `cmlib fit FILE`. So can you, to repeat one that failed.
"""

import io
import os
import pickle
import re
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from cmlib.core.evaluation import encode_all
from cmlib.data.features import cache_features
from cmlib.devices import choose_device
from cmlib.errors import InputError, explained
from cmlib.progress import progress
from cmlib.storage import cache_dir, digest, write
from cmlib.training.checks import Card
from cmlib.training.jobs import Job
from cmlib.training.workers import PARENT

GPUS, SLURM = "CMLIB_GPUS", "CMLIB_SLURM"  # what `cmlib run --gpus` and `--slurm` set
REQUESTS = {"cpus_per_task": 4, "mem_gb": 16}  # for each Slurm job


def configured() -> bool:
    return bool(os.environ.get(GPUS) or os.environ.get(SLURM))


def training_device(name: str) -> str:
    """The device that jobs should name. If there are workers, only they need have it."""
    if not configured() or name not in ("auto", "cuda"):
        return name if name == "auto" else choose_device(name).type
    on_gpus = name == "cuda" or os.environ.get(GPUS) or re.search("gpu|gres", os.environ[SLURM])
    return "cuda" if on_gpus else "cpu"


def prepare() -> None:
    """Refuse workers that cannot work, and keep this process to the first of the chosen GPUs."""
    if options := os.environ.get(SLURM):
        _executor(options)
    elif gpus := os.environ.get(GPUS):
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
    files = {job.path: _job_file(job) for job in missing}
    if options := os.environ.get(SLURM):
        _on_slurm(list(files.values()), options)
    else:
        _on_gpus(list(files.values()), _visible(os.environ[GPUS]))
    failures = []
    for result, file in files.items():
        if result.exists():
            file.unlink(missing_ok=True)
            continue
        log = file.with_suffix(".log")
        lines = log.read_text(errors="replace").strip().splitlines() if log.exists() else []
        cause = lines[-1] if lines else "It left no message. Does it run the same code?"
        failures.append(f"  cmlib fit {file}\n    {cause}")
    if failures:
        count = f"{len(failures)} of {len(files)} fits failed, and the others are kept."
        raise InputError("\n".join([f"{count} To run one alone:", *failures]))


def _start(file: Path, **variables: str) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "cmlib", "fit", str(file)]
    environment = os.environ | variables | {PARENT: str(os.getpid())}
    with file.with_suffix(".log").open("w") as log:
        return subprocess.Popen(command, env=environment, stdout=log, stderr=log)


def _on_gpus(files: list[Path], gpus: Sequence[str]) -> None:
    running: dict[str, subprocess.Popen[bytes]] = {}  # by GPU
    try:
        for file in progress("Fits", files):
            while len(running) == len(set(gpus)):
                time.sleep(0.2)
                running = {gpu: each for gpu, each in running.items() if each.poll() is None}
            free = next(gpu for gpu in gpus if gpu not in running)
            running[free] = _start(file, CUDA_VISIBLE_DEVICES=free)
        while any(process.poll() is None for process in running.values()):
            time.sleep(0.2)  # On Windows, Ctrl-C cannot end a wait that has no timeout.
    finally:
        for process in running.values():
            process.kill()


def _executor(options: str) -> Any:
    """From `name=value` pairs for submitit's `update_parameters`, and perhaps `cluster=local`."""
    with explained("--slurm needs one more package", ImportError, advice="pip install submitit"):
        import submitit
    problem = f"Cannot use the Slurm options {options!r}"
    with explained(problem, AssertionError, NameError, RuntimeError, ValueError):
        pairs = dict(pair.split("=", 1) for pair in options.split())
        settings = {name: int(v) if v.isdigit() else v for name, v in pairs.items()}
        kind = str(settings.pop("cluster", "slurm"))
        executor = submitit.AutoExecutor(cache_dir() / "jobs" / "slurm", cluster=kind)
        # Slurm refuses two requests for one resource, so the user's replaces ours, in any unit.
        ours = {
            name: v for name, v in REQUESTS.items() if name.split("_")[0] not in " ".join(pairs)
        }
        executor.update_parameters(**{"name": "cmlib", "timeout_min": 240} | ours | settings)
    return executor


class _SlurmTask:
    def __call__(self, file: Path) -> int:
        return _start(file).wait()

    def checkpoint(self, file: Path) -> Any:
        """submitit calls this when the job's time is up. The fit goes on from its own checkpoint."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, file)


def _on_slurm(files: Sequence[Path], options: str) -> None:
    executor = _executor(options)
    from submitit.helpers import clean_env

    # Inside an allocation, its own variables would reach the new jobs. They need only this one.
    needed = {name: value for name, value in os.environ.items() if name == "SLURM_CONF"}
    with explained("Slurm refused the jobs", RuntimeError), clean_env():
        os.environ.update(needed)
        submitted = executor.map_array(_SlurmTask(), files)
    try:
        for file, job in zip(files, progress("Fits", submitted), strict=True):
            if problem := job.exception():  # waits for it
                with file.with_suffix(".log").open("a") as log:
                    print(f"\nSlurm job {job.job_id} is {job.state}: {problem!r:.200}", file=log)
    except KeyboardInterrupt:
        for job in submitted:
            job.cancel(check=False)
        raise


def _job_file(job: Job) -> Path:
    """The job's file. Its data may be gigabytes, so that has one file for all the jobs."""
    data = replace(job.data, pictures={}, about={}, world=None)
    shared = f"data-{digest(data.fingerprint, Card.of(data, None, False))}.pt"
    file = cache_dir() / "jobs" / f"{job.path.parent.name}.job"
    if not file.with_name(shared).exists():
        torch.save(data, content := io.BytesIO())  # torch's own error would hide a full disk
        write(file.with_name(shared), content.getvalue())
    write(file, pickle.dumps((shared, job.recipe, job.device)))
    return file


def run_file(file: Path) -> None:
    """Train the job in a file that `run_elsewhere` wrote. It is a pickle: run only your own."""
    with explained(f"Cannot read the job {file}", Exception):  # a damaged pickle can raise anything
        shared, recipe, device = pickle.loads(file.read_bytes())
        data = torch.load(file.with_name(shared), weights_only=False, mmap=True)
    model = Job(data, recipe, device=device).result()
    if data.has_images:  # so that the process which waits for it need not run the backbone
        cache_features(model, device)
        for split in (data.train, data.val, data.test):
            encode_all(model, split.x)
