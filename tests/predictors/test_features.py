import pytest

from latpred.fusion.search import find_kernels
from latpred.loading.models import load_model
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
    monkeypatch.setattr(features, "_likeness", id)
    separate = features.describe_kernels(grouping)
    assert len(set(map(id, shared))) < len(set(map(id, separate)))
    assert shared == separate
    assert {len(kernel.terms) for kernel in shared} == {features.TERMS}
    model = profile.kernel_model
    assert model.predict(shared)[0].tolist() == model.predict(separate)[0].tolist()
    assert model.excess(shared).tolist() == model.excess(separate).tolist()
