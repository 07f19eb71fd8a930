"""What constant folding adds to the peak memory, and when the figure is in doubt."""

import pytest

import latpred
from latpred.fusion.rules import Rules
from latpred.fusion.search import find_kernels
from latpred.predictors.memory import MemoryModel, MemoryTerms
from latpred.profiles.peak_memory import predict_memory
from latpred.profiles.target import Target

TERMS = MemoryTerms(50e6, 0, 2, 2, 0, 0)


def folding_network(rows):
    """Its bias is the mean of a table with 4 kB in each row, which is computed from constants."""
    b = latpred.GraphBuilder("folding")
    table = b.layer("MatMul", b.weight(rows, 2), b.weight(2, 1000))
    bias = b.layer("ReduceMean", table, axes=[0], keepdims=1)
    return b.build(b.add(b.dense(b.input((1, 100)), 1000), bias))


def predicted(rows, runtime="onnxruntime", networks=35):
    grouping = find_kernels(folding_network(rows), Rules())
    return predict_memory(grouping, MemoryModel(TERMS, TERMS, networks), Target("local", runtime))


@pytest.mark.parametrize(("runtime", "added"), [("onnxruntime", 40e6), ("openvino", 0)])
def test_folded_tensors_count_where_the_runtime_keeps_them_and_are_a_doubt(runtime, added):
    (small, none), (large, (warning,)) = predicted(1, runtime), predicted(10_001, runtime)
    assert large.peak_bytes - small.peak_bytes == added
    assert not none and "40 MB from constants" in warning


def test_a_model_from_few_networks_is_a_doubt():
    assert "only 10 networks" in predicted(1, networks=10)[1][0]
