"""The `cmlib` command. It exits with 0 on success, 2 for bad input and 1 for a failed chapter."""

import sys
from collections.abc import Sequence

from cmlib.errors import ChapterError, InputError


def main(argv: Sequence[str] | None = None) -> int:
    try:
        from cmlib.cli.commands import parser  # here, so that an early Ctrl-C is caught too

        args = parser().parse_args(argv)
        args.action(args)
    except (InputError, ChapterError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("Interrupted. Finished fits are cached: run it again to go on.", file=sys.stderr)
        return 130
    return 0
