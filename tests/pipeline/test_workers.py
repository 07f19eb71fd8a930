"""Workers that are started by hand: their keys, their links, and bad messages."""

import json
import os
import shutil
import sys

import numpy as np
import pytest
import zmq

import latpred
from benchmarks.faults import numbered
from latpred.agent.protocol.pipeline import PROTOCOL, RefusalError
from latpred.agent.worker.keys import create_key, key_pair, new_key, read_key
from latpred.agent.worker.sockets import MOST_MESSAGE_BYTES
from latpred.agent.worker.tensors import check_tensor
from latpred.agent.worker.transfer import Inbox, Outbox
from latpred.errors import ClusterError, DeviceError
from latpred.pipeline.workers.link_measuring import SIZES_BYTES, fitted_link
from latpred.placement.io.cluster_file import read_cluster
from tests.command import error_from, json_from, latpred_process
from tests.conftest import FROZEN


def cluster_of(path, address, key="lab.key"):
    hosts = f'[hosts.a]\ndevice = "local"\n[hosts.b]\ndevice = "local"\nworker = "{address}"\n'
    link = '[[links]]\nbetween = ["a", "b"]\nmeasured = "links.json"'
    path.write_text(f'source = "a"\nkey_file = "{key}"\n{hosts}pin = ["y"]\n{link}')
    return path


def client(context, address, server_key, own_key):
    socket = context.socket(zmq.DEALER)
    socket.linger = 0
    if own_key:
        socket.curve_serverkey = key_pair(server_key)[0]
        socket.curve_publickey, socket.curve_secretkey = key_pair(own_key)
    socket.connect(f"tcp://{address}")
    return socket


def bundle(listed, buffers):
    text = json.dumps(listed).encode()
    return len(text).to_bytes(4, "little") + text + buffers


def answer(socket, *frames, wait_ms=10_000):
    socket.send_multipart([json.dumps(x).encode() if isinstance(x, dict) else x for x in frames])
    while socket.poll(wait_ms):
        if (header := json.loads(socket.recv_multipart()[0]))["kind"] != "ack":
            return header
    return None


def test_the_worker_file_serves_links_and_runs_and_outlasts_bad_messages(
    model, tmp_path, start_worker
):
    process, address = start_worker([sys.executable, latpred.save_worker(tmp_path / "w.pyz")])
    key, cluster = read_key(tmp_path / "lab.key"), cluster_of(tmp_path / "lab.toml", address)
    assert (tmp_path / "lab.key").stat().st_mode & 0o077 == 0
    with pytest.raises(ClusterError, match="latpred links"):
        latpred.partition(model, cluster)
    links = json_from("links", "--cluster", cluster)["links"]
    assert [(x["from"], x["to"]) for x in links] == [("a", "b"), ("b", "a")]
    assert read_cluster(cluster).links["b", "a"].mbps == links[1]["mbps"]

    hello = {"kind": "hello", "protocol": PROTOCOL, "name": "test"}
    with zmq.Context() as context:
        for own_key in (None, new_key()):  # knowing the worker's public key is not enough
            with client(context, address, key, own_key) as outsider:
                assert answer(outsider, hello, b"", wait_ms=300) is None
        with client(context, address, key, key) as member:
            assert answer(member, hello, b"")["kind"] == "welcome"
            chunk = {"kind": "chunk", "number": 1, "offset": 0, "label": {"what": "piece"}}
            for frames in (
                (b"\xff",),
                (b"[" * 50_000, b""),
                (bundle([[{"kind": "spin"}, 5]], b"four"),),
                (bundle([[{"kind": "spin"}, -1], [{"kind": "spin"}, 1]], b""),),
                (bundle({"kind": "spin"}, b""),),
                ({"kind": "close"}, b""),
                ({"kind": "ping"}, b""),
                (chunk | {"total": 2**50}, b""),
                (chunk | {"total": 1}, b"too long"),
                (chunk | {"total": 2, "label": {"what": "order"}}, b"{}"),
            ):
                assert answer(member, *frames)["kind"] == "refused"
            assert answer(member, hello, bytes(MOST_MESSAGE_BYTES + 1), wait_ms=300) is None
        with client(context, address, key, key) as member:
            assert answer(member, hello, b"")["kind"] == "welcome"
            assert answer(member, {"kind": "bye"}, b"", wait_ms=100) is None

    with latpred.Pipeline(model, cluster) as pipeline:
        assert [x["y"].max() for x in pipeline(numbered(3))] == [0, 4, 8]
        with pytest.raises(DeviceError, match="busy with another run"):
            latpred.Pipeline(model, cluster)
    create_key(tmp_path / "other.key")
    assert "refused the key" in error_from(
        "run", model, "--cluster", cluster_of(cluster, address, "other.key")
    )
    assert "another port" in error_from(
        "worker", "--key-file", tmp_path / "lab.key", "--listen", address, run=latpred_process
    )
    process.terminate()
    assert process.wait(20) == 0


