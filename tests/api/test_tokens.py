"""Predicting, measuring and evaluating language models."""

import csv
import json

import onnx
import pytest

import latpred
from benchmarks.loopback_ssh import ALIAS
from latpred.device.connection import Route, connect
from latpred.device.runner import DecoderSteps, Visit
from latpred.formats.options import input_options
from latpred.loading.decoders import token_step
from latpred.loading.models import load_model
from latpred.profiler.timing.decoders import refusal_of
from latpred.profiler.timing.protocol import TimingPlan, measure_models
from latpred.profiler.timing.store import open_store
from latpred.profiles.prediction import without_kernels
from latpred.profiles.target import Target
from latpred.report.context_chart import context_figure
from latpred.report.token_tables import rate_text
from tests.command import latpred as command
from tests.loading.test_decoders import LLAMA, decoder, merged
from tests.simulated_device import SimulatedDevice

KEYS = ("time_to_first_token_ms", "tokens_per_s", "kv_cache_bytes")
TOKEN_BYTES = 2 * 2 * 2 * 16 * 4  # of LLAMA's cache: layers, keys and values, heads, their size
WIDE = LLAMA | {"hidden_size": 2048, "intermediate_size": 8192, "max_position_embeddings": 8192}


def loaded(model, prompt, context):
    return load_model(
        model, input_options(None, None, prompt_tokens=prompt, context_tokens=context)
    )


def test_the_figures_follow_the_tokens_and_the_statistic(memory_profile):
    def predict(prompt, context, **more):
        return latpred.predict(WIDE, "local", prompt_tokens=prompt, context_tokens=context, **more)

    short, long, mean = predict(16, 32), predict(256, 4096), predict(16, 32, statistic="mean")
    assert long.time_to_first_token_ms == long.latency_ms > 2 * short.latency_ms
    assert long.tokens_per_s < short.tokens_per_s > mean.tokens_per_s
    assert mean.tokens_per_s == 1000 / short.token_step.mean_ms
    assert short.tokens_per_s_interval[0] < short.tokens_per_s < short.tokens_per_s_interval[1]
    assert long.kv_cache_bytes == 128 * short.kv_cache_bytes == 4096 * 2 * 2 * 2 * 512 * 4
    assert long.peak_memory_bytes > short.peak_memory_bytes + long.kv_cache_bytes
    assert sum(x.latency_ms for x in long.token_step.kernels) == pytest.approx(
        1000 / long.tokens_per_s
    )
    assert len({text[-50:] for text in long.warnings}) == len(long.warnings)
    # The device has 500 MB.
    assert (predict(16, 32, precision="int4").memory_fit.fits, long.memory_fit.fits) == (
        True,
        False,
    )


def test_rough_figures_are_marked_even_without_their_kernels(frozen_profile):
    result = latpred.predict(WIDE, "local")
    assert result.measured and rate_text(without_kernels(result)).startswith("≈")
    assert "Leave out --method" in latpred.predict(WIDE, "local", method="flops").warnings[0]


def test_other_models_have_null_figures_and_no_int4(frozen_profile):
    result = latpred.predict("zoo:lenet", "local").to_dict()
    assert [result[key] for key in KEYS] == [None] * 3
    with pytest.raises(latpred.ModelError, match="Choose int8 or float32"):
        latpred.predict("zoo:lenet", "local", precision="int4")


def test_an_export_keeps_its_precision(frozen_profile):
    assert latpred.predict(decoder(), "local", precision="float32").tokens_per_s > 0
    with pytest.raises(latpred.ModelError, match=r"have 32 bits.*config\.json"):
        latpred.predict(decoder(), "local", precision="int4")


def test_the_command_says_tokens_first_and_writes_each_file(memory_profile, tmp_path):
    (config := tmp_path / "config.json").write_text(json.dumps(WIDE))
    files = {flag: tmp_path / name for flag, name in (("--csv", "a.csv"), ("--report", "a.html"))}
    flags = [x for pair in files.items() for x in pair]
    result = command("predict", config, "--device", "local", "--context-tokens", 4096, *flags)
    speed, first, memory = result.stdout.splitlines()[:3]
    assert "tokens/s" in speed and "context of 4,096" in speed and "prompt of 128" in first
    assert memory.endswith("It does not fit the device's 500 MB.")
    (row,) = csv.DictReader(files["--csv"].read_text().splitlines())
    assert float(row["low_tokens_per_s"]) < float(row["tokens_per_s"])
    page = files["--report"].read_text()
    assert "<h3>One token" in page and "against the context" in page


