"""One regression for each type of layer, as in Neurosurgeon (Kang et al., 2017).

It knows nothing of fusion. All types are fitted together, so that the layers of each measured
kernel add up to its time.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from math import log1p
from typing import NamedTuple

import numpy as np

from latpred.fusion.kernel_type import label_of
from latpred.graph.operators import macs_of
from latpred.graph.precision import precision_of
from latpred.graph.structure import Array, Layer
from latpred.predictors.linear import fit_non_negative


class _LayerTerms(NamedTuple):
    """Stored models depend on their order."""

    constant: float
    macs: float
    input_elements: float
    output_elements: float
    log_input_elements: float


LAYER_TERMS = len(_LayerTerms._fields)


def _type_of(layer: Layer) -> str:
    is_grouped = layer.op == "Conv" and layer.attrs.get("group", 1) > 1
    return label_of("Conv.grouped" if is_grouped else layer.op, precision_of(layer))


def _terms(layer: Layer) -> _LayerTerms:
    """A convolution's MACs are the product of the paper's two variables and the input's area."""
    inputs = sum(tensor.elements for tensor in layer.activations)
    return _LayerTerms(1, macs_of(layer), inputs, layer.output.elements, log1p(inputs))


@dataclass(frozen=True)
class LayerModel:
    types: tuple[str, ...]
    coefficients: Array  # a row for each type, then one for all others

    def predict(self, layers: Sequence[Layer]) -> tuple[Array, Array]:
        """Each layer's milliseconds, and whether that is a mere estimate."""
        index = {name: row for row, name in enumerate(self.types)}
        rows = np.array([index.get(_type_of(layer), len(index)) for layer in layers], dtype=int)
        terms = np.fromiter(chain.from_iterable(map(_terms, layers)), float).reshape(
            -1, LAYER_TERMS
        )
        return (terms * self.coefficients[rows]).sum(axis=1), rows == len(index)


def fit_layer_model(groups: Sequence[Sequence[Layer]], times_ms: Array) -> LayerModel:
    """Fit all types of layer together."""
    types = sorted({_type_of(layer) for group in groups for layer in group})
    index = {name: row for row, name in enumerate(types)}
    terms = np.zeros((len(groups), len(types), LAYER_TERMS))
    for sample, group in enumerate(groups):
        for layer in group:
            terms[sample, index[_type_of(layer)]] += _terms(layer)
    own = fit_non_negative(terms.reshape(len(groups), -1), times_ms, times_ms)
    others = fit_non_negative(terms.sum(axis=1), times_ms)
    return LayerModel(tuple(types), np.vstack([own.reshape(-1, LAYER_TERMS), others]))
