"""The release's profiles still predict what they did."""

import json
from pathlib import Path

import pytest

from tests.release import predictions

RELEASED = json.loads((Path(__file__).parent / "predictions.json").read_text())

# The release left IsNaN in a graph for LiteRT, which has no such operator.
CORRECTED = {"skeletons/bert_mini.dynquant.onnx.xz": ("litert", "estimate")}


def assert_as_released(name, model):
    predictions.import_profiles()
    present = predictions.records(model)
    for case, frozen in RELEASED[name].items():
        record = {key: x for key, x in frozen.items() if key != "has_estimates"}
        if case.startswith(CORRECTED.get(name, ())) and "latency_ms" in record:
            assert present[case]["latency_ms"] == pytest.approx(record["latency_ms"], rel=0.05)
            continue
        # Another CPU or NumPy may round the last digits differently.
        times = {key: pytest.approx(x, rel=1e-6) for key, x in record.items() if type(x) is float}
        now = dict(present[case])
        # The release gave a kernel that it had not measured too narrow an interval, in more lines.
        if now.pop("has_estimates", False):
            assert now["high_ms"] >= (1 - 1e-6) * record["high_ms"] and now["warnings"], case
            times |= {key: now[key] for key in ("high_ms", "warnings")}
        elif now.get("warnings", 0) > record.get("warnings", 0):
            times["warnings"] = now["warnings"]
        assert now == record | times, case


@pytest.mark.parametrize("name", predictions.OWN_MODELS)
def test_a_model_without_a_file_is_predicted_as_released(name):
    assert_as_released(name, predictions.own_model(name))


@pytest.mark.parametrize("name", predictions.SHARED_MODELS)
def test_a_real_file_is_predicted_as_released(name, shared, tmp_path):
    assert_as_released(name, predictions.shared_model(name, shared, tmp_path))
