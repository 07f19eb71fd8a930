"""What `--install` brings, on a device whose Python and pip are stand-ins."""

import os
import shlex
import subprocess
import sys
from contextlib import closing

import pytest
from packaging.requirements import Requirement

from benchmarks.loopback_ssh import ALIAS
from latpred.device.agent_process import AgentProcess
from latpred.device.connection import Route
from latpred.device.transports.local import LocalTransport
from latpred.device.transports.remote_python import find_python
from latpred.device.transports.ssh import SshConnection
from latpred.errors import DeviceError, MeasurementError
from latpred.profiles.target import Target

# Its pip only notes what it was asked for. What an environment imports is in the home folder.
PYTHON = """
case "$2" in
venv) {mkdir} -p "$4/bin" && {cp} "$0" "$4/bin/python";;
pip) shift 7; (IFS='|'; echo "$TMPDIR|$*") >>"$HOME/pip"
  [ ! -e "$HOME/no-wheel" ] || {{ echo ERROR: No matching distribution found; exit 1; }};;
*) case "$0" in *venv-*) packages=private;; *) packages=system;; esac
  PYTHONPATH="$HOME/$packages" exec {python} -S "$@";;
esac
"""
# As NumPy 2.0 fails: a second error follows the one that has the cause.
BROKEN_NUMPY = """
try:
    raise ImportError("Importing the numpy C-extensions failed.\\n\\nOriginal error was: {}\\n")
except ImportError as error:
    raise ImportError(
        "Error importing numpy: you should not try to import numpy from\\n"
        "its source directory; please exit the numpy source tree, and relaunch\\n"
        "your python interpreter from there."
    ) from error
"""
NOT_FOUND = "cannot open shared object file: No such file or directory"
NO_BLAS = BROKEN_NUMPY.format(f"libopenblas.so.0: {NOT_FOUND}")


@pytest.fixture
def board(sshd):
    tools = {name: f"PATH={os.defpath} {name}" for name in ("mkdir", "cp")}
    sshd.add_program("python3", PYTHON.format(python=shlex.quote(sys.executable), **tools))
    return sshd


def provide(board, where, **modules):
    (board.home / where).mkdir(exist_ok=True)
    for name, source in {"numpy": "", **modules}.items():
        (board.home / where / f"{name}.py").write_text(source)


def build_for(provider):
    return f"def get_available_providers(): return ['{provider}ExecutionProvider']"


def python_for(board, *target, install=True):
    address = Route(ssh_config=board.config).address_for(ALIAS, target[0])
    with closing(SshConnection(ALIAS, address)) as ssh:
        return find_python(ssh, Target(ALIAS, *target), None, lambda _: install)


def pip_calls(board):
    """Each is its temporary folder, and then what it was to install."""
    return [line.split("|") for line in (board.home / "pip").read_text().splitlines()]


def test_cuda_gets_the_gpu_build_in_an_environment_of_its_own(board):
    provide(board, "system", onnxruntime=build_for("CPU"))
    provide(board, "private", onnxruntime=build_for("CUDA"))
    with pytest.raises(DeviceError, match=r"has onnxruntime-gpu.*--provider cuda --install"):
        python_for(board, "onnxruntime", "cuda", install=False)
    venv = board.home / ".local/share/latpred/venv-onnxruntime-gpu"
    assert python_for(board, "onnxruntime", "cuda") == f"{venv}/bin/python"
    assert pip_calls(board)[0] == [str(venv), "numpy", "onnxruntime-gpu[cuda,cudnn]"]
    assert python_for(board, "onnxruntime") == str(board.bin / "python3")


def test_a_jetson_is_sent_to_nvidias_wheel_and_then_uses_it(board):
    (board.bin / "uname").unlink()
    board.add_program("uname", "echo 5.15.148-tegra")
    with pytest.raises(DeviceError, match=r"JetPack.*--python"):
        python_for(board, "onnxruntime", "cuda")
    assert not (board.home / "pip").exists()
    provide(board, "system", onnxruntime=build_for("CUDA"))
    assert python_for(board, "onnxruntime", "cuda") == str(board.bin / "python3")


