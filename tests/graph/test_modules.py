"""Layers are traced to their modules by the names that real exporters give them."""

import pytest

from latpred.graph.modules import module_of
from latpred.graph.structure import Layer, Tensor


@pytest.mark.parametrize(
    ("name", "weight", "module"),
    [
        ("/layer4/layer4.0/downsample/downsample.0/Conv", "onnx::Conv_9", "layer4.0.downsample.0"),
        ("/blocks/blocks.2/blocks.2.1/Add_output_0_QuantizeLinear", "", "blocks.2.1"),
        ("/model/encoder/layer.1/output/dense/MatMul", "", "model.encoder.layer.1.output.dense"),
        ("/conv/conv/Conv", "", "conv.conv"),
        ("If_0/then_branch//decoder/Conv", "", "decoder"),
        ("node_Conv_295", "layer1.0.conv2.weight", "layer1.0.conv2"),
        ("model/activation_2/Relu;model/dense_2/BiasAdd", "", "model/activation_2"),
        ("MobilenetV2/expanded_conv_5/add", "", "MobilenetV2/expanded_conv_5"),
        ("my.Net/torch.nn.Sequential_stem/torch.nn.modules.Conv2d_conv_dw;", "", "stem.conv_dw"),
        ("/Add", "", None),
        ("Conv_219", "onnx::Conv_497", None),
    ],
)
def test_a_layers_module_is_read_from_its_names(name, weight, module):
    inputs = Tensor("x", (1,)), Tensor(weight, (1,), constant=True)
    assert module_of(Layer(name, "Mul", inputs, (Tensor("y", (1,)),))) == module
