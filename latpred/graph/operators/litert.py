"""TFLite's operators that have a form which ONNX lacks, and so keep their own names.

Their attributes are the fields of the schema's table of options, which `options` names. A file
gives the type of each output, so a row names one only where lowering needs it.
"""

from functools import partial

import numpy as np

from latpred.graph import folding, macs, shapes
from latpred.graph.folding import applying
from latpred.graph.operators import litert_macs as count
from latpred.graph.operators import litert_shapes as own
from latpred.graph.operators.families import (
    EITHER,
    INT32,
    NEEDS_NEW,
    always,
    binary,
    comparison,
    conversion,
    inspection,
    movement,
    opaque,
    second_input_type,
    unary,
)
from latpred.graph.traits import Category, Operator, first_input_type

_other = partial(Operator, Category.OTHER)
_by_data = partial(_other, depends_on_data=True)
_convolution = partial(Operator, Category.CONVOLUTION, weight_inputs=(1, 2))
_product = partial(Operator, Category.MATRIX_PRODUCT, weight_inputs=(1, 2))
_recurrent = partial(
    Operator, Category.RECURRENT, macs=count.recurrent, weight_inputs=tuple(range(1, 48))
)
_reduction = partial(Operator, Category.REDUCTION)
_selection = partial(movement, macs=macs.per_output)
_random = partial(Operator, Category.RANDOM)


def _each(names: str, row: Operator) -> dict[str, Operator]:
    return dict.fromkeys(names.split(), row)


