"""A count and the time left, wherever someone waits. It vanishes when the work is done."""

import io
import os
import shutil
import sys
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

from tqdm import tqdm

STATUS_FILE = "CMLIB_STATUS_FILE"  # set for a process whose progress another one shows
DELAY = 1.0  # seconds: quicker work shows nothing
LOG_EVERY = 15.0  # seconds between lines in a log, where none can be rubbed out


def _shell() -> Any:
    """IPython's shell, or None. IPython may be absent, or half imported by another thread."""
    return getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()


class StatusLine:
    """One line that is written over, in a notebook, a terminal or a log. Empty text removes it."""

    def __init__(self, stream: TextIO | None = None) -> None:
        self.stream = stream  # None for standard error
        self.text, self.logged_at = "", time.monotonic() if stream else -LOG_EVERY
        self.output: Any = None  # in a notebook

    def show(self, text: str) -> None:
        if text == self.text:
            return
        stream = self.stream or sys.stderr
        if file := os.environ.get(STATUS_FILE):
            Path(file).write_text(text, "utf-8")
        elif hasattr(_shell(), "kernel"):
            self._in_notebook(text)
        elif stream.isatty():
            if not self.text:
                self.print_over = tqdm.status_printer(stream)
            self.print_over(text[: shutil.get_terminal_size().columns - 1])
            if not text:
                print(end="\r", file=stream, flush=True)
        elif text and time.monotonic() - self.logged_at >= LOG_EVERY:
            print(text, file=stream, flush=True)
            self.logged_at = time.monotonic()
        self.text = text

    def _in_notebook(self, text: str) -> None:
        from IPython.display import display

        content = {"text/plain": text} if text else {}
        if self.text:
            self.output.update(content, raw=True)
        else:
            self.output = display(content, raw=True, display_id=True)


class Progress(tqdm):
    """tqdm's counting, on a status line. Work inside other work joins that line."""

    monitor_interval = 0
    line = StatusLine()
    running: dict[int, "Progress"] = {}

    def __init__(self, what: str, items: Iterable[Any] | None = None, **options: Any) -> None:
        total = options.get("total", 0 if items is None else getattr(items, "__len__", None))
        count = "{n_fmt}" if total is None else "{n_fmt}/{total_fmt}, {remaining} left"
        look = {"bar_format": "{desc} " + count + "{postfix}", "smoothing": 0, "leave": False}
        self.running[id(self)] = self
        if (shell := _shell()) and _close_all not in shell.events.callbacks["post_run_cell"]:
            shell.events.register("post_run_cell", _close_all)
        super().__init__(items, what, file=io.StringIO(), delay=DELAY, **look, **options)

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        self.line.show(" > ".join(map(str, self.running.values())))
        return True

    def close(self) -> None:
        if self.running.pop(id(self), None) is not None and self.line.text:
            self.display()
        self.disable = True


def _close_all(_: object) -> None:
    """An interrupted cell leaves its bars open, and the next cell's progress would join them."""
    for progress in list(Progress.running.values()):
        progress.close()


Progress.set_lock(threading.RLock())  # tqdm's own is a semaphore, which a killed process leaks
