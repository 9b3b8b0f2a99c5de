"""What a person waits for: a slider, and an audit."""

import resource
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from ipywidgets import FloatSlider

import cmlib
from cmlib import PRESETS, Dataset
from cmlib.data.world import World


def slider(data: Dataset) -> Iterator[str]:
    for leaky in ("hybrid", "cem"):
        names = ("independent", f"{leaky}_plain", f"{leaky}_lint")
        models = {name: cmlib.train(data, replace(PRESETS[name], epochs=1)) for name in names}
        explorer, times = cmlib.InterventionExplorer(models, data), []
        sliders = [each for each in explorer.sliders if isinstance(each, FloatSlider)]
        for move in range(200):
            started = time.perf_counter()
            sliders[move % len(sliders)].value = (move + 0.5) / 200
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


def large_audit(data: Dataset) -> Iterator[str]:
    """60,000 generated samples of 2,000 classes, with 312 concepts that are each a group."""
    generator = torch.Generator().manual_seed(0)
    traits = (torch.rand(2000, 340, generator=generator) < 0.2).float()
    traits[1000:, :312] = traits[:1000, :312]  # so the concepts leave one bit open
    world = World(traits, torch.full((2000,), 1 / 2000), list(range(312)), 0.9, n_features=512)
    samples = world.sample(60_000, generator)
    data = cmlib.make_dataset(samples.x, samples.c, samples.y)
    model = cmlib.train(data, replace(PRESETS["hybrid_lint"], hidden=0, dropout=0, epochs=2))
    started = time.perf_counter()
    report = cmlib.audit(model, data)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    yield f"{time.perf_counter() - started:.0f} s, and {peak:.1f} GB at most: {report.verdict}"
    yield from report.reasons