_BUILTINS: dict[str, Operator] = {
    # The first four are here only with computed weights or operands of two ranks.
    "CONV_2D": _convolution(own.conv(slice(1, 3), 0), count.conv(0)),
    "DEPTHWISE_CONV_2D": _convolution(own.conv(slice(1, 3), 3), count.conv(3)),
    "FULLY_CONNECTED": _product(own.fully_connected, count.conv(0)),
    "BATCH_MATMUL": _product(own.batch_matmul, count.batch_matmul),
    "CONV_3D": _convolution(own.conv(slice(3), 4), count.conv(4)),
    **_each(
        "TRANSPOSE_CONV CONV_3D_TRANSPOSE",
        _convolution(own.given_by(0), count.conv_transpose, weight_inputs=(1, 3)),
    ),
    "L2_POOL_2D": Operator(Category.POOLING, own.pool, count.pool),
    "L2_NORMALIZATION": Operator(Category.NORMALISATION, shapes.same),
    **_each("LSTM UNIDIRECTIONAL_SEQUENCE_LSTM", _recurrent(own.recurrent(8))),
    **_each("RNN UNIDIRECTIONAL_SEQUENCE_RNN", _recurrent(own.recurrent(2))),
    "BIDIRECTIONAL_SEQUENCE_LSTM": _recurrent(own.recurrent(8, 25)),
    "BIDIRECTIONAL_SEQUENCE_RNN": _recurrent(own.recurrent(2, 6)),
    "SVDF": _recurrent(own.svdf),
    **_each("RSQRT FAKE_QUANT BUCKETIZE", unary(layout=EITHER)),
    **_each("REAL IMAG COMPLEX_ABS", unary(dtypes=(always("float32"),), layout=EITHER)),
    **_each("SQUARED_DIFFERENCE ATAN2 RIGHT_SHIFT", binary(layout=EITHER)),
    "ZEROS_LIKE": unary(fold=applying(np.zeros_like), layout=EITHER),
    "FLOOR_DIV": binary(fold=applying(np.floor_divide), layout=EITHER),
    "NOT_EQUAL": comparison(fold=applying(np.not_equal), layout=EITHER),
    # Its condition may have one element for each row.
    "SELECT": Operator(
        Category.ELEMENTWISE,
        own.like(1),
        fold=applying(lambda which, one, other: np.where(which.T, one.T, other.T).T),
    ),
    "REDUCE_ANY": _reduction(own.reduce, fold=folding.reducing(np.any)),
    "REDUCE_ALL": _reduction(own.reduce, fold=folding.reducing(np.all)),
    "REDUCE_WINDOW": Operator(Category.POOLING, own.reduce_window, count.reduce_window),
    **_each(
        "SEGMENT_SUM UNSORTED_SEGMENT_SUM UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX "
        "UNSORTED_SEGMENT_MIN",
        _other(own.segments),
    ),
    "DEPTH_TO_SPACE": movement(own.depth_to_space, layout=NEEDS_NEW),
    "SPACE_TO_DEPTH": movement(own.space_to_depth, layout=NEEDS_NEW),
    "SPACE_TO_BATCH_ND": movement(own.space_to_batch),
    "BATCH_TO_SPACE_ND": movement(own.batch_to_space),
    "PACK": movement(own.pack, fold=lambda x, parts: np.stack(parts, x.attrs.get("Axis", 0))),
    "UNPACK": movement(
        own.unpack, fold=lambda x, given: list(np.moveaxis(given[0], x.attrs.get("Axis", 0), 0))
    ),
    "SLICE": _selection(own.sliced),
    "STRIDED_SLICE": _selection(
        own.strided_slice, fold=lambda x, given: given[0][own.subscript(x)]
    ),
    "GATHER": _selection(own.gather, weight_inputs=(0,)),
    "EMBEDDING_LOOKUP": _selection(own.rows, weight_inputs=(1,)),
    "HASHTABLE_LOOKUP": _selection(own.rows, weight_inputs=(2,)),
    "EMBEDDING_LOOKUP_SPARSE": _other(own.sparse_rows, count.sparse_rows, weight_inputs=(4,)),
    "SCATTER_ND": movement(own.given_by(2), dtypes=(second_input_type,)),
    "SPARSE_TO_DENSE": movement(own.given_by(1)),
    "FILL": movement(own.given_by(0), fold=lambda x, given: np.full(x.output.shape, given[1])),
    "ONE_HOT": _other(own.one_hot),
    "MATRIX_DIAG": movement(own.diagonal),
    "DILATE": movement(own.dilated),
    **_each(
        "REVERSE_V2 REVERSE_SEQUENCE MATRIX_SET_DIAG DYNAMIC_UPDATE_SLICE CUMSUM",
        movement(shapes.same),
    ),
    "TOPK_V2": _by_data(own.top_k, count.top_k, dtypes=(first_input_type, *INT32)),
    **_each(
        "NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5",
        _by_data(own.suppression, count.suppression, dtypes=INT32),
    ),
    "custom TFLite_Detection_PostProcess": _by_data(
        own.detections,
        count.detections,
        lambda x: "regular" if x.attrs.get("use_regular_nms") else "",
    ),
    "RFFT2D": _other(own.spectrum, count.fourier, dtypes=(always("complex64"),)),
    "LSH_PROJECTION": _other(own.projections, count.projections),
    "RANK": inspection(shapes.scalar, fold=lambda x, _: len(x.input().shape)),
    "BROADCAST_ARGS": _other(own.broadcast_arguments, fold=applying(np.broadcast_shapes)),
    **_each("RANDOM_UNIFORM RANDOM_STANDARD_NORMAL", _random(own.given_by(0))),
    "MULTINOMIAL": _random(own.samples),
    # A variable is no constant, although its handle is.
    "READ_VARIABLE": _random(shapes.declared),
    "ASSIGN_VARIABLE": movement(own.like(1)),
    "HASHTABLE_FIND": _other(own.like(1)),
    **_each("VAR_HANDLE HASHTABLE HASHTABLE_SIZE", _other(shapes.declared, macs.none)),
    **_each("WHERE UNIQUE SKIP_GRAM", _by_data(shapes.declared)),
    **_each("BITCAST CONCAT_EMBEDDINGS", movement(shapes.declared)),
    # These keep their own names only where their settings are computed from the data.
    **_each(
        "PAD PADV2 MIRROR_PAD TILE BROADCAST_TO TRANSPOSE EXPAND_DIMS SPLIT SPLIT_V "
        "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR",
        movement(shapes.declared),
    ),
    **_each("MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD ARG_MAX ARG_MIN", _other(shapes.declared)),
}
# LiteRT has other kernels for these than for its own. Their shapes are always fixed in the file.
_STABLEHLO: dict[str, Operator] = {
    **_each("LOGISTIC ABS COSINE EXPONENTIAL FLOOR LOG NEGATE RSQRT TANH CBRT", unary()),
    **_each("ADD SUBTRACT MULTIPLY DIVIDE MAXIMUM MINIMUM POWER REMAINDER", binary()),
    **_each("AND OR SHIFT_LEFT COMPARE SELECT CLAMP", binary()),
    "CONVERT": conversion(),
    **_each("SLICE DYNAMIC_SLICE GATHER", _selection(shapes.declared)),
    **_each("RESHAPE CONCATENATE BROADCAST_IN_DIM PAD TRANSPOSE IOTA", movement(shapes.declared)),
    **_each("SCATTER DYNAMIC_UPDATE_SLICE", movement(shapes.same)),
    "CONVOLUTION": _convolution(shapes.declared, count.general_conv),
    "DOT_GENERAL": _product(shapes.declared, count.dot_general),
    "REDUCE": _other(shapes.declared),
    "REDUCE_WINDOW": Operator(Category.POOLING, shapes.declared, count.reduce_window),
    "SORT": _by_data(shapes.same, count.sort),
    "RNG_BIT_GENERATOR": _other(shapes.declared),
    "CUSTOM_CALL": opaque(Category.OTHER),
}
ROWS = {f"tflite:{code}": row for code, row in _BUILTINS.items()}
ROWS |= {f"tflite:STABLEHLO_{code}": row for code, row in _STABLEHLO.items()}
