"""The one exception that means "your input needs fixing"."""

from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The command line prints the message, with no traceback, and exits with 2."""


def unknown(kind: str, name: object, valid: Iterable[object]) -> InputError:
    """An error for a name that is not one of `valid`, which it lists."""
    return InputError(f"Unknown {kind} {name!r}. Choose from: {', '.join(map(str, valid))}.")
