"""Training and evaluation on frozen features, against pytorch-concepts."""

import statistics
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from joblib.externals import loky

import cmlib
from benchmarks.peer import Peer
from benchmarks.timing import in_turn
from cmlib import Dataset, Recipe
from cmlib.core.evaluation import accuracy
from cmlib.training.jobs import Job
from cmlib.training.sweeps import train_all

# The peer's CEM has no dropout on its embeddings, so ours goes without too.
RECIPES = {
    "CBM": Recipe(model="joint", epochs=10),
    "CEM": Recipe(model="cem", lambda_concept=1, residual_dropout=0, epochs=10),
}


def _train(data: Dataset, recipe: Recipe) -> cmlib.ConceptModel:
    return cmlib.train(data, recipe, device="cpu", cache=False)


def _fit(data: Dataset, recipe: Recipe) -> cmlib.ConceptModel:
    return cmlib.fit(Job(data, recipe).untrained(), data, recipe, device="cpu")


def _peer(data: Dataset, recipe: Recipe) -> Peer:
    return Peer(data, recipe).fit()


def one_fit(data: Dataset) -> Iterator[str]:
    ratios = []
    for subset in (data.incomplete(), data):
        for name, recipe in RECIPES.items():
            calls = [partial(call, subset, recipe) for call in (_peer, _train, _fit)]
            (theirs, one, every), (peer, model, _) = in_turn(*calls)
            ratios.append((theirs / one, theirs / every))
            yield (
                f"{name}, {len(subset.concept_names)} concepts: peer {theirs:.2f} s "
                f"({peer.accuracy():.1%} right); train, on one core, {one:.2f} s = {theirs / one:.2f}x "
                f"({accuracy(model(subset.test.x), subset.test.y):.1%}); fit, on all, {every:.2f} s = "
                f"{theirs / every:.2f}x"
            )
    means = [statistics.geometric_mean(column) for column in zip(*ratios, strict=True)]
    yield f"geometric mean: train {means[0]:.2f}x, fit {means[1]:.2f}x"


def _trained(jobs: dict) -> dict:
    return dict(train_all(jobs))


def sweep(data: Dataset) -> Iterator[str]:
    data = data.incomplete()
    recipes = [replace(r, seed=seed, epochs=30) for seed in range(6) for r in RECIPES.values()]
    (theirs, ours), (peers, models) = in_turn(
        lambda: [_peer(data, recipe) for recipe in recipes],
        lambda: _trained({("", i): Job(data, r, device="cpu") for i, r in enumerate(recipes)}),
        rounds=1,
    )
    right = statistics.mean(accuracy(model(data.test.x), data.test.y) for model in models.values())
    yield (
        f"12 fits: peer {theirs:.1f} s ({statistics.mean(p.accuracy() for p in peers):.1%} right), "
        f"cmlib {ours:.1f} s ({right:.1%}) = {theirs / ours:.2f}x"
    )


def curve(data: Dataset) -> Iterator[str]:
    for name, recipe in RECIPES.items():
        peer, model = _peer(data, recipe), _train(data, recipe)
        ours = partial(cmlib.intervention_curve, model, data, repeats=1)
        times, (points, table) = in_turn(peer.curve, ours)
        yield (
            f"{name}, {len(data.groups)} groups: peer {times[0]:.3f} s (ends at {points[-1]:.1%}), "
            f"cmlib {times[1]:.3f} s ({table['accuracy'].iloc[-1]:.1%}) = {times[0] / times[1]:.1f}x"
        )


def _cost(data: Dataset, copies: int) -> tuple[float, float, float]:
    """Seconds for a fit, the data's megabytes, and this process's peak megabytes."""
    data = replace(data, train=data.train[torch.arange(len(data.train)).repeat(copies)])
    (seconds,), _ = in_turn(partial(_train, data, Recipe(lambda_int=5, epochs=5)))
    peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]  # Linux only
    return seconds, data.train.x.nbytes / 1e6, int(peak) / 1e3


def scaling(data: Dataset) -> Iterator[str]:
    costs = []
    for copies in (1, 10):
        with loky.ProcessPoolExecutor(1) as pool:  # a peak is per process
            costs.append(pool.submit(_cost, data.incomplete(), copies).result())
    (t1, d1, m1), (t10, d10, m10) = costs
    yield f"ten times the samples: {t10 / t1:.1f}x the time ({t1:.2f} to {t10:.2f} s)"
    yield f"the features grow by {d10 - d1:.0f} MB, and peak memory by {m10 - m1:.0f} MB"


def gpu_small_fits(_: Dataset) -> Iterator[str]:
    """Whether `auto` is right to keep small fits on the CPU's cores. The data is CUB-sized."""
    if not torch.cuda.is_available():
        yield "not run: there is no CUDA device"
        return
    y = torch.arange(6000) % 200
    data = cmlib.make_dataset(torch.randn(6000, 512), torch.rand(200, 22).round()[y], y)
    recipes = [Recipe(lambda_int=5, seed=seed) for seed in range(12)]
    sweeps = [
        {("", i): Job(data, r, device=device) for i, r in enumerate(recipes)}
        for device in ("cpu", "cuda")
    ]
    (cores, gpu), _ = in_turn(*(partial(_trained, jobs) for jobs in sweeps), rounds=1)
    yield f"12 fits: {cores:.1f} s on {loky.cpu_count()} cores, and {gpu:.1f} s on the GPU"
