"""The errors that the command line reports in words, with no traceback."""

import difflib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from cmlib.core import InputError as InputError  # on which the command exits with 2

MOST_REPEATS = 1000  # seeds of a comparison, and random orders of a curve


class ChapterError(RuntimeError):
    """A cell of a chapter failed. The command exits with 1."""


@contextmanager
def explained(problem: str, *kinds: type[Exception], advice: str = "") -> Iterator[None]:
    """An error of these kinds becomes an InputError, with the problem, its cause and the advice."""
    try:
        yield
    except kinds as error:
        cause = getattr(error, "strerror", None) or str(error).strip(".\n ") or repr(error)
        raise InputError(f"{problem}: {cause}. {advice}".strip()) from error


def unknown(kind: str, name: object, valid: Iterable[object]) -> InputError:
    """An error for a name that is not one of `valid`. It lists them, or of many the nearest."""
    names = [str(each) for each in valid]
    if len(names) <= 40:
        return InputError(f"Unknown {kind} {name!r}. Choose from: {', '.join(names)}.")
    nearest = difflib.get_close_matches(str(name), names, n=5, cutoff=0)
    return InputError(f"Unknown {kind} {name!r}. The nearest are: {', '.join(nearest)}.")


def listed(names: Iterable[object], most: int = 8) -> str:
    """Names in quotes for a message, with a count in place of a long tail."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def check_flags(**flags: object) -> None:
    """Any text counts as true in Python, and so would "false"."""
    for name, value in flags.items():
        if value not in (True, False):
            raise InputError(f"{name} must be True or False, not {value!r}.")


def refuse_repeats(names: Iterable[str], where: object) -> None:
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{where} has {twice[0]!r} twice.")
