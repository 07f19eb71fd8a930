"""TFLite's operators that have a form which ONNX lacks, and so keep their own names."""

from latpred.graph import macs, shapes
from latpred.graph.operators import litert_macs, litert_shapes
from latpred.graph.operators.families import (
    EITHER,
    INT32,
    NEEDS_NEW,
    always,
    comparison,
    movement,
    opaque,
    second_input_type,
    unary,
)
from latpred.graph.traits import (
    Category,
    Operator,
    first_input_type,
)

ROWS: dict[str, Operator] = {
    "tflite:NOT_EQUAL": comparison(layout=EITHER),
    "tflite:SCATTER_ND": movement(litert_shapes.given_by(2), dtypes=(second_input_type,)),
    "tflite:TOPK_V2": Operator(
        Category.OTHER,
        litert_shapes.top_k,
        litert_macs.top_k,
        dtypes=(first_input_type, *INT32),
        depends_on_data=True,
    ),
    "tflite:NON_MAX_SUPPRESSION_V4": Operator(
        Category.OTHER,
        litert_shapes.suppression,
        litert_macs.suppression,
        dtypes=INT32,
        depends_on_data=True,
    ),
    "tflite:DEPTH_TO_SPACE": movement(litert_shapes.depth_to_space, layout=NEEDS_NEW),
    "tflite:SPACE_TO_DEPTH": movement(litert_shapes.space_to_depth, layout=NEEDS_NEW),
    "tflite:RFFT2D": Operator(
        Category.OTHER, litert_shapes.spectrum, litert_macs.fourier, dtypes=(always("complex64"),)
    ),
    **dict.fromkeys(("tflite:REAL", "tflite:IMAG"), unary(dtypes=(always("float32"),))),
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
