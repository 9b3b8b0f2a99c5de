"""The `cmlib` command. It exits with 0 on success, 2 for bad input and 1 for a failed chapter."""

import argparse
import os
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import loky

from cmlib import __version__
from cmlib.errors import InputError
from cmlib.parallel import TUNING
from cmlib.profiles import PROFILES, get_profile
from cmlib.runner import (
    ChapterError,
    copy_chapters,
    default_out,
    find_chapters,
    fine_tunable,
    parse_parameters,
)

T = TypeVar("T")
FLAGS = ("dataset", "backbone", "profile", "device", "out")  # the parameters that have a flag


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="cmlib", description="The benign-leakage course.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    command = commands.add_parser("run", help="run chapters and write their figures")
    command.set_defaults(action=run)
    option = command.add_argument
    option("chapters", nargs="*", metavar="CHAPTER", help="a number such as 04 (default: all)")
    option(
        "--dataset",
        default="aviary",
        metavar="NAME_OR_FOLDER",
        help="aviary, digits, cub, a dataset folder, or the CUB archive (default: aviary)",
    )
    option("--backbone", metavar="NAME", help="resnet18 (default), dinov2-small or a timm model")
    option("--profile", default="laptop", help=f"{', '.join(PROFILES)} (default: laptop)")
    option("--device", default="auto", help="auto (default), cpu, cuda or mps")
    option("--out", metavar="DIR", help="for figures (default: figures/<dataset>[-<backbone>])")
    option("--notebooks", type=Path, metavar="DIR", help="run your own copies of the chapters")
    workers = command.add_mutually_exclusive_group().add_argument
    workers("--gpus", metavar="0,1,...", help="train one fit on each of these GPUs at a time")
    workers("--slurm", metavar="'NAME=VALUE ...'", help="train the fits as Slurm job arrays")
    option(
        "-p",
        nargs=2,
        action="append",
        default=[],
        dest="parameters",
        metavar=("NAME", "VALUE"),
        help="set a notebook parameter; repeat for more",
    )

    command = commands.add_parser("index", help="write the claims ledger and figure index")
    command.set_defaults(action=index)
    command.add_argument("folder", nargs="?", type=Path, default=Path("figures"), metavar="DIR")

    command = commands.add_parser("init", help="copy the notebooks into a folder of your own")
    command.set_defaults(action=init)
    command.add_argument("folder", type=Path, metavar="DIR")

    command = commands.add_parser("site", help="render the course as a static site")
    command.set_defaults(action=site)
    command.add_argument("--out", type=Path, default=Path("site"), metavar="DIR")
    command.add_argument("--notebooks", type=Path, metavar="DIR", help="executed chapters")

    command = commands.add_parser("fit", help="repeat one failed job of --gpus or --slurm")
    command.set_defaults(action=fit)
    command.add_argument("file", type=Path, metavar="FILE")
    return parser


def _apart(function: Callable[..., T], *arguments: object) -> T:
    """Call in a short-lived process. This one only waits for kernels, and need not hold torch."""
    with loky.ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def _prepare(settings: dict[str, Any], chosen: dict[str, Any]) -> Path:
    """Load the data once, where errors and progress bars can be seen. Returns the output folder."""
    from cmlib import cluster
    from cmlib.data import load_dataset
    from cmlib.data.backbones import load_backbone
    from cmlib.results import read_provenance

    backbone, device = settings["backbone"] or None, cluster.training_device(settings["device"])
    cluster.check(device)
    options = {name: chosen[name] for name in ("crop", "image_size") if name in chosen}
    images = get_profile(settings["profile"]).fine_tunes
    here = "auto" if cluster.configured() else device
    data = load_dataset(settings["dataset"], backbone, images=images, device=here, **options)
    if images:
        load_backbone(str(data.backbone)).width(data.train.x.shape[-1])
    if backbone and not data.backbone:
        print(f"{data.name} has features of its own, so --backbone is ignored.", flush=True)
    out = Path(
        settings["out"] or default_out(data.name, data.backbone, settings["profile"], chosen)
    )
    read_provenance(out)
    return out


def run(args: argparse.Namespace) -> None:
    # Everything that can be refused is checked here, before any chapter starts.
    chapters = find_chapters(args.chapters, args.notebooks)
    chosen = parse_parameters(args.parameters, chapters)
    settings = {flag: getattr(args, flag) or "" for flag in FLAGS} | chosen
    profile = get_profile(settings["profile"])
    if profile.fine_tunes:
        chapters = fine_tunable(chapters, named=bool(args.chapters))
    if args.gpus and settings["device"] == "auto":
        settings["device"] = "cuda"
    workers = {"CMLIB_GPUS": args.gpus, "CMLIB_SLURM": args.slurm}
    os.environ.update(TUNING | os.environ | {name: v for name, v in workers.items() if v})
    out = _apart(_prepare, settings, chosen)
    settings["out"] = str(out)

    for number, chapter in enumerate(chapters, 1):
        print(f"[{number}/{len(chapters)}] {chapter.name} ... ", end="", flush=True)
        started, outcome = time.monotonic(), "failed after"
        try:
            chapter.run(settings, out, profile.cell_timeout)
            outcome = "done in"
        finally:
            print(f"{outcome} {time.monotonic() - started:.0f} s", flush=True)
    note = " (smoke profile: the numbers mean nothing)" if profile.tiny else ""
    print(f"Figures and tables are in {out}{note}")


def index(args: argparse.Namespace) -> None:
    from cmlib.index import write_index

    print(f"Wrote {write_index(args.folder)}")


def init(args: argparse.Namespace) -> None:
    for path, outcome in copy_chapters(args.folder):
        print(f"{path}: {outcome}")
    print(f"Open them with: jupyter lab {args.folder}")


def site(args: argparse.Namespace) -> None:
    from cmlib.site import build_site

    print(f"Open {build_site(args.out, args.notebooks)}")


def fit(args: argparse.Namespace) -> None:
    from cmlib.cluster import run_file

    run_file(args.file)


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        args.action(args)
    except (InputError, ChapterError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("Interrupted. Finished fits are cached: run it again to go on.", file=sys.stderr)
        return 130
    return 0
