"""What a person waits for: a slider, and an audit."""

import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

import cmlib
from cmlib import PRESETS, Dataset


def slider(data: Dataset) -> Iterator[str]:
    for leaky in ("hybrid", "cem"):
        names = ("independent", f"{leaky}_plain", f"{leaky}_lint")
        models = {name: cmlib.train(data, replace(PRESETS[name], epochs=1)) for name in names}
        explorer, times = cmlib.InterventionExplorer(models, data), []
        for move in range(200):
            started = time.perf_counter()
            explorer.sliders[move % len(explorer.sliders)].value = (move + 0.5) / 200
            times.append(1000 * (time.perf_counter() - started))
        yield f"{', '.join(names)}: median {np.median(times):.1f} ms, slowest {max(times):.1f} ms"


def audit(data: Dataset) -> Iterator[str]:
    """An audit takes every measure in bits, and trains the witness network for sufficiency."""
    data = data.incomplete()
    for name in ("hybrid_lint", "cem_lint"):
        model = cmlib.train(data, replace(PRESETS[name], epochs=10))
        started = time.perf_counter()
        cmlib.audit(model, data)
        yield f"{name}: {time.perf_counter() - started:.0f} s"
