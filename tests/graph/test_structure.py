import json
from dataclasses import replace

from latpred.graph.builder import GraphBuilder
from latpred.graph.serial import graph_from_data, graph_to_data
from latpred.graph.structure import Dialect, Layer, Tensor
from latpred.lowering.conversion import lower


def test_a_changed_tensor_has_its_own_size():
    tensor = replace(Tensor("x", (2, 3)), shape=(4, 5), dtype="float16")
    assert (tensor.elements, tensor.size_bytes) == (20, 40)


def test_a_rewired_layer_has_its_own_activations_and_weights():
    data, weight = Tensor("x", (2,)), Tensor("w", (2,), constant=True)
    layer = replace(Layer("add", "Add", (data, data), (data,)), inputs=(weight, None, data))
    assert (layer.activations, layer.weights) == ((data,), (weight,))


def test_a_layers_dialect_is_stored_as_it_always_was_and_is_no_attribute():
    b = GraphBuilder()
    graph = lower(b.build(b.conv(b.input((1, 3, 8, 8)), 4)), Dialect.LITERT)
    data = json.loads(json.dumps(graph_to_data(graph)))
    assert data["channels_last"] is True
    assert list(data["layers"][0][-1].items())[-1] == ("channels_last", 1)
    (layer,) = graph_from_data(data).layers
    assert layer.dialect is Dialect.LITERT
    assert "channels_last" not in layer.attrs
    assert layer.image_shape(layer.output) == (1, 4, 8, 8)


def test_onnx_runtimes_nhwc_pooling_has_a_layout_but_not_literts_dialect():
    x = Tensor("x", (1, 8, 8, 3), "uint8")
    layer = Layer("pool", "com.microsoft:QLinearAveragePool", (x,), (x,), {"channels_last": 1})
    assert layer.image_shape(x) == (1, 3, 8, 8)
    assert layer.dialect is Dialect.ONNX