@pytest.mark.parametrize("seed", range(5))
def test_transfers_of_any_size_arrive_whole_and_in_order(seed):
    random, channel, arrived = np.random.default_rng(seed), [], []
    outbox, inbox = Outbox(lambda *message: channel.append(message)), Inbox(lambda *_: True)
    sent = [random.bytes(int(size)) for size in (0, *10 ** random.uniform(0, 6.5, 20))]
    for index, data in enumerate(sent):
        outbox.put({"what": "start", "epoch": 1, "frame": index, "seed": None}, data)
    while channel:
        header, payload = channel.pop(0)
        if transfer := inbox.take("sender", header, payload):
            arrived.append(transfer[1].tobytes())
        outbox.acknowledge(header["number"])
    assert arrived == sent


@pytest.mark.parametrize(
    ("name", "shape", "size"),
    [("y", [2], 8), ("x", [3], 12), ("x", [2], 9), ("x", [-2], 8), ("x", 2, 8)],
)
def test_a_tensor_is_checked_before_memory_is_taken(name, shape, size):
    specs = {"x": {"shape": [2], "dtype": "float32", "is_exact": True}}
    check_tensor(specs, {"name": "x", "shape": [2]}, 8)
    with pytest.raises(RefusalError):
        check_tensor(specs, {"name": name, "shape": shape}, size)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="It needs Linux.")
def test_hosts_without_a_spare_core_pay_for_each_tensor(model, tmp_path):
    cluster, cores = tmp_path / "lab.toml", os.sched_getaffinity(0)
    hosts = '[hosts.a]\ndevice = "local"\n[hosts.b]\ndevice = "local"\n'
    link = '[[links]]\nfrom = "a"\nto = "b"\nmeasured = "links.json"'
    cluster.write_text(f'source = "a"\n{hosts}{link}')
    os.sched_setaffinity(0, {min(cores)})
    try:
        (measured,) = latpred.measure_links(cluster)
    finally:
        os.sched_setaffinity(0, cores)
    assert min(measured.send_ms_per_mb, measured.receive_ms_per_mb) > 0
    expected = measured.send_ms + measured.send_ms_per_mb
    assert read_cluster(cluster).links["a", "b"].handling_ms(10**6)[0] == pytest.approx(expected)


def test_a_links_delay_and_bandwidth_are_recovered():
    link = fitted_link("a", "b", [(size, 3 + size * 8 / 20_000) for size in SIZES_BYTES])
    assert (link.mbps, link.latency_ms, link.r_squared) == pytest.approx((20, 3, 1))


def test_the_links_key_and_cluster_of_format_1_open(tmp_path):
    for name in ("cluster-1-running.toml", "links-1.json", "key-1.json"):
        shutil.copy(FROZEN / name, tmp_path)
    cluster = read_cluster(tmp_path / "cluster-1-running.toml")
    assert read_key(cluster.key_file) == "00" * 31 + "01"
    camera, server = cluster.hosts.values()
    assert (camera.worker, server.address, server.port) == (("127.0.0.1", 7421), "localhost", 7422)
    assert [(x.mbps, x.latency_ms) for x in cluster.links.values()] == [(20, 3), (50, 2)]
