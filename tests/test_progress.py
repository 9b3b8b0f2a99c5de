import re

import pytest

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


def test_a_terminal_line_is_rubbed_out(capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    line = progress.StatusLine()
    for text in ("1/2", "2/2", ""):
        line.show(text)
    assert capsys.readouterr().err.endswith("2/2\r   \r")
