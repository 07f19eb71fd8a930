"""Training through the real processes."""

import gc
import json
import os
import shutil
import signal
import subprocess
import sys
from copy import deepcopy

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import latpred
from benchmarks.faults import children_of
from benchmarks.loopback_ssh import free_port
from benchmarks.random_cuts import run_file
from latpred.errors import ModelError, TrainingError, UsageError
from latpred.training.running.cutting import TorchTensorSpec, Traced
from latpred.training.schemes import SCHEMES
from tests.command import command_line, processes_naming, wait_until
from tests.conftest import FROZEN
from tests.training.networks import Residual, Untraceable, labelled, perceptron

SGD = {"optimiser": "sgd", "learning_rate": 0.05, "batch": 8, "epochs": 2}


@pytest.fixture
def residual():
    torch.manual_seed(0)
    return Residual()


@pytest.fixture
def data_file(tmp_path):
    arrays = {
        f"{letter}_{purpose}": tensor.numpy()
        for seed, purpose in enumerate(("train", "test"))
        for letter, tensor in zip("xy", labelled(90, seed).tensors, strict=True)
    }
    np.savez(path := tmp_path / "my data.npz", **arrays)
    return path


def assert_same(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("scheme", "cut"), [("split", "blocks.0.norm"), ("u-shaped", "STEM")])
def test_split_learning_with_one_client_is_unsplit_training(residual, scheme, cut):
    central = latpred.train(residual, "central", labelled(33), **SGD)
    split = latpred.train(residual, scheme, labelled(33), clients=1, cut=cut, **SGD)
    assert_same(split.module, central.module)
    assert not torch.equal(split.module.stem.weight, residual.stem.weight)


def test_splitfed_v1_is_fedavg(residual):
    data = [labelled(count, count) for count in (10, 25, 17)]
    whole = latpred.train(residual, "fedavg", data, **SGD)
    assert_same(
        latpred.train(residual, "splitfed-v1", data, cut="blocks.0", **SGD).module, whole.module
    )
    assert whole.samples == (10, 25, 17)


def test_fedavg_with_one_full_batch_is_a_step_on_the_pooled_data():
    model, data = perceptron(), [labelled(7, 1), labelled(20, 2)]
    result = latpred.train(model, "fedavg", data, **SGD | {"batch": 100, "epochs": 1})
    x, labels = (torch.cat(parts) for parts in zip(*(own.tensors for own in data), strict=True))
    torch.nn.functional.cross_entropy(model(x), labels).backward()
    torch.optim.SGD(model.parameters(), 0.05).step()
    assert_same(result.module, model)


def test_under_local_loss_no_gradient_goes_down():
    """The clients' part comes out the same whatever the server's is, and only weights go down."""
    first = perceptron()
    second = deepcopy(first)
    torch.nn.init.ones_(second[5].weight)
    results = [
        latpred.train(x, "local-loss", labelled(64), cut="2", **SGD) for x in (first, second)
    ]
    assert torch.equal(*(result.module[1].weight for result in results))
    assert not torch.equal(results[0].module[1].weight, first[1].weight)
    assert not torch.equal(*(result.module[3].weight for result in results))
    weights, round_number = 4 * (64 * 16 + 16 + 16 * 3 + 3), 8
    assert results[0].rounds[0].bytes_down == 2 * (weights + round_number)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_each_scheme_learns_and_sends_the_predicted_bytes(residual, scheme, data_file):
    result = latpred.train(residual, scheme, data_file, epochs=3, batch=8, learning_rate=0.01)
    assert result.accuracy > 0.9
    assert result.predicted_seconds is None
    assert result.predicted_bytes_up == pytest.approx(result.bytes_up, rel=0.02)
    assert result.predicted_bytes_down == pytest.approx(result.bytes_down, rel=0.02)


def test_the_parts_at_every_cut_give_the_whole(residual):
    traced, x = (
        Traced(residual, TorchTensorSpec.of_sample([1, 8, 8], "float32")),
        labelled(5).tensors[0],
    )
    assert {"stem", "blocks.0.conv1", "blocks.0", "blocks"} <= set(traced.cuts.values())
    for position in traced.cuts:
        torch.testing.assert_close(
            traced.part(position)(*traced.part(0, position)(x))[0], residual(x)
        )


def test_a_client_that_dies_is_named_and_the_run_resumes_exactly(residual, tmp_path):
    before, options = children_of(os.getpid()), SGD | {"epochs": 3, "cut": "stem"}

    def hit(number):
        return lambda done: os.kill(max(set(children_of(os.getpid())) - set(before)), number)

    arguments = residual, "local-loss", labelled(40)
    with pytest.raises(TrainingError, match=r"Client \d is gone.*Round 1 is saved"):
        latpred.train(*arguments, out=tmp_path, on_round=hit(signal.SIGKILL), **options)
    options |= {"out": tmp_path, "resume": True}
    with pytest.raises(TrainingError, match=r"Client \d gave no sign of life for 2 s. Round 2 is"):
        latpred.train(*arguments, timeout=2, on_round=hit(signal.SIGSTOP), **options)
    assert children_of(os.getpid()) == before
    with pytest.raises(UsageError, match="batch 8, not 9"):
        latpred.train(*arguments, **options | {"batch": 9})
    with pytest.raises(UsageError, match="--resume"):
        latpred.train(*arguments, **options | {"resume": False})
    resumed = latpred.train(*arguments, **options)
    assert [done.number for done in resumed.rounds] == [1, 2, 3]
    assert_same(
        resumed.module, latpred.train(*arguments, **options | {"out": tmp_path / "new"}).module
    )


