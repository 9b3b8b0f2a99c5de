"""`cmlib run`: refuse bad input before any chapter starts, and then run them through papermill."""

import ast
import json
import logging
import os
import re
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import joblib
import nbformat
import papermill
import psutil
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient.exceptions import CellTimeoutError, DeadKernelError

from cmlib.cli.agreement import agreement
from cmlib.cli.chapters import Chapter, find_chapters
from cmlib.course.ledger import remarks
from cmlib.course.outputs import editing, replace_files, write_provenance
from cmlib.course.profiles import COMMON, OWN, STANDARD, checked, get_profile
from cmlib.course.study import data_for
from cmlib.errors import ChapterError, InputError, listed, unknown
from cmlib.progress import HEADLESS
from cmlib.storage import digest, safe_name

Parameters = dict[str, Any]
Runs = dict[Chapter, Parameters]
AT_ONCE = 2  # chapters. Much of a chapter, such as drawing, can use only one core
ORDER = "09 06 05 04 03 10 08 07 02 01"  # the longest first, and those whose fits others reuse
# Idle threads must not spin on a core that another process needs, and glibc must not hand each
# step's tensors back to the system only to ask for them again.
TUNING = {"GOMP_SPINCOUNT": "3000", "OPENBLAS_NUM_THREADS": "1"}
TUNING |= {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**27)}
QUIET = {"PYTHONWARNINGS": "ignore:resource_tracker"}  # it would list what a killed kernel held


def run(chapters: list[str], notebooks: Path | None, p: list[list[str]], **flags: Any) -> None:
    workers = {"CMLIB_GPUS": flags.pop("gpus"), "CMLIB_SLURM": flags.pop("slurm")}
    os.environ.update({name: value for name, value in workers.items() if value})
    if names := flags["concepts"]:  # as a line of CSV
        flags["concepts"] = ",".join('"' + name.replace('"', '""') + '"' for name in names)
    runs = {chapter: chapter.defaults() for chapter in find_chapters(chapters, notebooks)}
    pairs = _parsed(dict(p), {name: v for own in runs.values() for name, v in own.items()})
    given = {name: value for name, value in flags.items() if value is not None} | pairs
    for chapter, own in list(runs.items()):
        if lacking := sorted({"out", *given.keys() & COMMON.keys()} - own.keys()):
            raise InputError(f"The `parameters` cell of {chapter.path} must set {listed(lacking)}.")
        own |= checked({name: (own | given)[name] for name in own})
        if _fine_tunes(own) and "image_size" not in own:
            del runs[chapter]
            if chapters or not runs:
                raise InputError(
                    f"The {own['profile']} profile is for chapters 04 to 06, not {chapter.name}."
                )
    _prepare(runs, pairs)

    # Your own chapters may depend on each other, and fine-tuning fills the machine.
    alone = notebooks or any(map(os.environ.get, workers)) or any(map(_fine_tunes, runs.values()))
    profiles = {own["out"]: own.get("profile") for own in runs.values()}
    with ExitStack() as folders:
        for out in sorted(profiles):  # another run into the same folder waits here
            folders.enter_context(editing(Path(out, "run")))
        started = datetime.now(UTC).isoformat()
        run_all(runs, side_by_side=not alone)
    for out, profile in profiles.items():
        note = " (smoke profile: the numbers mean nothing)" if profile == "smoke" else ""
        lines = [*remarks(Path(out)), *agreement(Path(out), started)]
        print(f"Figures and tables are in {out}{note}", *lines, sep="\n")


def _fine_tunes(parameters: Parameters) -> bool:
    return bool(get_profile((STANDARD | parameters)["profile"]).image_size)


def _parsed(pairs: Parameters, defaults: Parameters) -> Parameters:
    """The texts of `-p`, as values of the types that the chapters declare."""
    examples = defaults | STANDARD
    for name, text in pairs.items():
        if name not in defaults:
            raise unknown("parameter", name, defaults)
        kind = type(examples[name])
        if kind is not str:
            with suppress(SyntaxError, TypeError, ValueError):  # text that stays is refused below
                pairs[name] = ast.literal_eval(text.capitalize() if kind is bool else text)
    return checked(pairs, examples)


def _prepare(runs: Runs, pairs: Parameters) -> None:
    """Load the data where errors and progress can be seen, and claim the output folders."""
    warnings.formatwarning = lambda message, *_: f"Warning: {message}\n"
    previous = None
    for own in runs.values():
        if (settings := STANDARD | own) != previous:
            data, previous = data_for(settings), settings
            if settings["backbone"] and not data.backbone:
                print(f"{data.name} has features of its own, so --backbone is ignored.", flush=True)
        usual = _default_out(data.name, data.backbone, settings, pairs)
        own["out"] = os.path.expanduser(own["out"] or usual)
        write_provenance(Path(own["out"]), {})


