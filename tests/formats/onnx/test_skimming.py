import tracemalloc
from random import Random

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from latpred.errors import ModelError
from latpred.formats.onnx.skimming import structure_of
from latpred.loading.models import load_model
from tests.onnx_models import parsed

SIDE = 1024
CHOICE = f"""g (float[1, {SIDE}] x, bool c) => (float[1, {SIDE}] y) {{
    k = Constant<value = float {{0}}>()
    a = MatMul(x, w)
    b = MatMul(a, k)
    y = If<then_branch = t () => (float[1, {SIDE}] p) {{ p = MatMul(b, inner) }},
           else_branch = e () => (float[1, {SIDE}] q) {{ q = Add(b, bias) }}>(c)
}}"""


def with_weights_everywhere(side):
    model, ones = parsed(CHOICE, bias=(SIDE,)), np.ones((SIDE, side), np.float32)
    typed = helper.make_tensor("w", onnx.TensorProto.FLOAT, ones.shape, ones.ravel())
    model.graph.initializer.append(typed)
    model.graph.node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(ones.T.copy()))
    model.graph.node[-1].attribute[0].g.initializer.append(numpy_helper.from_array(ones, "inner"))
    return model


def test_large_tensors_keep_only_their_first_values(tmp_path):
    model, path = with_weights_everywhere(SIDE), tmp_path / "m.onnx"
    onnx.save(model, path)
    tracemalloc.start()
    skimmed = structure_of(path)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < path.stat().st_size / 20
    model.graph.initializer[-1].ClearField("float_data")
    literal, branch = (model.graph.node[index].attribute[0] for index in (0, -1))
    for tensor in (model.graph.initializer[-1], literal.t, branch.g.initializer[0]):
        tensor.raw_data = np.ones(64, np.float32).tobytes()
    assert onnx.load_model_from_string(skimmed) == model
    assert load_model(path).graph.weight_bytes == 3 * 4 * SIDE**2


def test_a_file_cut_anywhere_is_refused(tmp_path):
    whole, path = with_weights_everywhere(32).SerializeToString(), tmp_path / "m.onnx"
    for end in Random(0).sample(range(20, len(whole) - 50), 50):
        path.write_bytes(whole[:end])
        with pytest.raises(ModelError, match="truncated"):
            load_model(path)


def test_a_download_that_is_still_all_zeros_is_no_model(tmp_path):
    (tmp_path / "m.onnx").write_bytes(bytes(10_000_000))
    with pytest.raises(ModelError, match="not an ONNX model"):
        load_model(tmp_path / "m.onnx")


@pytest.mark.parametrize("seed", range(5))
def test_all_else_is_kept_wherever_the_blocks_end(tmp_path, seed):
    model, random = parsed("g (float[1] x) => (float[1] y) { y = Relu(x) }"), Random(seed)
    for index in range(100):
        values = np.arange(random.choice([1, 30, 2000, 4096, 4097, 9000]), dtype=np.float32)
        model.graph.initializer.append(numpy_helper.from_array(values, f"w{index}"))
        model.graph.initializer[-1].doc_string = "d" * random.choice([0, 1, 200, 20_000])
        model.graph.node.add(op_type="Relu", name="n" * random.randrange(300))
    onnx.save(model, tmp_path / "m.onnx")
    for tensor in model.graph.initializer:
        if tensor.dims[0] > 4096:
            tensor.raw_data = tensor.raw_data[:256]
    assert structure_of(tmp_path / "m.onnx") == model.SerializeToString()
