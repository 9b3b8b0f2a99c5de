"""How each documented call grows with ten times the rows, the classes and the concepts.

python -m benchmarks.growth [SIZE ...]

Each size runs in a process of its own, on generated data and one thread. A cell gives the call's
CPU-seconds, and the most megabytes that the process held beyond what it had before the call.

In one run on an AMD EPYC core, with 64 features and a Hybrid that trains for five epochs. The first
column has 1,000 rows, 20 classes and 112 concepts.

Call                      Small  10,000 rows  and 200 classes  1,120 concepts
`make_dataset`            0.23   0.72         0.72             1.9
`train`                   0.23   1.0          1.3              0.72
`intervention_curve`      0.08   0.30         0.47             2.2
`compare`                 0.13   0.45         0.63             2.1
`InterventionExplorer`    0.10   0.13         0.14             0.82
`audit`                   17     67           106              94
The audit's added memory  67 MB  106 MB       131 MB           470 MB
"""

import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd
import psutil
import torch

import cmlib

# Rows, classes, and groups of four concepts
SIZES = {
    "base": (1000, 20, 28),
    "rows": (10_000, 20, 28),
    "classes": (10_000, 200, 28),  # to be set against "rows", since 200 classes need more rows
    "concepts": (1000, 20, 280),
}


def cost(call: Callable[[], Any]) -> tuple[str, Any]:
    process, done = psutil.Process(), threading.Event()
    memory = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.02):
            memory.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    started = time.thread_time()
    result = call()
    done.set()
    return f"{time.thread_time() - started:.3g} s, {(max(memory) - memory[0]) / 1e6:.0f} MB", result


def costs(size: str) -> dict[str, str]:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    n, n_classes, n_groups = SIZES[size]
    y = torch.arange(n) % n_classes
    x = torch.randn(n_classes, 64)[y] + 2 * torch.randn(n, 64)
    words = pd.DataFrame(torch.randint(4, (n_classes, n_groups)).numpy()[y]).add_prefix("g")
    words = words.map("abcd".__getitem__)
    recipe = cmlib.Recipe(lambda_int=5, hidden=64, residual=16, epochs=5)
    aviary = cmlib.load_dataset("aviary")  # This first use makes the slow imports.
    cmlib.intervention_curve(
        cmlib.train(aviary, cmlib.Recipe(hidden=8, epochs=1), cache=False), aviary
    )

    found = {}
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CMLIB_CACHE"] = folder
        found["make_dataset"], data = cost(lambda: cmlib.make_dataset(x, words, y))
        found["train"], model = cost(lambda: cmlib.train(data, recipe))
        file, explorer = Path(folder, "model"), cmlib.InterventionExplorer
        calls = {
            "save and load": lambda: cmlib.save(model, file) or cmlib.load(file),
            "predict": lambda: cmlib.predict(model, x[:200], words[:200]),
            "intervention_curve": lambda: cmlib.intervention_curve(model, data),
            "compare": lambda: cmlib.compare(data, {"m": [model]}, 1),
            "InterventionExplorer": lambda: explorer({"m": model}, data),
            "audit": lambda: cmlib.audit(model, data).to_json(),
        }
        return found | {name: cost(call)[0] for name, call in calls.items()}


if __name__ == "__main__":
    table = {}
    for size in sys.argv[1:] or SIZES:
        with ProcessPoolExecutor(1) as pool:
            table[size] = pool.submit(costs, size).result()
    print(pd.DataFrame(table).to_string())
