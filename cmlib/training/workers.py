"""Other processes that work for this one. This file needs no torch, so the command can use it."""

import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

import joblib
import psutil

from cmlib.progress import HEADLESS, progress
from cmlib.storage import cache_dir

T = TypeVar("T")
MAX_WORKERS = 8  # each holds its own copy of torch and of the data
PARENT = "CMLIB_PARENT"  # the id of the process that a worker must not outlive


def serve(parent: int, *_: object) -> None:
    """Leave Ctrl-C to the process with this id, and end when it does, even if it is killed."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        os._exit(1)

    os.environ[HEADLESS] = "1"
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def on_all_cores(what: str, tasks: Sequence[Callable[[], T]]) -> list[T]:
    """The tasks' results. A worker outlives the call, so a task must run none of a user's code."""
    workers = min(joblib.cpu_count(), len(tasks), MAX_WORKERS) or 1
    # Workers get their environment at the start, and other arguments make joblib start new ones.
    start = {"initializer": serve, "initargs": (os.getpid(), cache_dir())}
    parallel = joblib.Parallel(workers, return_as="generator", max_nbytes=None, **start)
    results = parallel(joblib.delayed(task)() for task in tasks)
    return list(progress(what, results, total=len(tasks)))
