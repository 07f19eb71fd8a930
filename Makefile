PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test check benchmarks

# The demo keeps its profile in .demo, apart from your own.
demo: export LATPRED_HOME := $(CURDIR)/.demo
demo: .venv/.installed
	$(BIN)/latpred profile --device local --budget 1m --fresh
	$(BIN)/latpred evaluate zoo:mobilenet_v2 zoo:mobilenet_v3 zoo:shufflenet_v2 zoo:squeezenet \
		zoo:resnet18 --device local --duration 15s
	$(BIN)/latpred partition zoo:alexnet --device 2gflops --server local --link wifi

test: .venv/.installed-dev
	$(BIN)/pytest

check: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: .venv/.installed
	$(BIN)/python -m benchmarks.accuracy --budget 10m
	$(BIN)/python -m benchmarks.accuracy --budget 1m
	$(BIN)/python -m benchmarks.fusion
	$(BIN)/python -m benchmarks.repeatability
	$(BIN)/python -m benchmarks.startup

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ .venv/.installed
