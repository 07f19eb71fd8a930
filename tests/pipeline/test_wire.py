"""What crosses between workers: bundles, encodings, emulated links, and the bounds on queues."""

import queue
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

import latpred
from benchmarks.against_release import unpack_release
from benchmarks.faults import SHAPE, numbered
from latpred.agent.protocol.pipeline import RefusalError
from latpred.agent.worker.channel import MessageChannel, opened
from latpred.agent.worker.keys import new_key
from latpred.agent.worker.loading import PieceStore
from latpred.agent.worker.peer import EmulatedPeer, Peer
from latpred.agent.worker.sockets import Sockets
from latpred.agent.worker.stages import Activity, Lane
from latpred.agent.worker.tensors import check_tensor, random_inputs
from latpred.errors import DeviceError
from latpred.graph.structure import Tensor
from latpred.pipeline.deployment import window_of
from latpred.pipeline.flow import Flow
from latpred.pipeline.workers.speed_probe import ProbeModel, time_models

INT8 = {"shape": [8, 8], "dtype": "float32", "is_exact": False, "encoding": {"name": "int8"}}


def carried(sizes, make_peer, bundles):
    """Each ZeroMQ message's arrival in seconds and its buffers, and the sender's totals."""
    sockets, arrivals, channels = Sockets(new_key()), [], {}

    def receive(frames):
        route, messages = frames[0].bytes, opened(frames[1:])
        channels.setdefault(route, MessageChannel(sockets, router, route)).acknowledge(messages)
        arrivals.append((time.monotonic() - began, [bytes(buffer) for _, buffer in messages]))

    router, port = sockets.listen("127.0.0.1", 0, receive)
    dealer = sockets.dealer("", lambda frames: [peer.acknowledge(x) for x, _ in opened(frames)])
    dealer.connect(sockets.endpoint("127.0.0.1", port))
    peer, began = make_peer(sockets, dealer), time.monotonic()
    peer.channel.bundles = bundles
    for frame, size in enumerate(sizes):
        label = {"what": "start", "epoch": 1, "frame": frame, "seed": None}
        when_sent = sockets.stop if frame == len(sizes) - 1 else None
        peer.outbox.put(label, bytes([frame]) * size, when_sent)
    sockets.serve(lambda: None)
    return arrivals, peer.outbox.stats()


@pytest.mark.parametrize(("bundles", "messages"), [(True, 1), (False, 20)])
def test_small_transfers_share_a_message_if_the_receiver_reads_bundles(bundles, messages):
    arrivals, totals = carried(range(20), Peer, bundles)
    assert [x for _, buffers in arrivals for x in buffers] == [bytes([x]) * x for x in range(20)]
    assert (len(arrivals), totals["bytes"]) == (messages, sum(range(20)))


@pytest.mark.parametrize(("size", "mbps"), [(100, 0.2), (100_000, 100)])
def test_nothing_crosses_an_emulated_link_sooner_than_it_could(size, mbps):
    link = {"mbps": mbps, "delay_ms": 30, "return_delay_ms": 10}
    arrivals, totals = carried([size] * 20, lambda *ends: EmulatedPeer(*ends, link), True)
    so_far = 0
    for seconds, buffers in arrivals:
        so_far += sum(map(len, buffers))
        assert seconds >= 0.03 + so_far * 8 / mbps / 1e6
    assert so_far == 20 * size
    assert totals["busy_s"] >= 0.99 * so_far * 8 / mbps / 1e6


@pytest.mark.parametrize(
    ("what", "shape", "size", "cause"),
    [
        ("tensor", [2**20, 2**20], 50, "unpack past"),
        ("tensor", [8, 8], 257, "when it is encoded"),
        ("input", [8, 8], 50, "50 bytes of float32"),
    ],
)
def test_an_encoded_tensor_is_checked_before_memory_is_taken(what, shape, size, cause):
    check_tensor({"x": INT8}, {"what": "tensor", "name": "x", "shape": [8, 8]}, 50)
    with pytest.raises(RefusalError, match=cause):
        check_tensor({"x": INT8}, {"what": what, "name": "x", "shape": shape}, size)


def test_a_missing_library_is_found_on_loading_by_the_hosts_that_need_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "zstandard", None)
    order = {"specs": {"x": INT8}, "stages": [], "routes": {}, "inputs": [], "outputs": []}
    assert PieceStore(tmp_path).load(order) == []
    for role in ({"inputs": ["x"], "routes": {"x": ["other"]}}, {"outputs": ["x"]}):
        with pytest.raises(RefusalError, match="pip install zstandard"):
            PieceStore(tmp_path).load(order | role)


