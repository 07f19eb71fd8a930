"""Element types that an older onnx, or the `tflite` package, does not know."""

import runpy

import numpy as np
import pytest
from onnx import TensorProto, helper

from latpred.formats.onnx import inference
from latpred.loading.models import load_model
from tests.tflite_models import TfliteModel


def test_an_onnx_before_1_19_does_not_confuse_narrow_types_with_the_usual_ones(monkeypatch):
    older = dict.fromkeys([16, 17, 18, 19, 20, 23], "float32") | {21: "uint8", 22: "int8"}
    real = helper.tensor_dtype_to_np_dtype
    monkeypatch.setattr(
        helper, "tensor_dtype_to_np_dtype", lambda code: np.dtype(older.get(code) or real(code))
    )
    codes = runpy.run_path(inference.__file__)["DTYPE_CODES"]
    usual = [TensorProto.FLOAT, TensorProto.UINT8, TensorProto.INT8]
    assert [codes["float32"], codes["uint8"], codes["int8"]] == usual


@pytest.mark.parametrize(
    ("dtype", "bits"), [("int2", 2), ("uint4", 4), ("float8_e4m3fn", 8), ("float8_e5m2", 8)]
)
def test_tflites_newer_types_have_their_sizes(dtype, bits, tmp_path):
    m = TfliteModel()
    m.add("CAST", [m.input((1, 64), dtype)], [m.tensor((1, 64))])
    (x,) = load_model(m.save(tmp_path)).graph.inputs
    assert (x.dtype, x.size_bytes) == (dtype, 8 * bits)
