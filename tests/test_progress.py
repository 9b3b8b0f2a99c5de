import re

import pytest
from jupyter_client.manager import start_new_kernel

import cmlib
from cmlib import measures, progress
from cmlib.fits import Job, train_all


@pytest.fixture
def shown(monkeypatch):
    lines = []
    monkeypatch.setattr(progress, "DELAY", 0)
    monkeypatch.setattr(progress.Progress.line, "show", lines.append)
    return lines


@pytest.mark.parametrize("what", ["Fits", "Localization", "Audit", "Oracle"])
def test_whoever_waits_sees_a_count_and_the_time_left(shown, small, untrained, what):
    model = untrained["joint"]
    {
        "Fits": lambda: train_all([Job(small, cmlib.Recipe(hidden=8, epochs=1))]),
        "Localization": lambda: measures.localization(model, cmlib.load_dataset()),
        "Audit": lambda: cmlib.audit(model, small),
        "Oracle": lambda: cmlib.intervention_curve(model, small, "oracle"),
    }[what]()
    assert any(re.search(rf"{what}[^>]* \d+/\d+, \S+ left", line) for line in shown)
    assert not progress.Progress.running


@pytest.mark.slow
def test_after_an_interrupt_the_next_cell_shows_its_own_progress():
    loop = "for _ in Progress({!r}, range({})): time.sleep(0.05)"
    manager, kernel = start_new_kernel()

    def run(code, interrupt=False):
        shown = []

        def note(message):
            if message["msg_type"] == "display_data":
                shown.append(message["content"]["data"]["text/plain"])
                if interrupt:
                    manager.interrupt_kernel()

        kernel.execute_interactive(code, output_hook=note, stop_on_error=False, timeout=120)
        return shown

    try:
        run("import time; from cmlib.progress import Progress")
        held = (
            "bar = Progress('First', range(9999))\nfor _ in (steps := iter(bar)): time.sleep(0.05)"
        )
        assert run(held, interrupt=True)[0].startswith("First")
        (second,) = run(loop.format("Second", 40))
        assert second.startswith("Second")
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)


def test_a_terminal_line_is_rubbed_out(capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    line = progress.StatusLine()
    for text in ("1/2", "2/2", ""):
        line.show(text)
    assert capsys.readouterr().err.endswith("2/2\r   \r")
