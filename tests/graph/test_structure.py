from dataclasses import replace

from latpred.graph.structure import Layer, Tensor


def test_a_changed_tensor_has_its_own_size():
    tensor = replace(Tensor("x", (2, 3)), shape=(4, 5), dtype="float16")
    assert (tensor.elements, tensor.size_bytes) == (20, 40)


def test_a_rewired_layer_has_its_own_activations_and_weights():
    data, weight = Tensor("x", (2,)), Tensor("w", (2,), constant=True)
    layer = replace(Layer("add", "Add", (data, data), (data,)), inputs=(weight, None, data))
    assert (layer.activations, layer.weights) == ((data,), (weight,))
