# Ray has no build for a later Python than the one in .python-version, so that one is preferred.
PYTHON ?= $(shell command -v python$(shell cat .python-version) || echo python3)
BIN := .venv/bin
FOR_USE := .venv/.installed
FOR_DEVELOPMENT := .venv/.installed-for-development
INSTALL := $(BIN)/python -m pip install --constraint constraints.txt --editable
# One thread a process: the models here are too small to keep more busy, and threads that compete for a core crawl.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile
# Most tests leave the device to sayso, and expect float32.
NO_GPU := CUDA_VISIBLE_DEVICES=

.PHONY: demo test test-slow test-cuda lint check install

demo: $(FOR_USE)
	$(BIN)/sayso ask --request examples/ticket.yaml

test: $(FOR_DEVELOPMENT)
	$(NO_GPU) $(PYTEST) -m 'not slow and not cuda'

test-slow: $(FOR_DEVELOPMENT)
	$(NO_GPU) $(PYTEST) --no-loadscope-reorder -m 'slow and not cuda'

test-cuda: $(FOR_DEVELOPMENT)
	$(PYTEST) -m cuda

lint: $(FOR_DEVELOPMENT)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

check: lint test

install: $(FOR_DEVELOPMENT)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 14) or sys.exit("sayso needs Python 3.14 or later: set PYTHON=")'
	$(PYTHON) -m venv .venv

$(FOR_USE): pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

$(FOR_DEVELOPMENT): pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev,bench,images,parquet,ray,remote]'
	touch $@ $(FOR_USE)
