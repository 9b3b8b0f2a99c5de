"""A progress bar, wherever someone waits. It vanishes when the work is done."""

import os
import sys
import threading
from collections.abc import Iterable
from typing import Any

import tqdm.auto

HEADLESS = "CMLIB_HEADLESS"  # set for workers, and for the kernels of `cmlib run`
LOG_SECONDS = 30

tqdm.tqdm.set_lock(threading.RLock())  # tqdm's own is a semaphore, which a killed process leaks


class _CellBar(tqdm.tqdm):
    """A line of text under a cell. tqdm's widget would leave an error in the saved notebook."""

    output: Any = None

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        from IPython.display import display

        content = {} if msg == "" else {"text/plain": str(self)}  # tqdm passes "" to clear the bar
        if self.output:
            self.output.update(content, raw=True)
        else:
            self.output = display(content, raw=True, display_id=True)


class _LogBar(tqdm.tqdm):
    """Whole lines, for a log file, where a bar cannot be redrawn."""

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg != "":
            print(self, file=sys.stderr, flush=True)


def progress(what: str, items: Iterable[Any] | None = None, **options: Any) -> Any:
    """Work that takes under a second shows nothing. A log gets a line every 30 seconds at most."""
    if not os.environ.get(HEADLESS):
        if tqdm.auto.notebook_tqdm is not tqdm.tqdm:
            return _CellBar(items, what, leave=False, delay=1, **options)
        if sys.stderr.isatty():
            return tqdm.tqdm(items, what, leave=False, delay=1, **options)
    return _LogBar(
        items, what, leave=False, delay=LOG_SECONDS, mininterval=LOG_SECONDS, miniters=1, **options
    )
