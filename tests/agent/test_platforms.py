"""Runtimes on stand-ins for a GPU and for Windows. Nothing here has run on the real ones."""

import sys
from pathlib import Path

import pytest

from latpred.agent.measure.random_data import fill_weight_pools, make_feeds
from latpred.agent.runtimes import onnxruntime, openvino
from latpred.agent.server import AgentServer
from latpred.device.writing import written
from latpred.loading.models import load_model
from tests.conftest import require

CPU, CUDA, TENSORRT = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt"))


def load_lenet(runtime, folder):
    model = load_model("zoo:lenet")
    file, (x,) = written(model), model.graph.inputs
    fill_weight_pools(folder, file.pools)
    spec = {"name": x.name, "shape": x.shape, "dtype": x.dtype, "value": None}
    return runtime.load(file.data, make_feeds([spec]), False)


class GpuBuild:
    """Runs on the CPU. It registers providers once CUDA is loaded, whatever nodes they take."""

    def __init__(self, monkeypatch):
        self.nodes_taken, self.registered, self.has_cuda = 0, [], False
        build, ort = self, onnxruntime.ort

        class Session(ort.InferenceSession):
            def __init__(self, path, options, providers):
                super().__init__(path, options, providers=[CPU])
                build.registered = [*providers * build.has_cuda, CPU]

            def get_providers(self):
                return build.registered

            def end_profiling(self):
                path = Path(super().end_profiling())
                path.write_text(path.read_text().replace(CPU, CUDA, build.nodes_taken))
                return str(path)

        monkeypatch.setattr(ort, "InferenceSession", Session)
        monkeypatch.setattr(ort, "get_available_providers", lambda: [TENSORRT, CUDA, CPU])
        monkeypatch.setattr(ort, "preload_dlls", lambda: setattr(self, "has_cuda", True))


def test_a_provider_that_takes_no_node_is_refused_once(monkeypatch, tmp_path):
    GpuBuild(monkeypatch)
    session = load_lenet(onnxruntime.create("cuda", 1, tmp_path), tmp_path)
    with pytest.raises(ValueError, match=f"{CUDA} did not take the model"):
        session.run()
    session.run()  # as a pipeline's stage does


def test_a_kernel_that_the_provider_leaves_to_the_cpu_is_timed_there(monkeypatch, tmp_path):
    GpuBuild(monkeypatch)
    server = AgentServer({"runtime": "onnxruntime", "provider": "cuda", "threads": 1}, tmp_path)
    monkeypatch.setattr(server, "_load", lambda *_, **__: load_lenet(server._runtime, tmp_path))
    effort = {"runs": 1, "seconds": 0, "patience_s": 0}
    request = {"action": "time_each", "models": [{"length": 0}], "turns": 1, "effort": effort}
    try:
        assert server.answer(request, b"")["turns_ms"][0]
    finally:
        server._stopwatch.free_cores()


def test_tensorrt_has_cuda_behind_it_and_may_take_part_of_a_model(monkeypatch, tmp_path):
    build = GpuBuild(monkeypatch)
    build.nodes_taken = 1
    session = load_lenet(onnxruntime.create("tensorrt", 1, tmp_path), tmp_path)
    session.run()
    assert build.registered == [TENSORRT, CUDA, CPU]
    assert session.outputs() and not list(tmp_path.glob("trace*"))


def test_the_cpu_build_says_how_to_get_cuda_without_mixing_the_packages(monkeypatch, tmp_path):
    monkeypatch.setattr(onnxruntime.ort, "get_available_providers", lambda: [CPU])
    with pytest.raises(ValueError, match=r"onnxruntime-gpu.*new virtual environment.*--python"):
        onnxruntime.create("cuda", 1, tmp_path)


@pytest.mark.parametrize(("system", "is_mapped"), [("linux", True), ("win32", False)])
def test_on_windows_openvino_maps_no_file_that_must_grow(system, is_mapped, monkeypatch, tmp_path):
    maps = Path("/proc/self/maps")
    require(maps.exists(), "only Linux lists a process's mapped files")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", system)
        runtime = openvino.create("cpu", 1, tmp_path)
    session = load_lenet(runtime, tmp_path)
    session.run()
    assert (str(tmp_path) in maps.read_text()) == is_mapped
