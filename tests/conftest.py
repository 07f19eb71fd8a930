"""Fixtures for all tests. No test touches the user's own profiles."""

import compileall
import gc
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import settings
from pydantic import TypeAdapter

from benchmarks.loopback_ssh import SSHD, LoopbackSsh
from latpred.device.agent_runner import AgentRunner
from latpred.device.transports.local import LocalTransport
from latpred.files import shipped
from latpred.fusion.rules import Rules
from latpred.profiler.probes.detection import detect_rules
from latpred.profiler.profiling import make_profile
from latpred.profiler.timing.budget import Deadline
from latpred.profiler.timing.store import open_store
from latpred.profiles.target import RUNTIMES, Target
from tests.command import latpred_process
from tests.made_once import made_once, make_common_folder
from tests.simulated_device import DeviceWithMemory

SHARED = Path(__file__).resolve().parents[2] / "shared"
FROZEN = Path(__file__).parent / "frozen"
# The slow folders come first, so that no worker is left with a long file at the end. The first two
# start together: one makes the real profile, and the other does not wait for it.
_FIRST = ("cli/test_commands", "training/", "guides/", "profiler/", "pipeline/", "device/", "cli/")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    make_common_folder(config)
    # The workers inherit these. A thread that spins while idle takes the other worker's core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    config.option.loadscopereorder = False  # or xdist would order the files by their count of tests
    # As pip does. Under PYTHONDONTWRITEBYTECODE, each new process would compile the package.
    compileall.compile_dir(Path(__file__).parents[1] / "latpred", quiet=1)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [not item.nodeid.startswith(f"tests/{x}") for x in _FIRST])


def pytest_collection_finish():
    """Garbage is collected less often, and without walking through PyTorch and the others."""
    gc.freeze()
    gc.set_threshold(30_000)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    folder = tmp_path / "latpred home"
    monkeypatch.setenv("LATPRED_HOME", str(folder))
    return folder


def require(present, reason):
    if not present:
        (pytest.fail if os.environ.get("LATPRED_REQUIRE_ALL") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def shared():
    require(SHARED.is_dir(), "the shared folder of reference material is not beside the checkout")
    return SHARED


@pytest.fixture(scope="session")
def old_litert():
    """The Python of the environment that `make test` sets up for tflite-runtime."""
    python = Path(__file__).parents[1] / ".venv" / "tflite-runtime" / "bin" / "python"
    require(python.exists(), "tflite-runtime is not set up: it needs Linux and Python 3.11")
    return python


@pytest.fixture
def sshd(tmp_path_factory):
    """A device with this environment's Python."""
    require(SSHD and shutil.which("ssh"), "OpenSSH's server or client is not installed")
    server = LoopbackSsh(tmp_path_factory.mktemp("ssh"))
    server.add_program("python3", f'exec {shlex.quote(sys.executable)} "$@"')
    yield server
    server.stop()


@pytest.fixture(scope="session")
def exported_models(shared):
    """A folder of runnable files from real exporters."""
    inflate = [sys.executable, shared / "models" / "inflate.py"]
    return made_once("exported", lambda folder: subprocess.run([*inflate, folder], check=True))


@pytest.fixture(scope="session")
def profiling_run():
    """A folder with one real `latpred profile` of this machine: `home`, `stdout` and `stderr`."""

    def fill(folder):
        flags = "--device", "local", "--budget", "45s", "--json"
        result = latpred_process("profile", *flags, home=folder / "home")
        assert result.returncode == 0, result.stderr
        (folder / "stdout").write_text(result.stdout)
        (folder / "stderr").write_text(result.stderr)

    return made_once("profiled", fill)


@pytest.fixture
def profiled(profiling_run, home):
    """The folder of a private copy of that profile."""
    shutil.copytree(profiling_run / "home", home)
    return Target("local").folder


@pytest.fixture
def no_time_for_fitting(monkeypatch):
    """All of a profile's budget goes to measuring, so a short one does even on a busy machine."""
    monkeypatch.setattr("latpred.profiler.profiling._rehearse_fit", lambda clock: 0)


@pytest.fixture
def frozen_profile(home):
    """The folder of a stored profile of the simulated device, under the name `local`."""
    return shutil.copytree(FROZEN / "profile-1", Target("local").folder)


@pytest.fixture(scope="module")
def runner():
    with closing(AgentRunner(Target("local"), LocalTransport())) as started:
        yield started


@pytest.fixture(scope="module")
def litert():
    with closing(AgentRunner(Target("local", "litert"), LocalTransport())) as started:
        yield started


@pytest.fixture(scope="module")
def real_rules(runner):
    """ONNX Runtime's, from all the probes."""
    adapter = TypeAdapter(Rules)

    def fill(folder):
        with open_store(folder, runner.platform) as store:
            rules = detect_rules(runner, store, "executed", Deadline(float("inf")))
        (folder / "rules.json").write_bytes(adapter.dump_json(rules))

    return adapter.validate_json((made_once("rules", fill) / "rules.json").read_bytes())


@pytest.fixture(scope="session")
def _home_with_memory():
    def fill(folder):
        device, target = DeviceWithMemory(0.3), Target("local")
        device.setup = replace(device.setup, cores=2)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("LATPRED_HOME", str(folder))
            with open_store(target.folder, device.platform, clock=device.clock) as store:
                make_profile(target, device, store, Deadline(130, device.clock, device.sleep))

    return made_once("memory", fill)


@pytest.fixture
def memory_profile(_home_with_memory, home):
    """`local` is a simulated device with two cores, which is often busy and shows its memory."""
    shutil.copytree(_home_with_memory, home)


@pytest.fixture
def released_profiles(home):
    """The release's profiles of `amd-epyc`, which have format 1, under the name `released`."""
    for runtime in RUNTIMES:
        earlier = shipped(f"profiles/earlier/amd-epyc-1-{runtime}")
        shutil.copytree(earlier, Target("released", runtime).folder)
