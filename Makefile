# Each target first makes the environment in .venv. To use one you have activated (conda, say)
# instead, pass VENV= as in `make test VENV=`.
PYTHON ?= python3
VENV ?= .venv
RUN := $(if $(VENV),$(VENV)/bin/python,$(PYTHON)) -m
READY := $(if $(VENV),$(VENV)/.installed)

.PHONY: figures test lint lab env

figures: $(READY)  ## run the course; ARGS="04 --dataset cub" goes to `cmlib run`
	$(RUN) cmlib run $(ARGS)
	$(RUN) cmlib index

test: lint  ## every check; pytest includes every notebook in the smoke profile
	$(RUN) pytest

lint: $(READY)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy

lab: $(READY)  ## open JupyterLab at the first chapter
	$(RUN) jupyterlab --ServerApp.root_dir=. $(ARGS) $(firstword $(sort $(wildcard notebooks/*.ipynb)))

env: $(READY)

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(RUN) pip install --editable ".[dev,dinov2]"
	touch $@
