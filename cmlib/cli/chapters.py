"""Finding the chapters, and reading their parameters."""

import ast
import os
import re
from collections.abc import Sequence
from pathlib import Path
from shutil import copyfile, copytree, ignore_patterns, rmtree
from typing import Any, NamedTuple

import nbformat

from cmlib.course.stored import ROOT
from cmlib.errors import InputError, explained, unknown
from cmlib.storage import PACKAGE, write, writing

PARTS = (
    "README.md CHANGELOG.md LICENSE CITATION.cff pyproject.toml docs notebooks figures benchmarks"
)


class Chapter(NamedTuple):
    path: Path

    @property
    def name(self) -> str:
        return self.path.stem

    def read(self) -> nbformat.NotebookNode:
        try:
            return nbformat.read(self.path, as_version=4)
        except (OSError, ValueError, AttributeError, nbformat.ValidationError) as error:
            raise InputError(
                f"{self.path} cannot be opened as a notebook ({str(error)[:80]}). If it is a copy "
                "of a chapter, delete or rename it, and run `cmlib init` for a fresh one."
            ) from error

    def defaults(self) -> dict[str, Any]:
        """The literals of the cell tagged `parameters`, after which papermill puts our values."""
        cells = [c for c in self.read().cells if "parameters" in c.metadata.get("tags", [])]
        if len(cells) != 1:
            raise InputError(f"{self.path} needs the tag `parameters` on exactly one cell.")
        with explained(
            f"The parameters of {self.path} must be literals", SyntaxError, TypeError, ValueError
        ):
            lines = [n for n in ast.parse(cells[0].source).body if isinstance(n, ast.Assign)]
            return {ast.unparse(line.targets[0]): ast.literal_eval(line.value) for line in lines}

    def relinked(self, link: str) -> bytes:
        """A copy to hand out. `link` rewrites each link to the project, from its words and path."""
        notebook = self.read()
        for cell in notebook.cells:
            if cell.cell_type == "markdown":
                cell.source = re.sub(r"\[([^][]+)\]\(\.\./([^)\s]+)\)", link, cell.source)
        return (nbformat.writes(notebook) + "\n").encode()


def find_chapters(wanted: Sequence[str] = (), folder: Path | None = None) -> list[Chapter]:
    """Chapters by number (`4`, `04`) or name, in the order asked for. No names means all."""
    folder = folder or ROOT / "notebooks"
    chapters = {path.stem: Chapter(path) for path in sorted(folder.glob("[0-9][0-9]_*.ipynb"))}
    if not chapters:
        raise InputError(f"{folder} holds no notebooks named like 01_name.ipynb.")
    aliases = chapters | {name[:2]: chapter for name, chapter in chapters.items()}
    keys = [Path(name).stem.zfill(2) for name in wanted]
    if strange := [key for key in keys if key not in aliases]:
        raise unknown("chapter", strange[0], chapters)
    return list(dict.fromkeys(aliases[key] for key in keys or chapters))


def copy_project(target: Path) -> None:
    """The package, the course, the manual and our results, laid out as in the repository."""
    unwanted = "__pycache__", "executed", "*--*", ".*"
    copytree(PACKAGE, target / "cmlib", ignore=ignore_patterns(*unwanted, *PARTS.split()))
    for name in PARTS.split():
        if (ROOT / name).is_dir():
            copytree(ROOT / name, target / name, ignore=ignore_patterns(*unwanted))
        else:
            copyfile(ROOT / name, target / name)
    for path in target.rglob("*"):  # an installed copy may be read-only
        path.chmod(path.stat().st_mode | 0o200)


def copy_chapters(folder: Path) -> None:
    """Copy the course into `folder`, and say what became of each file. None is overwritten."""
    for chapter in find_chapters():
        copy, content = folder / chapter.path.name, chapter.relinked(r"[\1](project/\2)")
        if not os.path.lexists(copy):
            write(copy, content)
            print(f"{copy}: copied")
        elif copy.is_file() and copy.read_bytes() == content:
            print(f"{copy}: up to date")
        else:
            print(f"{copy}: differs, so it is left as it is. Rename it to get a fresh copy")
    if not os.path.lexists(folder / "project"):  # for the chapters' links
        with writing(folder / "project") as scratch:
            copy_project(scratch)
            rmtree(scratch / "notebooks")  # a link back to a chapter opens the student's own
            for page in scratch.rglob("*.md"):
                page.write_bytes(re.sub(rb"(\]\([./]*)notebooks/", rb"\1../", page.read_bytes()))
    print(f"Open them with: jupyter lab {folder}")
