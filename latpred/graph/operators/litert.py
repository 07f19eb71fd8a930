"""TFLite's operators that have a form which ONNX lacks, and so keep their own names."""

from latpred.graph import macs, shapes
from latpred.graph.operators.families import opaque
from latpred.graph.traits import (
    Category,
    Operator,
)

ROWS: dict[str, Operator] = {
    "tflite:CONV_3D": Operator(
        Category.CONVOLUTION, shapes.declared, macs.conv_features_last, weight_inputs=(1, 2)
    ),
    **dict.fromkeys(
        (
            "tflite:CONV_2D",
            "tflite:DEPTHWISE_CONV_2D",
            "tflite:TRANSPOSE_CONV",
            "tflite:CONV_3D_TRANSPOSE",
        ),
        opaque(Category.CONVOLUTION),
    ),
    **dict.fromkeys(
        ("tflite:FULLY_CONNECTED", "tflite:BATCH_MATMUL"), opaque(Category.MATRIX_PRODUCT)
    ),
    **dict.fromkeys(
        (
            "tflite:LSTM",
            "tflite:RNN",
            "tflite:UNIDIRECTIONAL_SEQUENCE_LSTM",
            "tflite:BIDIRECTIONAL_SEQUENCE_LSTM",
            "tflite:UNIDIRECTIONAL_SEQUENCE_RNN",
            "tflite:BIDIRECTIONAL_SEQUENCE_RNN",
        ),
        opaque(Category.RECURRENT),
    ),
}
