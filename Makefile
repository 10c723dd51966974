# Each target sets up its own environment in $(VENV), with the packages that it needs.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PYTEST = $(BIN)/python -m pytest -q -n auto --maxprocesses 8 --dist worksteal

.PHONY: demo test sweep lint docs

demo: $(VENV)/has-examples
	$(BIN)/python examples/batched_graphs.py

test: $(VENV)/has-test
	$(PYTEST)

# The wide tables of formats, the notebooks and the long runs; then the operations' tests again,
# with the CPU taking the paths that an accelerator would. There each eager step is compiled.
sweep: $(VENV)/has-test $(VENV)/has-docs
	$(PYTEST) -m sweep
	JAX_DISABLE_MOST_OPTIMIZATIONS=1 $(PYTEST) --accelerator tests/ops

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/has-docs
	$(BIN)/mkdocs build --strict

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
