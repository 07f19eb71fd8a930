import pytest
from torch import nn

import latpred
from latpred.formats.options import InputOptions
from latpred.loading.models import load_model

SHAPES = {"image": (1, 3, 16, 16)}


def small_cnn():
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout())


def test_a_module_is_predicted_like_the_same_built_graph_and_left_as_it_was(frozen_profile):
    module, b = small_cnn(), latpred.GraphBuilder()
    module[3].eval()
    built = b.build(b.conv(b.input(SHAPES["image"]), 8, 3, padding=0, activation="relu"))
    assert float(latpred.predict(module, "local", shapes=SHAPES)) == float(
        latpred.predict(built, "local")
    )
    assert [part.training for part in module] == [True, True, True, False]
    assert module[1].num_batches_tracked == 0
    assert latpred.measure(module, "local", shapes=SHAPES, duration=0.1).latency_ms > 0


def test_a_module_that_takes_indices_gets_them():
    module = nn.Sequential(nn.Embedding(50, 8), nn.Linear(8, 2))
    graph = load_model(module, InputOptions({"ids": (1, 5)})).graph
    assert (graph.inputs[0].dtype, graph.outputs[0].shape) == ("int64", (1, 5, 2))


def test_a_missing_or_wrong_shape_says_what_to_do(frozen_profile):
    with pytest.raises(latpred.ModelError, match="shapes="):
        latpred.predict(small_cnn(), "local")
    with pytest.raises(latpred.ModelError, match=r"3 channels.*Check the shapes"):
        latpred.predict(small_cnn(), "local", shapes={"image": (1, 5, 16, 16)})
    with pytest.raises(latpred.UsageError, match="in a list"):
        latpred.predict_many(small_cnn(), "local", shapes=SHAPES)
