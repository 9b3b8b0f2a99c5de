"""python -m benchmarks DATASET [--only NAME ...]"""

import argparse
import os
import platform
import tempfile

import torch

import cmlib
from benchmarks import features, pictures, tools

BENCHMARKS = {
    f.__name__: f
    for f in (
        *(features.one_fit, features.sweep, features.curve, features.scaling),
        features.gpu_small_fits,
        *(pictures.l_int_cost, pictures.extraction, pictures.gpu_step),
        *(tools.slider, tools.audit, tools.large_audit),
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("dataset", help="cub, or a CUB-like dataset folder")
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    args = parser.parse_args()
    needs_data = not all(name.startswith("gpu_") for name in args.only)
    data = cmlib.load_dataset(args.dataset, "resnet18") if needs_data else None
    print(
        f"{data or 'Synthetic data'}\n{os.cpu_count()} {platform.machine()} cores, torch {torch.__version__}"
    )
    for name in args.only:
        with tempfile.TemporaryDirectory() as empty:  # nothing may come from a cache
            os.environ["CMLIB_CACHE"] = empty
            print(f"\n{name}", flush=True)
            for line in BENCHMARKS[name](data):
                print(f"  {line}", flush=True)
