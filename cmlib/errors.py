"""The errors that the command line reports in words, with no traceback."""

from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The command exits with 2."""


class ChapterError(RuntimeError):
    """A cell of a chapter failed. The command exits with 1."""


def unknown(kind: str, name: object, valid: Iterable[object]) -> InputError:
    """An error for a name that is not one of `valid`, which it lists."""
    return InputError(f"Unknown {kind} {name!r}. Choose from: {', '.join(map(str, valid))}.")


def listed(names: Iterable[object], most: int = 8) -> str:
    """Names in quotes for a message, with a count in place of a long tail."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
