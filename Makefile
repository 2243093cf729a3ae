# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
export TF_CPP_MIN_LOG_LEVEL ?= 2

.PHONY: demo test test-slow test-backends lint docs

demo: .venv/has-package
	$(BIN)/python examples/demo.py

test: .venv/has-test
	$(BIN)/pytest -q -n 2 -m "not slow"

test-slow: .venv/has-test
	$(BIN)/pytest -q -n 2 -m slow

test-backends: .venv/has-test .venv/has-jax .venv/has-torch
	KERAS_BACKEND=jax $(BIN)/pytest -q -n 2 --ignore tests/data
	KERAS_BACKEND=torch OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --ignore tests/data

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/has-dev
	$(BIN)/mkdocs build --strict

.venv/has-package: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --editable .
	touch $@

.venv/has-%: .venv/has-package
	$(BIN)/pip install --quiet --no-compile --editable ".[$*]"
	touch $@
