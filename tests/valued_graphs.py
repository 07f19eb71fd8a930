"""Graphs whose weights and inputs have values, so that runtimes can be compared."""

from dataclasses import replace

import numpy as np

from latpred.formats.written import noise_for
from latpred.loading.models import Model


def with_values(graph):
    random = np.random.default_rng(0)
    new = {t: replace(t, value=random.uniform(-1, 1, t.shape).astype("f4")) for t in graph.inputs}
    for layer in graph.layers:
        for weight in (tensor for tensor in layer.weights if tensor.value is None):
            noise = noise_for(weight, layer)
            values = random.normal(noise["mean"], noise["deviation"], weight.shape)
            new[weight] = replace(weight, value=values.astype("f4"))
    layers = [replace(x, inputs=tuple(new.get(t, t) for t in x.inputs)) for x in graph.layers]
    return replace(graph, inputs=tuple(map(new.get, graph.inputs)), layers=tuple(layers))


def output_of(runner, graph):
    return runner.compute(Model("valued", graph), 120)[0]


def assert_same(result, expected):
    """A converter may leave an image in either layout."""
    if result.shape != expected.shape and result.ndim == 4:
        result = result.transpose(0, 3, 1, 2)
    np.testing.assert_allclose(result, expected, atol=2e-4 * abs(expected).max())