def test_the_chart_reaches_the_longest_context_and_shows_the_limit(memory_profile, tmp_path):
    result = latpred.predict(WIDE, "local", context_tokens=700, plot=tmp_path / "chart.svg")
    speed, memory = context_figure([result]).axes
    contexts, rates = speed.lines[0].get_data()
    assert 700 in contexts and contexts[-1] == 8192 and rates[-1] < rates[0]
    assert list(memory.lines[-1].get_ydata()) == [500, 500]
    assert (tmp_path / "chart.svg").stat().st_size


def test_a_file_is_timed_over_ssh_with_its_external_weights(sshd, tmp_path):
    model = merged()
    (table,) = model.graph.initializer
    table.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(table), table.name))
    onnx.save(model, path := tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    target, model = Target(ALIAS), loaded(path, 5, 40)
    address = Route(ssh_config=sshd.config).address_for(ALIAS, target.runtime)
    with connect(target, address) as runner, open_store(target.folder, runner.platform) as store:
        assert runner.decoder_memory(DecoderSteps(model, token_step(model)), 60).peak_bytes > 1e7
        (result,) = measure_models(runner, store, [model], TimingPlan(0.1), lambda number: None)
    assert (result.prompt_tokens, result.context_tokens, result.kv_cache_bytes) == (5, 40, 640)
    assert result.tokens_per_s == 1000 / result.token_step.best_ms


def test_the_measured_peak_holds_two_caches(runner):
    def peak(context):
        model = loaded(LLAMA | {"head_dim": 512, "max_position_embeddings": 4096}, 4, context)
        return runner.decoder_memory(DecoderSteps(model, token_step(model)), 60).peak_bytes

    assert 1.7 < (peak(3000) - peak(5)) / (3000 * 32 * TOKEN_BYTES) < 4.5


def test_evaluate_compares_both_figures_of_a_config(frozen_profile):
    qwen = LLAMA | {"architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3", "head_dim": 16}
    result = latpred.evaluate(
        [qwen], "local", prompt_tokens=8, context_tokens=20, duration=0.1, precision="int4"
    )
    (row,) = json.loads(json.dumps(result.to_dict()))["models"]
    assert row["kv_cache_bytes"] == 20 * TOKEN_BYTES
    assert row["time_to_first_token_ms"] == row["measured_ms"] != row["token_step"]["measured_ms"]
    low, high = row["peak_interval_bytes"]
    assert low < row["predicted_peak_memory_bytes"] < high
    error = 100 * (row["predicted_tokens_per_s"] / row["tokens_per_s"] - 1)
    assert result.tokens_per_s_mape == pytest.approx(abs(error))


def test_a_long_prompt_is_run_twice(tmp_path):
    class SlowDevice(SimulatedDevice):
        phases, decoder_memory = [], lambda *_: None

        def time_step(self, steps, phase, setting, effort, timeout_s):
            self.phases.append(phase)
            self.sleep(seconds := 20 if phase == "prompt" else 0.5)
            return Visit((1000 * seconds,), mean_ms=1000 * seconds)

    device = SlowDevice()
    with open_store(tmp_path, device.platform) as store:
        models, plan = [loaded(LLAMA, 8, 9)], TimingPlan(9)
        (result,) = measure_models(device, store, models, plan, lambda number: None, device.clock)
    assert (device.phases.count("prompt"), device.phases.count("token")) == (2, 5)
    assert (result.time_to_first_token_ms, result.tokens_per_s) == (20_000, 2)
    assert "timed only 2 times" in result.warnings[-1]


def test_what_cannot_run_is_refused_before_it_is_sent(litert):
    huge = LLAMA | {"hidden_size": 16384, "intermediate_size": 65536, "num_hidden_layers": 126}
    with pytest.raises(latpred.LatpredError, match=r"does not fit 'local'.*latpred partition"):
        latpred.measure(huge, "local")
    assert "--runtime onnxruntime" in str(refusal_of(loaded(LLAMA, 8, 9), litert))
