"""Running chapters headlessly, through papermill."""

import ast
import logging
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nbformat
import papermill
from nbclient.exceptions import CellTimeoutError, DeadKernelError

from cmlib.errors import InputError, unknown
from cmlib.storage import PACKAGE, checkout, digest, safe_name, writing


class ChapterError(RuntimeError):
    """A cell of a chapter failed."""


@dataclass(frozen=True)
class Chapter:
    path: Path

    @property
    def name(self) -> str:
        return self.path.stem

    def defaults(self) -> dict[str, Any]:
        """The literals of the cell tagged `parameters`."""
        try:
            cells = nbformat.read(self.path, as_version=4).cells
            source = "\n".join(
                c.source for c in cells if "parameters" in c.metadata.get("tags", [])
            )
            lines = [line for line in ast.parse(source).body if isinstance(line, ast.Assign)]
            return {ast.unparse(line.targets[0]): ast.literal_eval(line.value) for line in lines}
        except (OSError, SyntaxError, ValueError) as error:
            raise InputError(f"Cannot read the parameters of {self.path}: {error}") from error

    def run(self, parameters: Mapping[str, Any], out: Path, cell_timeout: int) -> None:
        """Execute with those `parameters` that this chapter has. The result is kept either way."""
        executed = out / "executed" / self.path.name
        defaults = self.defaults()
        logging.getLogger("papermill").setLevel(logging.CRITICAL)
        try:
            executed.parent.mkdir(parents=True, exist_ok=True)
            papermill.execute_notebook(
                self.path,
                executed.resolve(),
                {name: value for name, value in parameters.items() if name in defaults},
                kernel_name="python3",
                progress_bar=False,
                execution_timeout=cell_timeout,
                extra_arguments=["--IPKernelApp.log_level=ERROR"],
            )
        except papermill.PapermillExecutionError as error:
            kind = InputError if error.ename == "InputError" else ChapterError
            cause = error.evalue if kind is InputError else f"{error.ename}: {error.evalue}"
            raise kind(self._failure(error.exec_count, error.source, cause, executed)) from error
        except (CellTimeoutError, DeadKernelError) as error:
            cells = [
                c for c in nbformat.read(executed, as_version=4).cells if c.cell_type == "code"
            ]
            started = [c for c in cells if c.metadata.papermill.start_time] or cells[:1]
            cause = f"It ran for over {cell_timeout} s."
            if isinstance(error, DeadKernelError):
                cause = "The kernel died, perhaps for lack of memory."
            message = self._failure(len(started), started[-1].source, cause, executed)
            raise ChapterError(message) from error
        except OSError as error:
            raise InputError(f"Cannot write {executed}: {error.strerror}.") from error

    def _failure(self, number: int, source: str, cause: str, executed: Path) -> str:
        start = source.strip().partition("\n")[0]
        return (
            f"{self.name} failed in cell In [{number}], which starts: {start}\n"
            f"{cause}\nThe executed notebook is {executed}"
        )


def find_chapters(wanted: Sequence[str] = (), folder: Path | None = None) -> list[Chapter]:
    """Chapters by number (`4`, `04`) or name, in the order asked for. No names means all."""
    folder = folder or (checkout() or PACKAGE) / "notebooks"
    chapters = {path.stem: Chapter(path) for path in sorted(folder.glob("[0-9][0-9]_*.ipynb"))}
    if not chapters:
        raise InputError(f"{folder} holds no notebooks named like 01_name.ipynb.")
    aliases = chapters | {name[:2]: chapter for name, chapter in chapters.items()}
    keys = [Path(name).stem.zfill(2) for name in wanted]
    for name, key in zip(wanted, keys, strict=True):
        if key not in aliases:
            raise unknown("chapter", name, chapters)
    return list(dict.fromkeys(aliases[key] for key in keys or chapters))


def fine_tunable(chapters: Sequence[Chapter], named: bool) -> list[Chapter]:
    """The chapters that the paper profile can run. Another is an error if it was `named`."""
    able = [chapter for chapter in chapters if "image_size" in chapter.defaults()]
    if not able or (named and len(able) < len(chapters)):
        others = ", ".join(chapter.name for chapter in chapters if chapter not in able)
        raise InputError(f"The paper profile is for chapters 04 to 06, not {others}.")
    return able


def copy_chapters(folder: Path) -> list[tuple[Path, str]]:
    """Copy the course into `folder`, and say what became of each file. None is overwritten."""
    outcomes = []
    for chapter in find_chapters():
        target, content = folder / chapter.path.name, chapter.path.read_bytes()
        if os.path.lexists(target):
            same = target.is_file() and target.read_bytes() == content
            outcomes.append((target, "up to date" if same else "differs, so it is left as it is"))
        else:
            with writing(target) as scratch:
                scratch.write_bytes(content)
            outcomes.append((target, "copied"))
    return outcomes


def parse_parameters(pairs: Sequence[Sequence[str]], chapters: Sequence[Chapter]) -> dict[str, Any]:
    """`-p` pairs as values of the type that the chapters declare. Papermill would only warn."""
    defaults = {name: value for chapter in chapters for name, value in chapter.defaults().items()}
    parameters = {}
    for name, text in pairs:
        if name not in defaults:
            raise unknown("parameter", name, defaults)
        parameters[name] = _parse(name, text, defaults[name])
    return parameters


def _parse(name: str, text: str, default: object) -> object:
    if isinstance(default, str):
        return text
    try:
        value = ast.literal_eval(text.capitalize() if isinstance(default, bool) else text)
    except (SyntaxError, ValueError):
        value = text
    if type(default) is float and type(value) is int:
        value = float(value)
    if type(value) is not type(default):
        raise InputError(f"Parameter {name} must be a value like {default!r}, not {text!r}.")
    return value


def default_out(
    dataset: str, backbone: str | None, profile: str, parameters: Mapping[str, Any]
) -> Path:
    """figures/<dataset>[-<backbone>], with a suffix unless this is the standard run."""
    name = re.sub("-+", "-", safe_name("-".join(filter(None, (dataset, backbone)))))
    if profile != "laptop":
        name += f"--{profile}"
    if parameters:
        chosen = sorted(parameters.items())
        name += f"--{safe_name('_'.join(f'{k}={v}' for k, v in chosen))}-{digest(chosen)[:6]}"
    return Path("figures") / name