def test_a_pi_gets_a_torch_that_has_no_cuda_and_runs_there(board):
    provide(board, "private", torch="")
    python_for(board, "torch")
    pypi, _ = pip_calls(board)

    def newest(call, machine, *versions):
        wanted = [Requirement(word) for word in call if word.startswith("torch")]
        (torch,) = (
            x for x in wanted if not x.marker or x.marker.evaluate({"platform_machine": machine})
        )
        return list(torch.specifier.filter(versions))[-1]

    assert newest(pypi, "aarch64", "2.9.1", "2.10.0", "2.11.0") == "2.9.1"
    assert newest(pypi, "arm64", "2.9.1", "2.10.0", "2.11.0") == "2.11.0"


def test_a_numpy_without_its_blas_names_the_package_and_is_installed_once(board):
    provide(board, "private", numpy=NO_BLAS, onnxruntime="")
    for _ in range(2):
        with pytest.raises(DeviceError, match="sudo apt install libopenblas0"):
            python_for(board, "onnxruntime")
    assert [call[-1] for call in pip_calls(board)] == ["onnxruntime", "pyzmq"]
    provide(board, "private")
    assert "venv-onnxruntime" in python_for(board, "onnxruntime", install=False)


def test_the_users_own_numpy_without_its_blas_names_the_package_too(board, monkeypatch):
    provide(board, "system", numpy=NO_BLAS)
    with pytest.raises(DeviceError, match="sudo apt install libopenblas0"):
        python_for(board, "litert", install=False)
    monkeypatch.setenv("PYTHONPATH", str(board.home / "system"))
    with pytest.raises(DeviceError, match="sudo apt install libopenblas0"):
        AgentProcess(Target("local"), LocalTransport()).start()


def test_any_other_failed_import_is_quoted(board):
    provide(board, "private", tflite_runtime="raise ImportError('GLIBC_2.38 not found')")
    with pytest.raises(DeviceError, match=r"said: GLIBC_2\.38 not found"):
        python_for(board, "litert")


def test_numpys_original_error_is_quoted_and_not_its_advice(board):
    provide(board, "private", numpy=BROKEN_NUMPY.format("GLIBC_2.38 not found"))
    with pytest.raises(DeviceError, match=r"said: GLIBC_2\.38 not found"):
        python_for(board, "onnxruntime")


def test_a_crash_is_not_blamed_on_a_library_that_the_runtime_only_warned_of(monkeypatch, tmp_path):
    warning = f"Failed to load libnvrtc.so.12: libnvrtc.so.12: {NOT_FOUND}"
    (tmp_path / "onnxruntime.py").write_text(
        f"import os, sys; print({warning!r}, file=sys.stderr); os.kill(os.getpid(), 9)"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(DeviceError, match="the runtime crashed") as raised:
        AgentProcess(Target("local"), LocalTransport()).start()
    assert isinstance(raised.value.__cause__, MeasurementError)


@pytest.mark.parametrize(
    ("target", "advice"),
    [
        (["onnxruntime"], "use --runtime litert"),
        (["onnxruntime", "cuda"], "leave out --provider"),
        (["torch"], "needs a 64-bit system"),
    ],
)
def test_the_way_round_a_missing_wheel_suits_the_target(board, target, advice):
    (board.home / "no-wheel").touch()
    with pytest.raises(DeviceError, match=advice):
        python_for(board, *target)


def test_the_agent_keeps_its_files_out_of_a_tmp_in_memory(monkeypatch):
    mount = 'mount -t tmpfs -o size=4m tmpfs /tmp && exec "$@"'
    trixie = ["unshare", "-rm", "sh", "-c", mount, "sh"]
    if subprocess.run(["env", *trixie, sys.executable, "-c", "import numpy"]).returncode:
        pytest.skip("There are no user namespaces here, or this Python is in /tmp")

    class Trixie(LocalTransport):
        def python_command(self, program):
            return [*trixie, *super().python_command(program)]

    def disk_bytes():
        with closing(AgentProcess(Target("local"), Trixie())) as agent:
            agent.start()
            return agent.greeting["machine"]["disk_bytes"]

    monkeypatch.delenv("TMPDIR", raising=False)
    assert disk_bytes() > 4 << 20
    monkeypatch.setenv("TMPDIR", "/tmp")
    assert disk_bytes() <= 4 << 20
