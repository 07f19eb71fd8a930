PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test check benchmarks profiles emulated-pi

DEMO_MODELS := zoo:mobilenet_v2 zoo:mobilenet_v3 zoo:shufflenet_v2 zoo:squeezenet zoo:resnet18
show = @printf '\n$$ latpred %s\n' '$(1)' && $(BIN)/latpred $(1)

# The demo keeps its profile in .demo, apart from your own.
demo: export LATPRED_HOME := $(CURDIR)/.demo
demo: .venv/.installed
	$(call show,profile --device local --budget 1m --fresh)
	$(call show,evaluate $(DEMO_MODELS) --device local --duration 15s)
	$(call show,partition zoo:mobilenet_v2 --device pi4 --server local --link wifi)
	$(call show,run zoo:resnet18 --cluster examples/two_hosts.toml --objective throughput --frames 400 --verify)

test: .venv/.installed-dev .venv/.tried-tflite-runtime
	$(BIN)/pytest --numprocesses 2 --dist loadfile

check: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# One profile for each runtime serves most benchmarks. It stays in .benchmarks, with their downloads.
KEPT := $(CURDIR)/.benchmarks
BENCHMARK := $(BIN)/python -m benchmarks
benchmarks: .venv/.installed-dev
	$(BIN)/python -m pip install --quiet --editable ".[example]" onnxruntime-genai scikit-image
	for runtime in onnxruntime openvino litert; do \
		LATPRED_HOME=$(KEPT) $(BIN)/latpred profile --device local --runtime $$runtime --fresh || exit; \
		for name in accuracy coverage loop_accuracy; do \
			$(BENCHMARK).$$name --runtime $$runtime --home $(KEPT) || exit; done; done
	for name in advice cases "pipelines --half"; do $(BENCHMARK).$$name --home $(KEPT) || exit; done
	$(BENCHMARK).decoders $(KEPT)/models --home $(KEPT)
	$(BENCHMARK).generating $(KEPT)/models/smollm2-float32 --home $(KEPT)
	LATPRED_HOME=$(KEPT) $(BIN)/latpred profile --device local --training --fresh
	for name in training_steps training_epochs; do $(BENCHMARK).$$name --home $(KEPT) || exit; done
	$(BENCHMARK).accuracy --budget 1m
	$(BENCHMARK).accuracy --threads 2
	$(BENCHMARK).against_release --candidates 2000
	for name in baselines over_ssh fusion repeatability under_load published \
		speed torch_speed comparing startup scaling partitioning workloads \
		promises adapting agreement "random_cuts --seeds 2" frame_cost faults \
		training_accuracy against_release; do $(BENCHMARK).$$name || exit; done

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
	@$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	@echo "Installing latpred in .venv"
	@$(BIN)/python -m pip install --quiet --quiet --editable .
	@touch $@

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
