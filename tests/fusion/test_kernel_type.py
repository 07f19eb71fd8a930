import numpy as np
import pytest

from latpred.files import shipped
from latpred.fusion.kernel_type import KernelType, label_of


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("Conv.depthwise[int8]/9/plain", KernelType("Conv.depthwise", "int8", "9")),
        ("com.microsoft:Gelu//blocked", KernelType("com.microsoft:Gelu", layout="blocked")),
        ("tflite:My/Op//plain", KernelType("tflite:My/Op")),
        ("optimiser//plain", KernelType("optimiser")),
        ("backward-first:Gemm//plain", KernelType("Gemm", phase="backward", is_first=True)),
    ],
)
def test_a_type_and_its_stored_text_give_each_other(text, parts):
    assert KernelType.parse(text) == parts
    assert str(parts) == text


def test_every_shipped_type_is_written_as_it_was_read():
    stored = set()
    for path in shipped("profiles").glob("*/*/predictors.npz"):
        with np.load(path) as arrays:
            stored.update(arrays["kernel_types"].tolist())
    assert "Conv/pointwise/blocked" in stored
    assert {str(KernelType.parse(text)) for text in stored} == stored


def test_a_label_gives_back_the_first_steps_kind_and_precision():
    kernel_type = KernelType.from_label(label_of("Conv.grouped", "uint8", ("Add.channel", "Relu")))
    assert kernel_type == KernelType("Conv.grouped", "uint8")
    assert (kernel_type.op, kernel_type.is_quantised) == ("Conv", True)
