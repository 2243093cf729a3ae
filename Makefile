# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --no-compile
export TF_CPP_MIN_LOG_LEVEL ?= 2
# pip compiles nothing, so Python must keep what it compiles: that makes imports three times faster.
unexport PYTHONDONTWRITEBYTECODE

# Each process has one thread. glibc keeps freed memory, as fetching it again is slow.
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 TF_NUM_INTRAOP_THREADS=1 \
	MALLOC_ARENA_MAX=1 MALLOC_MMAP_THRESHOLD_=1073741824 MALLOC_TRIM_THRESHOLD_=1073741824 \
	$(BIN)/pytest -q --durations 10
TWO_WORKERS := -n 2 --dist worksteal

.PHONY: demo test test-slow test-backends test-jax test-torch test-floors lint docs install-all

demo: .venv/has-package
	$(BIN)/python examples/tour.py

test: .venv/has-test
	$(PYTEST) $(TWO_WORKERS) -m "not slow"

test-slow: .venv/has-test
	$(PYTEST) $(TWO_WORKERS) -m slow

test-backends: .venv/has-test .venv/has-jax .venv/has-torch
	$(MAKE) --jobs test-jax test-torch

test-jax test-torch: test-%: .venv/has-test .venv/has-%
	KERAS_BACKEND=$* $(PYTEST) --ignore tests/data

# The wheel, in an environment of its own with the oldest dependencies that it allows.
test-floors:
	PYTHON=$(PYTHON) bash .ci/check-wheel

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/has-dev
	$(BIN)/mkdocs build --strict

# Every extra in one go, with the oldest PyTorch that the package declares.
install-all: | $(BIN)/pip
	$(INSTALL) --editable ".[test,dev,jax,torch]" "torch==2.13.0"
	touch $(addprefix .venv/has-,package test dev jax torch)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-package: pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

.venv/has-%: pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable ".[$*]"
	touch $@ .venv/has-package
