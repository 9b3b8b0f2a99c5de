# Each target first makes the environment in .venv. To use one you have activated (conda, say)
# instead, pass VENV= as in `make test VENV=`.
PYTHON ?= python3
VENV ?= .venv
PY := $(if $(VENV),$(VENV)/bin/python,$(PYTHON))
RUN := $(PY) -m
READY := $(if $(VENV),$(VENV)/.installed)

DATASET ?= cub
BACKBONE ?= torchvision-resnet18

.PHONY: figures notebooks site test lint benchmark gpu lab env

figures: $(READY)  ## run the course; ARGS="04 --dataset cub" goes to `cmlib run`
	$(RUN) cmlib run $(ARGS)
	$(RUN) cmlib index

notebooks: $(READY)  ## store fresh outputs in notebooks/; ARGS="04" for one chapter
	$(PY) tools/refresh_notebooks.py $(ARGS)

site: $(READY)  ## render the course into site/
	$(RUN) cmlib site $(ARGS)

benchmark: $(READY)  ## every speed target; DATASET is cub or a dataset folder with photos
	$(RUN) benchmarks $(DATASET) $(ARGS)

gpu: $(READY)  ## on a CUDA machine: its tests, its benchmark, and chapter 04 in the paper profile
	$(RUN) pytest tests/test_devices.py
	$(RUN) benchmarks $(DATASET) --only gpu_step
	$(RUN) cmlib run 04 --profile paper --device cuda --dataset $(DATASET) --backbone $(BACKBONE) $(ARGS)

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
