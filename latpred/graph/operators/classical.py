"""The operators of `ai.onnx.ml`, and those on strings: what converters from scikit-learn write."""

from collections.abc import Callable
from functools import partial
from math import prod

import numpy as np

from latpred.graph import macs, shapes
from latpred.graph import parameters as read
from latpred.graph.operators.families import BOOL, always, inferred
from latpred.graph.structure import STRING, Array, Layer, MalformedLayerError, Shape
from latpred.graph.traits import Category, Operator

_FLOAT = (always("float32"),)
_LOOKUP_OPERATIONS = 16  # to hash a short string, or to match it


def _rows(layer: Layer) -> int:
    """A vector is one example."""
    return prod(read.dims(layer, 0, 1, read.ANY_RANK)[:-1])


def _length(layer: Layer, *names: str) -> int:
    """Of whichever of these lists the layer has."""
    return max(len(layer.attrs.get(name) or ()) for name in names)


def class_count(layer: Layer) -> int:
    """How many labels a classifier has."""
    return _length(layer, "classlabels_strings", "classlabels_ints", "classlabels_int64s")


def _label_type(layer: Layer) -> str:
    return STRING if layer.attrs.get("classlabels_strings") else "int64"


def _classified(layer: Layer) -> list[Shape]:
    """A label for each example, and a score for each class."""
    return [(_rows(layer),), (_rows(layer), class_count(layer))]


