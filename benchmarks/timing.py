"""Timing several calls fairly."""

import statistics
import time
from collections.abc import Callable
from typing import Any


def in_turn(*calls: Callable[[], Any], rounds: int = 3) -> tuple[list[float], list[Any]]:
    """Each call's median time in seconds, and its last result. Taking turns shares out any drift."""
    times: list[list[float]] = [[] for _ in calls]
    results = [None] * len(calls)
    for _ in range(rounds):
        for index, call in enumerate(calls):
            started = time.perf_counter()
            results[index] = call()
            times[index].append(time.perf_counter() - started)
    return [statistics.median(each) for each in times], results
