"""Using every core for work that goes into the cache."""

import os
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TypeVar

import loky

from cmlib.fits.processes import TUNING, serve
from cmlib.progress import STATUS_FILE, Progress
from cmlib.storage import cache_dir

T = TypeVar("T")
MAX_HELPERS = 7  # each holds its own copy of torch and of the data
SLOW = 0.5  # seconds: a task that takes this long did not come from the cache


def helper_pool() -> "loky.ProcessPoolExecutor | None":
    helpers = min(loky.cpu_count() - 1, MAX_HELPERS)
    if not helpers:
        return None
    silent = TUNING | {STATUS_FILE: os.devnull}
    return loky.get_reusable_executor(
        helpers, timeout=120, env=silent, initializer=serve, initargs=(os.getpid(),)
    )


def on_all_cores(
    what: str, tasks: Sequence[Callable[[], T]], helped: bool = True, at_once: bool = False
) -> list[T]:
    """The results of tasks that cache what they compute. `what` names them in the progress line.

    This process runs them all from the front. As soon as one proves slow, or `at_once`, helpers run
    them from the back, only to fill the cache. Entries are locked, so nothing is computed twice,
    and a task that fails in a helper fails again here, where its error can be seen.
    Unless `helped`, there are no helpers.
    """
    results, pool, slow = [], None, at_once
    sent: list[Future[None]] = []
    progress = Progress(what, total=len(tasks))
    try:
        for index, task in enumerate(tasks):
            rest = tasks[index + 1 :]
            if helped and slow and rest and not sent and (pool := helper_pool()):
                sent = [pool.submit(_fill, other, str(cache_dir())) for other in reversed(rest)]
            started = time.monotonic()
            results.append(task())
            slow = time.monotonic() - started > SLOW
            by_helpers = sum(future.done() for future in sent[: len(rest)])
            progress.update(len(results) + by_helpers - progress.n)
    except BaseException:
        if pool:
            pool.shutdown(wait=False, kill_workers=True)
        raise
    finally:
        progress.close()
    for future in sent:
        future.cancel()
    if failed := [f for f in sent if f.done() and not f.cancelled() and f.exception()]:
        warnings.warn(
            f"A helper failed, so fewer cores were used: {failed[0].exception()}", stacklevel=2
        )
    return results


def _fill(task: Callable[[], object], cache: str) -> None:
    os.environ["CMLIB_CACHE"] = cache
    task()