def _svm_classified(layer: Layer) -> list[Shape]:
    """Without probabilities, support vectors give a score for each pair of classes."""
    count = class_count(layer)
    by_pairs = count > 2 and _length(layer, "vectors_per_class") and not _length(layer, "prob_a")
    return [(_rows(layer),), (_rows(layer), count * (count - 1) // 2 if by_pairs else count)]


def _regressed(targets: str) -> Callable[[Layer], list[Shape]]:
    return lambda layer: [(_rows(layer), layer.attrs.get(targets, 1))]


def _coefficient_macs(layer: Layer) -> int:
    return _rows(layer) * (_length(layer, "coefficients") + _length(layer, "support_vectors"))


def _path_lengths(roots: Array, children: Array) -> float:
    """The sum over all trees of the mean depth of their leaves.

    `children` has two rows, with a column for each node. A negative child is a leaf.
    """
    leaves, depths = np.zeros(len(roots)), np.zeros(len(roots))
    nodes, trees, depth, unseen = roots, np.arange(len(roots)), 0, children.size + len(roots)
    while len(nodes):
        if (unseen := unseen - len(nodes)) < 0:
            return float(children.shape[1] ** 0.5 * len(roots) ** 0.5)  # they share their nodes
        is_leaf = nodes < 0
        found = np.bincount(trees[is_leaf], minlength=len(roots))
        leaves, depths, depth = leaves + found, depths + depth * found, depth + 1
        nodes, trees = children[:, nodes[~is_leaf]].ravel(), np.tile(trees[~is_leaf], 2)
    return float(np.sum(depths / np.maximum(leaves, 1)))


def _node_lists(layer: Layer, *names: str) -> Array:
    lists = [read.required(layer, f"nodes_{name}") for name in names]
    if len(set(map(len, lists))) > 1:
        raise MalformedLayerError("its lists of the trees' nodes differ in length")
    return np.array(lists, np.int64)


def _numbered_tree_macs(layer: Layer) -> int:
    """A comparison at each node of a path through each tree, and the weights of its leaf."""
    trees, ids, *sides = _node_lists(layer, "treeids", "nodeids", "truenodeids", "falsenodeids")
    modes = read.counted("nodes_modes", read.required(layer, "nodes_modes"), len(ids))
    is_leaf = np.array([mode == "LEAF" for mode in modes], bool)
    keys = trees << 32 | ids
    order = np.argsort(keys)
    places = np.searchsorted(keys, trees << 32 | np.array(sides), sorter=order)
    children = order[np.minimum(places, len(keys) - 1)]
    roots = np.unique(trees, return_index=True)[1]  # a tree's first node, as in ONNX Runtime
    steps = _path_lengths(*(np.where(is_leaf[x], -1, x) for x in (roots, children)))
    weights = len(roots) * _length(layer, "class_ids", "target_ids") / max(is_leaf.sum(), 1)
    return int(_rows(layer) * (steps + weights))


def _tree_macs(layer: Layer) -> int:
    """Opset 5 lists the leaves apart from the other nodes, with one weight each."""
    lists = _node_lists(layer, "truenodeids", "falsenodeids", "trueleafs", "falseleafs")
    roots = np.array(read.required(layer, "tree_roots"), np.int64)
    steps = _path_lengths(roots, np.where(lists[2:], -1, lists[:2]))
    return int(_rows(layer) * (steps + len(roots)))


def _extracted(layer: Layer) -> list[Shape]:
    return [((layer.input().shape[:-1] or (1,)) + (layer.input(1).elements,))]


def _one_hot(layer: Layer) -> list[Shape]:
    return [(*layer.input().shape, _length(layer, "cats_strings", "cats_int64s"))]


def _vectorised(layer: Layer) -> list[Shape]:
    return [(_rows(layer), sum(read.required(layer, "inputdimensions")))]


def _vocabulary(layer: Layer) -> list[Shape]:
    return [(1, _length(layer, "string_vocabulary", "int64_vocabulary"))]


def _cast_map(layer: Layer) -> list[Shape]:
    is_dense = layer.attrs.get("map_form", "DENSE") == "DENSE"
    return [(1, layer.input().elements if is_dense else layer.attrs.get("max_map", 1))]


def _cast_map_type(layer: Layer) -> str:
    return {"TO_STRING": STRING, "TO_INT64": "int64"}.get(layer.attrs.get("cast_to", ""), "float32")


def _n_gram_macs(layer: Layer) -> int:
    each = layer.attrs.get("max_gram_length", 1) * (layer.attrs.get("max_skip_count", 0) + 1)
    return int(layer.input().elements * each * _LOOKUP_OPERATIONS + layer.output.elements)


_other = partial(Operator, Category.OTHER)
_classifier = partial(_other, dtypes=(_label_type, *_FLOAT))
_looks_up = macs.each_element(_LOOKUP_OPERATIONS)

_ML_ROWS: dict[str, Operator] = {
    "TreeEnsemble": _other(_regressed("n_targets"), _tree_macs, depends_on_data=True),
    "TreeEnsembleClassifier": _classifier(_classified, _numbered_tree_macs, depends_on_data=True),
    "TreeEnsembleRegressor": _other(
        _regressed("n_targets"), _numbered_tree_macs, dtypes=_FLOAT, depends_on_data=True
    ),
    "LinearClassifier": _classifier(_classified, _coefficient_macs),
    "LinearRegressor": _other(_regressed("targets"), _coefficient_macs, dtypes=_FLOAT),
    "SVMClassifier": _classifier(_svm_classified, _coefficient_macs),
    "SVMRegressor": _other(lambda x: [(_rows(x), 1)], _coefficient_macs, dtypes=_FLOAT),
    **dict.fromkeys(("Binarizer", "Imputer"), Operator(Category.ELEMENTWISE, shapes.same)),
    "Scaler": Operator(Category.ELEMENTWISE, shapes.same, dtypes=_FLOAT),
    "Normalizer": Operator(Category.NORMALISATION, shapes.same, dtypes=_FLOAT),
    "ArrayFeatureExtractor": Operator(Category.MOVEMENT, _extracted, macs.per_output),
    "FeatureVectorizer": Operator(Category.MOVEMENT, _vectorised, dtypes=_FLOAT),
    "OneHotEncoder": _other(_one_hot, dtypes=_FLOAT),
    "CategoryMapper": _other(
        shapes.same, _looks_up, dtypes=(lambda x: "int64" if x.input().dtype == STRING else STRING,)
    ),
    "LabelEncoder": inferred(Category.OTHER, _looks_up),
    "DictVectorizer": _other(_vocabulary, _looks_up),
    "CastMap": _other(_cast_map, dtypes=(_cast_map_type,)),
    "ZipMap": inferred(Category.OTHER, _looks_up),
}
ROWS = {f"ai.onnx.ml:{op}": row for op, row in _ML_ROWS.items()} | {
    "StringConcat": _other(shapes.broadcast, _looks_up, depends_on_data=True),
    "RegexFullMatch": _other(shapes.same, _looks_up, dtypes=BOOL, depends_on_data=True),
    **dict.fromkeys(
        ("StringNormalizer", "StringSplit"),
        _other(shapes.declared, _looks_up, depends_on_data=True),
    ),
    "TfIdfVectorizer": inferred(Category.OTHER, _n_gram_macs),
}
