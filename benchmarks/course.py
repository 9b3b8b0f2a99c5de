"""The wall time and peak memory of the whole course: with an empty cache, and then again.

    python benchmarks/course.py OUT [ARGUMENTS OF cmlib run]

It runs the `cmlib` of the current folder, so it can time another commit's checkout too.
"""

import contextlib
import os
import sys
import tempfile
import time

import psutil


def timed(arguments: list[str], environment: dict[str, str]) -> str:
    started, peak = time.monotonic(), 0
    run = psutil.Popen([sys.executable, "-m", "cmlib", "run", *arguments], env=environment)
    while run.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            family = [run, *run.children(recursive=True)]
            peak = max(peak, sum(process.memory_info().rss for process in family))
        time.sleep(0.5)
    if run.returncode:
        sys.exit(run.returncode)
    return f"{time.monotonic() - started:.0f} s, and {peak / 1e9:.2f} GB over all processes"


def main(out: str, *arguments: str) -> None:
    with tempfile.TemporaryDirectory() as empty:
        cache = os.environ.get("CMLIB_CACHE", empty)
        environment = os.environ | {"CMLIB_CACHE": cache, "PYTHONPATH": os.getcwd()}
        for name in ("First run", "Second run"):
            print(f"{name}: {timed([*arguments, '--out', out], environment)}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
