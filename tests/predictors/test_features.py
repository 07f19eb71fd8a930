from dataclasses import astuple

import pytest

from latpred.fusion.rules import Rules
from latpred.fusion.search import find_kernels
from latpred.graph.builder import GraphBuilder
from latpred.graph.structure import Dialect
from latpred.loading.models import load_model
from latpred.lowering.conversion import lower
from latpred.predictors import features
from latpred.profiles.library import choose_profile
from latpred.profiles.target import TargetQuery


@pytest.mark.parametrize("runtime", ["onnxruntime", "litert"])
@pytest.mark.parametrize("name", ["mobilenet_v3_small", "shufflenet_v2", "resnet50"])
def test_sharing_descriptions_changes_nothing(name, runtime, monkeypatch):
    profile = choose_profile(TargetQuery("amd-epyc", runtime))
    graph = load_model(f"zoo:{name}").in_format(profile.record.target.format).graph
    grouping = find_kernels(graph, profile.record.rules)
    shared = features.describe_kernels(grouping)
    monkeypatch.setattr(features, "_likeness", lambda kernel, neighbours: ("", object()))
    separate = features.describe_kernels(grouping)
    assert len(set(map(id, shared))) < len(set(map(id, separate)))
    assert list(map(astuple, shared)) == list(map(astuple, separate))
    model = profile.kernel_model
    assert model.predict(shared)[0].tolist() == model.predict(separate)[0].tolist()
    assert list(map(model.standing, shared)) == list(map(model.standing, separate))


def test_each_column_holds_what_its_name_says():
    b = GraphBuilder()
    graph = b.build(b.conv(b.input((1, 6, 20, 28)), 10, (3, 5), 2, groups=2, activation="relu6"))
    kernel = features.describe_kernels(find_kernels(lower(graph, Dialect.LITERT), Rules()))[-1]
    terms, named = kernel.terms, kernel.features
    assert terms.macs == named.macs == 10 * 14 * 10 * 3 * 15
    assert terms.output_bytes == named.output_bytes == terms.clip_bytes == 4 * 10 * 10 * 14
    assert terms.activation_bytes == named.input_bytes + named.output_bytes
    assert terms.weight_bytes == named.weight_bytes == 4 * (10 * 3 * 15 + 10)
    assert (terms.groups, terms.relu_bytes, terms.recurrent_steps) == (2, 0, 0)
    assert (named.channels, named.channels_per_group, named.out_channels_per_group) == (6, 3, 5)
    assert (named.rows, named.columns, named.stride, named.dilation) == (10, 14, 2, 1)
    assert (named.kernel_height, named.kernel_width) == (3, 5)


def test_a_description_keeps_no_long_attribute_alive():
    b = GraphBuilder()
    graph = b.build(b.layer("Relu", b.input((1, 8)), table="x" * 10_000))
    (kernel,), _ = features.describe_alone(find_kernels(graph, Rules()), True)
    assert "xxx" not in repr(kernel) + repr(list(features._ALONE))
