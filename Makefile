PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-cluster lint benchmark

demo: $(VENV)/.installed
	$(BIN)/cad demo --out demo

test: $(VENV)/.installed
	$(BIN)/cad prepare --preset small --download-only
	$(BIN)/pytest -m "not cluster"

# Needs root, Slurm and a storage server; .ci/run shows how to get them.
test-cluster: $(VENV)/.installed
	$(BIN)/cad prepare --preset small --download-only
	.ci/private-network $(BIN)/pytest -m cluster

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable ".[benchmarks]"
	$(BIN)/python -m benchmarks

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --editable ".[dev]"
	touch $@
