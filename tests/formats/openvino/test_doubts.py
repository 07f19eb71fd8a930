"""States, and sizes that data decides."""

import numpy as np
import pytest

from latpred.agent.runtimes.openvino import OpenVinoRuntime, ov
from latpred.formats.options import InputOptions
from latpred.graph.operators import macs_of
from latpred.loading.models import load_model
from tests.formats.openvino.test_openvino import floats, ops, saved


def stateful(path, declared, initial, update):
    info = ov.op.util.VariableInfo()
    info.data_shape, info.data_type, info.variable_id = ov.PartialShape(declared), ov.Type.f32, "h"
    variable, x = ov.op.util.Variable(info), ops.parameter([1, 8], np.float32, name="x")
    x.output(0).set_names({"x"})
    state = ov.op.read_value(*(ops.constant(value) for value in initial), variable)
    new = update(state, x)
    model = ov.Model([ops.result(ops.relu(new))], [ov.op.assign(new, variable)], [x])
    ov.save_model(model, path, compress_to_fp16=False)
    return path


def appended(state, x):
    return ops.concat([state, x], 0)


def test_each_run_starts_from_the_initial_state(tmp_path):
    path = stateful(tmp_path / "m.xml", [-1, 8], [floats(2, 8)], appended)
    session = OpenVinoRuntime("cpu", 1, tmp_path).load(path, {"x": floats(1, 8)}, False)
    for run in (session.run, session.run, session.run_traced):
        run()
        assert session.outputs()[0].shape == (3, 8)


@pytest.mark.parametrize(("initial", "rows"), [([floats(2, 8)], 2), ([], 0)])
def test_a_growing_state_is_read_at_its_initial_size(tmp_path, initial, rows):
    graph = load_model(stateful(tmp_path / "m.xml", [-1, 8], initial, appended)).graph
    assert [x.shape for x in graph.outputs] == [(rows + 1, 8)]
    assert f"'h' of [{rows}, 8]." in graph.assumptions[0] and not graph.warnings
    assert graph.uncounted == ("each inference adds to the state 'h'",)


def test_a_product_with_a_fixed_state_is_not_folded(tmp_path):
    def recurrent(state, x):
        return ops.add(ops.matmul(state, floats(8, 8), False, False), x)

    graph = load_model(stateful(tmp_path / "m.xml", [1, 8], [floats(1, 8)], recurrent)).graph
    assert [x.op for x in graph.layers] == ["Gemm", "Add", "Relu"] and not graph.uncounted


def test_stateful_attention_is_counted_in_full(shared):
    options = InputOptions({"x": (1, 256, 128)}, {"beam_idx": 0})
    graph = load_model(shared / "cases" / "stateful.xml", options).graph
    products = sum(macs_of(x) for x in graph.layers if x.op == "MatMul")
    assert products == 3 * 256 * 128 * 128 + 2 * 256 * 256 * 128
    assert "of [1, 4, 0, 32] and 1 more" in graph.assumptions[-1] and not graph.warnings


def test_sizes_that_data_decides_are_uncounted_in_one_line(tmp_path):
    def twice(x):
        return ops.concat([ops.non_zero(x), ops.non_zero(ops.relu(x))], 1)

    graph = load_model(saved(tmp_path / "m.xml", twice, (2, 500))).graph
    assert len(graph.warnings) == len(graph.uncounted) == 1 and "1 more" in graph.uncounted[0]
    assert graph.outputs[0].shape == (2, 2)


def test_suppression_is_taken_at_its_cap(tmp_path):
    def suppressed(x):
        scores = ops.transpose(x, [0, 2, 1])
        kept = ops.non_max_suppression(x, scores, ops.constant(5), ops.constant(np.float32(0.5)))
        return ops.abs(kept.output(0))

    graph = load_model(saved(tmp_path / "m.xml", suppressed, (1, 30, 4))).graph
    assert graph.outputs[0].shape == (20, 3) and not graph.uncounted
    assert ["at its cap" in x for x in graph.warnings] == [True]