def test_a_client_leaves_its_parents_garbage_alone(tmp_path):
    class Garbage:
        def __del__(self):
            (tmp_path / str(os.getpid())).touch()

    def source():
        gc.collect()
        return labelled(9)

    gc.disable()
    try:
        garbage = Garbage()
        garbage.cycle = garbage
        del garbage
        latpred.train(perceptron(), "split", [source], epochs=1)
    finally:
        gc.enable()
    gc.collect()
    assert [path.name for path in tmp_path.glob("[0-9]*")] == [str(os.getpid())]


def test_a_checkpoint_of_format_1_resumes(tmp_path):
    shutil.copy(FROZEN / "checkpoint-1.safetensors", tmp_path / "checkpoint.safetensors")
    stored = load_file(FROZEN / "checkpoint-1.safetensors")
    options = SGD | {"out": tmp_path, "resume": True}
    result = latpred.train(perceptron(), "local-loss", labelled(20), **options | {"epochs": 1})
    assert (result.cut, result.epochs) == ("2", 1)
    assert torch.equal(result.module[1].weight, stored["model.1.weight"])
    assert latpred.train(perceptron(), "local-loss", labelled(20), **options).epochs == 2


def test_each_client_opens_only_its_own_data(tmp_path):
    def source(name):
        return lambda: (tmp_path / f"{name}-{os.getpid()}").touch() or labelled(9)

    latpred.train(perceptron(), "split", [source("a"), source("b")], epochs=1)
    processes = [int(path.name[2:]) for path in tmp_path.glob("[ab]-*")]
    assert len({*processes, os.getpid()}) == len(processes) + 1 == 3


def test_bad_models_cuts_and_data(residual):
    x, labels = labelled(12).tensors
    dataset = torch.utils.data.TensorDataset
    for error, cause, model, data, options in (
        (ModelError, "cannot trace.*fedavg", Untraceable(), labelled(9), {}),
        (UsageError, "no layer 'stme'.*'stem'", residual, labelled(9), {"cut": "stme"}),
        (UsageError, "no weights are after", residual, labelled(9), {"cut": "scores"}),
        (ModelError, r"shape \[1, 8, 8\]", "zoo:lenet", labelled(9), {}),
        (ModelError, "cannot be trained", "model.onnx", labelled(9), {}),
        (TrainingError, "Client 2 failed.*empty", residual, [labelled(9), labelled(0)], {}),
        (
            UsageError,
            "Client 2 has samples of",
            residual,
            [labelled(9), dataset(x[:, :, :4], labels)],
            {},
        ),
        (TrainingError, "has 3 classes", residual, dataset(x, labels + 5), {}),
        (TrainingError, "loss became nan.*No round", residual, dataset(x * torch.nan, labels), {}),
        (UsageError, "ambiguous", residual, [labelled(9)] * 2, {"clients": 3}),
    ):
        with pytest.raises(error, match=cause):
            latpred.train(model, "splitfed-v2", data, **{"cut": "stem"} | options)
    assert latpred.train(Untraceable(), "fedavg", labelled(9), epochs=1).epochs == 1


def test_torchrun_starts_the_command_and_it_ends_with_an_ordinary_model(data_file, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=3"]
    torchrun += [
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
        "-m",
        "latpred",
        "train",
    ]
    flags = [
        "--scheme",
        "splitfed-v1",
        "--data",
        data_file,
        "--out",
        tmp_path,
        "--epochs",
        "2",
        "--json",
    ]
    done = subprocess.run(
        [*torchrun, "tests.training.networks:Residual", *flags],
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["samples"] == [45, 45]
    module, x = Residual().eval(), labelled(5).tensors[0]
    module.load_state_dict(load_file(tmp_path / "model.safetensors"))
    scores = run_file(tmp_path / "model.onnx", {"input": x.numpy()})["scores"]
    np.testing.assert_allclose(scores, module(x).detach(), atol=1e-4)
    plan = latpred.partition(tmp_path / "model.onnx", device="pi4", server="9gflops", link="wifi")
    assert plan.latency_ms > 0


def test_other_machines_need_the_users_word(monkeypatch):
    given = {"RANK": "1", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "1", "MASTER_ADDR": "192.0.2.1"}
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(
        torch.distributed, "rendezvous", lambda *_, **__: pytest.fail("it connected")
    )
    with pytest.raises(UsageError, match="--trusted-network"):
        latpred.train(perceptron(), "fedavg", labelled(9))


def test_no_client_outlives_a_killed_command(data_file, tmp_path):
    flags = "--scheme", "fedavg", "--data", data_file, "--out", tmp_path, "--epochs", 99_999
    with subprocess.Popen(
        command_line("train", "tests.training.networks:perceptron", *flags)
    ) as run:
        wait_until((tmp_path / "checkpoint.safetensors").exists)
        assert len(processes_naming(data_file)) == 3
        run.kill()
    wait_until(lambda: not processes_naming(data_file))


def test_without_pytorch_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(UsageError, match=r"latpred\[train\]"):
        latpred.train("zoo:lenet", "central", "anywhere")
