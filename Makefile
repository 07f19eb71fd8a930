PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test check benchmarks profiles emulated-pi

# The demo keeps its profile in .demo, apart from your own.
demo: export LATPRED_HOME := $(CURDIR)/.demo
demo: .venv/.installed
	$(BIN)/latpred profile --device local --budget 1m --fresh
	$(BIN)/latpred evaluate zoo:mobilenet_v2 zoo:mobilenet_v3 zoo:shufflenet_v2 zoo:squeezenet \
		zoo:resnet18 --device local --duration 15s
	$(BIN)/latpred partition zoo:mobilenet_v2 --device pi4 --server local --link wifi
	$(BIN)/latpred run zoo:resnet18 --cluster examples/two_hosts.toml --objective throughput \
		--frames 400 --verify

test: .venv/.installed-dev .venv/.tried-tflite-runtime
	$(BIN)/pytest --numprocesses 2 --dist loadfile

check: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: .venv/.installed-dev
	$(BIN)/python -m benchmarks.accuracy --budget 10m
	$(BIN)/python -m benchmarks.accuracy --budget 1m
	$(BIN)/python -m benchmarks.accuracy --threads 2
	$(BIN)/python -m benchmarks.accuracy --runtime openvino
	$(BIN)/python -m benchmarks.accuracy --runtime litert
	for runtime in onnxruntime openvino litert; do \
		$(BIN)/python -m benchmarks.loop_accuracy --runtime $$runtime || exit; \
		$(BIN)/python -m benchmarks.coverage --runtime $$runtime || exit; done
	$(BIN)/python -m benchmarks.against_release
	$(BIN)/python -m benchmarks.baselines
	$(BIN)/python -m benchmarks.advice
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.torch_speed
	$(BIN)/python -m benchmarks.comparing
	$(BIN)/python -m benchmarks.over_ssh
	$(BIN)/python -m benchmarks.fusion
	$(BIN)/python -m benchmarks.repeatability
	$(BIN)/python -m benchmarks.startup
	$(BIN)/python -m benchmarks.scaling
	$(BIN)/python -m benchmarks.partitioning
	$(BIN)/python -m benchmarks.workloads
	$(BIN)/python -m benchmarks.under_load
	$(BIN)/python -m benchmarks.random_cuts
	$(BIN)/python -m benchmarks.pipelines
	$(BIN)/python -m benchmarks.promises
	$(BIN)/python -m benchmarks.frame_cost
	$(BIN)/python -m benchmarks.faults
	$(BIN)/python -m benchmarks.training_steps
	$(BIN)/python -m benchmarks.cases
	$(BIN)/python -m benchmarks.published
	$(BIN)/python -m benchmarks.training_accuracy
	$(BIN)/python -m benchmarks.training_epochs

# The estimates rest on the bases, so they come last.
profiles: .venv/.installed-dev
	for runtime in onnxruntime openvino litert; do \
		$(BIN)/python -m recipes.this_cpu $$runtime || exit; done
	for runtime in onnxruntime litert; do \
		$(BIN)/python -m recipes.this_cpu $$runtime --base || exit; done
	$(BIN)/python -m recipes.published

emulated-pi: .venv/.installed
	$(BIN)/python -m benchmarks.emulated_pi

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ .venv/.installed

# tflite-runtime needs NumPy 1, so it has its own environment. Where it has no build, its tests skip.
OLD := .venv/tflite-runtime
.venv/.tried-tflite-runtime: | $(BIN)/python
	$(BIN)/python -m venv $(OLD)
	$(OLD)/bin/pip download --quiet --only-binary :all: --dest $(OLD)/wheels tflite-runtime "numpy<2" \
		&& $(OLD)/bin/pip install --quiet --no-index $(OLD)/wheels/*.whl || rm -r $(OLD)
	touch $@