def _default_out(data: str, backbone: str | None, settings: Parameters, pairs: Parameters) -> Path:
    """figures/<dataset>[-<backbone>], with a suffix unless this is the standard run."""
    name = re.sub("-+", "-", safe_name("-".join(filter(None, (data, backbone)))))
    if settings["profile"] != "laptop":
        name += f"--{settings['profile']}"
    others = STANDARD.keys() - {"dataset", "backbone", "profile", "device", "out"}
    edited = {key: settings[key] for key in others if settings[key] != STANDARD[key]}
    if chosen := sorted((edited | pairs).items()):
        name += f"--{safe_name('_'.join(f'{k}={v}' for k, v in chosen))}-{digest(chosen)[:6]}"
    return Path("figures") / name


def run_all(runs: Runs, side_by_side: bool) -> None:
    """Run the chapters, with a line for each. After a failure, no other one is started."""
    told = json.dumps({chapter.name: own for chapter, own in runs.items()}, default=repr)
    os.environ.update(TUNING | QUIET | os.environ | {HEADLESS: "1", OWN: told})
    order, stopped = list(runs), threading.Event()
    if (lanes := min(AT_ONCE, len(runs), joblib.cpu_count()) if side_by_side else 1) > 1:
        cores = str(joblib.cpu_count() // lanes)
        os.environ.update(LOKY_MAX_CPU_COUNT=cores, OMP_NUM_THREADS=cores)
        order.sort(key=lambda chapter: ORDER.find(chapter.name[:2]))

    def report(chapter: Chapter) -> None:
        if stopped.is_set():
            return
        title, start = f"[{list(runs).index(chapter) + 1}/{len(runs)}]", time.monotonic()
        try:
            _execute(chapter, runs[chapter])
        except Exception:
            stopped.set()
            raise
        print(f"{title} {chapter.name} ... done in {time.monotonic() - start:.0f} s", flush=True)

    with ThreadPoolExecutor(lanes) as pool:
        futures = [pool.submit(report, chapter) for chapter in order]
        try:
            while wait(futures, 0.5).not_done:  # On Windows, Ctrl-C cannot end an endless wait.
                pass
        finally:
            stopped.set()
            while wait(futures, 0.1).not_done:  # after Ctrl-C. A kernel's workers end when it does
                for child in psutil.Process().children():
                    with suppress(psutil.Error):
                        if "ipykernel" in " ".join(child.cmdline()):
                            child.kill()
    for future in futures:
        future.result()


class _OwnPython(AsyncKernelManager):
    """With no folders of kernels to search, `python3` is the Python that runs this command."""

    def _kernel_spec_manager_default(self) -> KernelSpecManager:
        return KernelSpecManager(kernel_dirs=[])


def _execute(chapter: Chapter, parameters: Parameters) -> None:
    """Execute one chapter, and keep the notebook whether or not it fails."""
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    executed = Path(parameters["out"], "executed", chapter.path.name)
    live: list[nbformat.NotebookNode] = []  # papermill fills in this notebook as it runs
    try:
        papermill.execute_notebook(
            str(chapter.path).replace("{", "{{").replace("}", "}}"),  # it is read as a template
            None,
            parameters,
            kernel_name="python3",
            kernel_manager_class=_OwnPython,
            progress_bar=False,
            stderr_file=sys.stderr,  # the cells' progress, warnings and notes of backups
            store_widget_state=False,  # it would hold the photo or text that an explorer shows
            execution_timeout=get_profile((STANDARD | parameters)["profile"]).cell_timeout,
            extra_arguments=["--log-level=CRITICAL"],  # the kernel's own log is no use to anyone
            on_notebook_start=lambda notebook: live.append(notebook),
        )
    except papermill.PapermillExecutionError as error:
        raise (InputError if error.ename == "InputError" else ChapterError)(
            f"{chapter.name} failed in cell In [{error.exec_count}], which starts: "
            f"{error.source.strip().splitlines()[0]}\n{error.ename}: {error.evalue}\n"
            f"The executed notebook is {executed}"
        ) from error
    except (CellTimeoutError, DeadKernelError) as error:
        raise ChapterError(
            f"{chapter.name} ran for too long, or its kernel died, perhaps for lack of memory. "
            f"{executed} shows how far it came."
        ) from error
    finally:
        if live:
            replace_files(executed.parent, {executed.name: nbformat.writes(live[0]).encode()})