@pytest.mark.parametrize(
    ("values", "period_ms", "window"), [(10, 0.1, 64), (10, 50, 5), (25_000_000, 0.1, 2)]
)
def test_the_window_is_wide_for_small_frames_and_bounded_in_bytes(values, period_ms, window):
    tensors = {name: Tensor(name, (values,), "float32") for name in "xy"}
    file = SimpleNamespace(tensors=tensors)
    splitter = SimpleNamespace(file=file, inputs=[tensors["x"]], outputs=["y"])
    cost = SimpleNamespace(period_ms=period_ms, latency_ms=2 * period_ms, link_ms={})
    assert window_of(splitter, [], cost) == window


def test_a_lane_keeps_only_the_latest_window_of_frames():
    began, free, jobs, done = threading.Event(), threading.Event(), queue.Queue(), []

    def work(given):
        began.set()
        free.wait()

    lane = Lane(work, lambda frame, _: done.append(frame), Activity(), 2, jobs.put)
    for frame in range(10):
        lane.put(frame, None)
        began.wait()
    free.set()
    while 9 not in done:
        jobs.get(timeout=60)()
    lane.stop()
    assert done == [0, 8, 9]


def test_after_a_switch_to_a_narrower_window_the_replayed_frames_take_turns():
    flow, sent = Flow(["y"]), queue.Queue()
    specs = {"y": {"shape": [0], "dtype": "uint8", "is_exact": True}}
    source = SimpleNamespace(put=sent.put, withdraw=lambda _: None)
    flow.soon = lambda job: job()
    flow.switch(1, specs, source, 5)
    taken = threading.Thread(target=list, args=[flow.stream(iter(range(5)))], daemon=True)
    taken.start()
    assert sorted(sent.get(timeout=60)["frame"] for _ in range(5)) == [0, 1, 2, 3, 4]
    flow.switch(2, specs, source, 2)
    for frame in range(5):
        assert sent.get(timeout=60)["frame"] == frame
        assert sent.qsize() <= 1
        label = {"what": "output", "epoch": 2, "frame": frame, "name": "y", "shape": [0], "ms": 1}
        flow.receive("host", label, np.zeros(0, np.uint8))
    taken.join()


def test_a_large_random_frame_is_the_one_that_a_saved_worker_makes():
    spec = {"shape": [3, 500_000], "dtype": "float32", "is_exact": True}
    expected = np.random.RandomState(3).random_sample(spec["shape"]).astype("f")
    assert np.array_equal(random_inputs({"x": spec}, 3)["x"], expected)


def cluster_of(path, middle=""):
    hosts = '[hosts.a]\ndevice = "local"\npin = ["a"]\n[hosts.b]\ndevice = "local"\npin = ["y"]\n'
    link = '[[links]]\nbetween = ["a", "b"]\nmbps = 8\nlatency_ms = 20'
    key = 'key_file = "lab.key"\n' if middle else ""
    path.write_text(f'source = "a"\n{key}{hosts}{middle}\n{link}')
    return path


def timed_hosts(pipeline, model):
    spec = {"name": "x", "shape": SHAPE, "dtype": "float32", "value": None}
    good, bad = (ProbeModel(data, ".onnx", [spec]) for data in (model.read_bytes(), b"damaged"))
    models = {host: {"good": good, "bad": bad} for host in "ab"}
    found = time_models(pipeline.coordinator.pool, pipeline.config.targets, models, 0.02)
    assert all(list(ms) == ["good"] and ms["good"] > 0 for ms in found.values())
    return sorted(found)


def test_encoded_tensors_cross_emulated_links(model, tmp_path):
    frames = np.random.default_rng(0).random((5, *SHAPE), np.float32)
    cluster = cluster_of(tmp_path / "lab.toml")
    with latpred.Pipeline(model, cluster, encoding="int8", emulate_links=True) as pipeline:
        errors = [
            abs(x["y"] - 4 * frame).max() for x, frame in zip(pipeline(frames), frames, strict=True)
        ]
        assert all(0 < error < 0.05 for error in errors)
        assert all(x.latency_ms > 40 for x in pipeline.coordinator.flow.stream(iter([0]), 1))
        assert timed_hosts(pipeline, model) == ["a", "b"]


def test_a_worker_file_of_the_release_serves_raw_plans_and_names_what_it_lacks(
    model, tmp_path, start_worker
):
    try:
        release = unpack_release(tmp_path / "release")
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("it needs the repository's history")
    save = "import latpred, sys; latpred.save_worker(sys.argv[1])"
    subprocess.run([sys.executable, "-c", save, tmp_path / "w.pyz"], cwd=release, check=True)
    _, address = start_worker([sys.executable, tmp_path / "w.pyz"])
    cluster = cluster_of(tmp_path / "lab.toml", f'worker = "{address}"')
    with latpred.Pipeline(model, cluster) as pipeline:
        assert [x["y"].max() / 4 for x in pipeline(numbered(100))] == list(range(100))
        assert timed_hosts(pipeline, model) == ["a"]
    with pytest.raises(DeviceError, match=r"'b'.*too old for encodings.*latpred worker --save"):
        latpred.Pipeline(model, cluster, encoding="int8")
