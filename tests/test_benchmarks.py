"""CI times nothing, but a benchmark must still start in the environment that `make env` builds."""

import pkgutil
from importlib import import_module

import pytest

from cmlib.storage import checkout

SCRIPTS = [each.name for each in pkgutil.iter_modules([str(checkout() / "benchmarks")])]


@pytest.mark.slow
@pytest.mark.parametrize("name", SCRIPTS)
def test_a_benchmark_finds_all_that_it_imports(name, monkeypatch):
    monkeypatch.syspath_prepend(checkout())
    assert import_module(f"benchmarks.{name}").__doc__
