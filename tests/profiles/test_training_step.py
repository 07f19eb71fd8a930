"""Profiling and predicting a training step, with real PyTorch."""

import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from onnx import numpy_helper, save

import latpred
from benchmarks.random_cuts import run_file
from latpred.agent.runtimes.torch.layers import LAYERS
from latpred.agent.runtimes.torch.network import TorchNetwork
from latpred.errors import ModelError, ProfileError, UsageError
from latpred.formats.options import InputOptions
from latpred.formats.torch.program import SETTINGS, torch_program
from latpred.fusion.phases import channels_last
from latpred.graph.learning import memory_of
from latpred.loading.models import load_model
from latpred.profiler.networks.generator import Limits
from latpred.profiler.networks.training import training_network
from latpred.profiles.target import Target
from tests.command import json_from
from tests.command import latpred as command
from tests.conftest import FROZEN
from tests.onnx_models import standalone
from tests.training.networks import labelled

SMALL = (
    *(f"zoo:{x},resolution=32,width=0.25" for x in ("resnet18", "mobilenet_v3", "shufflenet_v2")),
    *(
        "zoo:vit,resolution=32,width=0.2,layers=1",
        "zoo:bert,tokens=8,width=0.1,layers=1",
        "zoo:lenet",
    ),
)


def inputs_of(graph):
    return [torch.ones(x.shape, dtype=getattr(torch, x.dtype)) for x in graph.inputs]


def test_every_operator_that_is_written_can_be_run():
    assert SETTINGS.keys() == LAYERS.keys()


@pytest.mark.parametrize("seed", range(25))
def test_generated_networks_have_pytorchs_shapes(seed):
    graph, found = training_network(seed, Limits(20_000_000, 2_000_000, 20_000_000), seed % 2), []
    TorchNetwork(torch_program(graph)).outputs(inputs_of(graph), found.append)
    assert [x.shape for x in found] == [layer.output.shape for layer in graph.layers]


def test_convolutions_have_their_channels_last_where_pytorchs_do():
    agreements = Counter()
    for seed in range(60):
        graph, found = training_network(seed, Limits(20_000_000, 2_000_000, 20_000_000), False), []
        TorchNetwork(torch_program(graph)).outputs(inputs_of(graph), found.append)
        turned = channels_last(graph)
        for layer, x in zip(graph.layers, found, strict=True):
            if layer.op == "Conv" and x.dim() == 4 and min(x.shape[1:]) > 1:
                agreements[layer.output in turned, x.stride(1) == 1] += 1
    assert agreements[True, True] > 20
    assert agreements[True, False] + agreements[False, True] < 0.03 * agreements.total()


@pytest.mark.parametrize("name", SMALL)
def test_a_zoo_model_in_pytorch_computes_what_onnx_runtime_does(name, tmp_path):
    save(model := standalone(load_model(name).graph, tmp_path), tmp_path / "model.onnx")
    weights = {x.name: torch.tensor(numpy_helper.to_array(x)) for x in model.graph.initializer}
    graph = load_model(name, InputOptions(training_batch=1)).graph
    network = TorchNetwork(program := torch_program(graph))
    for step, module in zip(program["steps"], network.children(), strict=True):
        for operand, slot in zip(step["inputs"], module.slots, strict=True):
            if slot and operand["learns"]:
                getattr(module, slot).data = weights[operand["name"]]
    (x,) = inputs_of(graph)
    (expected,) = run_file(tmp_path / "model.onnx", {"input": x.numpy()}).values()
    found = network(torch.cat([x] * 3)).detach()
    np.testing.assert_allclose(found, expected.repeat(3, 0), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", SMALL)
def test_the_memory_is_what_autograd_keeps(name):
    graph = load_model(name, InputOptions(training_batch=16)).graph
    network, kept = TorchNetwork(torch_program(graph)), {}

    def note(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        scores = network(*inputs_of(graph))
    weights = sum(4 * x.numel() for x in network.parameters())
    for weight in network.parameters():
        kept.pop(weight.untyped_storage().data_ptr(), None)
    memory = memory_of(graph)
    assert (memory.weights, memory.optimiser, len(scores)) == (weights, 2 * weights, 16)
    assert memory.activations == pytest.approx(sum(kept.values()), rel=0.1)


def test_profile_predict_compare_and_train(no_time_for_fitting):
    assert (
        json_from("profile", "--device", "local", "--training", "--budget", "10s")["runtime"]
        == "torch"
    )
    with pytest.raises(ProfileError, match=r"only local \(training"):
        latpred.predict("zoo:lenet", "local")
    step = json_from("predict", "zoo:lenet", "--device", "local", "--training", "--batch", 128)
    phases_ms = [step[f"{phase}_ms"] for phase in ("forward", "backward", "optimiser")]
    assert min(phases_ms) > 0 and sum(phases_ms) == pytest.approx(step["latency_ms"], rel=0.05)
    assert [x["name"] for x in step["layers"] if x["optimiser_ms"]] == [
        "conv1",
        "conv2",
        "gemm1",
        "gemm2",
        "gemm3",
    ]
    assert latpred.measure("zoo:lenet", "local", training=True, duration=0.1).latency_ms > 0
    options = {"batch": 8, "epochs": 1}
    assert (
        latpred.train(
            "zoo:resnet18,resolution=8,width=0.1,classes=3", "split", colour(), **options
        ).predicted_seconds
        > 0
    )


def colour():
    x, labels = labelled(16).tensors
    return torch.utils.data.TensorDataset(x.expand(-1, 3, -1, -1), labels)


def test_a_training_profile_of_format_1_predicts_and_compares():
    shutil.copytree(FROZEN / "training-profile-1", Target("local", "torch").folder)
    assert latpred.predict("zoo:lenet", "local", training=True).latency_ms == pytest.approx(
        8.96827, rel=1e-5
    )
    narrow = command(
        "predict", "zoo:lenet", "zoo:lenet,width=0.5", "--device", "local", "--training"
    )
    assert "Relative to the first" in narrow.stdout and "100%" in narrow.stdout
    name, shapes = "tests.training.networks:Residual", {"x": (1, 1, 8, 8)}
    step = latpred.predict(name, "local", training=True, batch=10, shapes=shapes)
    assert [layer.type for layer in step.layers].count("BatchNormalization") == 2
    assert step.memory_bytes["gradients"] == 4 * (40 + 2 * (288 + 8) + 4 + 435)
    with pytest.raises(ModelError, match="quantised"):
        latpred.predict("zoo:lenet,precision=int8", "local", training=True)
    with pytest.raises(UsageError, match="--batch is for --training"):
        latpred.predict("zoo:lenet", "pi4", batch=4)
