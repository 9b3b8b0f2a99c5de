"""The `cmlib` command. It imports the code of a subcommand only when that is called."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name

from cmlib import __version__
from cmlib.errors import ChapterError, InputError

FUNCTIONS = {
    "run": "cmlib.cli.run:run",
    "add": "cmlib.cli.agreement:add_runs",
    "index": "cmlib.cli.index:write_index",
    "init": "cmlib.cli.chapters:copy_chapters",
    "site": "cmlib.cli.site:build_site",
    "cache": "cmlib.cli.cache:report",
    "fit": "cmlib.training.cluster:run_file",
}


def main(argv: Sequence[str] | None = None) -> int:
    try:
        from cmlib.training.workers import PARENT, serve  # here, so that an early Ctrl-C is caught

        if parent := os.environ.get(PARENT):
            serve(int(parent))
        arguments = vars(_parser().parse_args(argv))
        resolve_name(FUNCTIONS[arguments.pop("command")])(**arguments)
    except (InputError, ChapterError, OSError) as error:
        kind = "Cannot write or read a file: " if isinstance(error, OSError) else ""
        print(f"error: {kind}{error}", file=sys.stderr)
        return 1 if isinstance(error, ChapterError) else 2
    except KeyboardInterrupt:
        print("Interrupted. Finished fits are cached: run it again to go on.", file=sys.stderr)
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="cmlib", description="The benign-leakage course.")
    parser.add_argument("--version", action="version", version=__version__)
    command = parser.add_subparsers(dest="command", required=True, metavar="COMMAND").add_parser

    run = command("run", help="run chapters and write their figures")
    option = run.add_argument
    option("chapters", nargs="*", metavar="CHAPTER", help="a number such as 04 (default: all)")
    option("--dataset", help="aviary (default), digits, cebab, cub, or a folder or an archive")
    option("--backbone", metavar="NAME", help="resnet18 (default), dinov2-small or a timm model")
    option("--concepts", nargs="+", metavar="NAME", help="the concepts, or groups of them, to use")
    option("--label", metavar="COLUMN", help="the folder's column of classes (default: label)")
    option("--image", metavar="COLUMN", help="the folder's column of photos (default: image)")
    option("--profile", help="smoke, laptop (default), finetune or paper")
    option("--device", help="auto (default), cpu, cuda or mps")
    option("--out", metavar="DIR", help="for figures (default: figures/<dataset>[-<backbone>])")
    option("--notebooks", type=Path, metavar="DIR", help="run your own copies of the chapters")
    option("-p", nargs=2, action="append", default=[], help="a parameter's name, and its value")
    option = run.add_mutually_exclusive_group().add_argument
    option("--gpus", metavar="0,1,...", help="train one fit on each of these GPUs at a time")
    option("--slurm", metavar="'NAME=VALUE ...'", help="train the fits as Slurm job arrays")

    option = command("add", help="add the fits of other runs to a folder of results").add_argument
    option("folder", type=Path, metavar="DIR")
    option("sources", nargs="*", type=Path, metavar="OTHER")

    option = command("index", help="write the claims ledger and figure index").add_argument
    option("folder", nargs="?", type=Path, default=Path("figures"), metavar="DIR")

    option = command("init", help="copy the notebooks into a folder of your own").add_argument
    option("folder", type=Path, metavar="DIR")

    option = command("site", help="render the course as a static site").add_argument
    option("--out", type=Path, default=Path("site"), metavar="DIR")
    option("--notebooks", type=Path, metavar="DIR", help="executed chapters")

    option = command("cache", help="list the cache's parts and sizes, or empty them").add_argument
    option("--clear", nargs="?", const="all", metavar="PART", help="default: all")

    option = command("fit", help="repeat one failed job of --gpus or --slurm").add_argument
    option("file", type=Path, metavar="FILE")
    return parser
