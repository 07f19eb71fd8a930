"""Devices behind a real sshd on the loopback interface."""

import json
import os
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

import latpred
from benchmarks.loopback_ssh import ALIAS, free_port, make_key
from latpred.device.connection import Route, connect
from latpred.device.registry import stored_address
from latpred.device.runner import Effort
from latpred.device.transports import ssh
from latpred.errors import DeviceError, MeasurementTimeoutError, UsageError
from latpred.loading.models import load_model
from latpred.profiles.target import Target
from tests.command import command_line, error_from, json_from, processes_naming, wait_until
from tests.command import latpred as run
from tests.onnx_models import parsed

BRIEF = Effort(runs=2, seconds=0, patience_s=0)
LENET = load_model("zoo:lenet")
NOISE = "echo 'Welcome! @latpred'; printf '\\000lat no newline'; echo 'mesg: ttyname failed' >&2\n"


def connected(sshd, runtime="onnxruntime", **route):
    address = Route(ssh_config=sshd.config, **route).address_for(ALIAS, runtime)
    return connect(Target(ALIAS, runtime), address)


def failure(sshd, **options):
    with pytest.raises(DeviceError) as raised:
        latpred.profile(ALIAS, **{"ssh_config": sshd.config, **options})
    return str(raised.value)


def is_clean(sshd):
    return not any(sshd.temporary.iterdir()) and not processes_naming(sshd.folder, but="sshd")


def test_one_command_profiles_a_hot_pi_through_noise_and_leaves_nothing(
    sshd, no_time_for_fitting, monkeypatch
):
    monkeypatch.setattr("latpred.profiler.profiling._PROBE_SHARE", 0.1)
    monkeypatch.setattr("latpred.profiler.timing.cooling._POLL_S", 0.01)
    sshd.profile.write_text(NOISE)
    # It is hot for its first three readings, and has been throttled since it booted.
    sshd.add_program(
        "vcgencmd",
        '[ "$1" = get_throttled ] && { echo throttled=0x60000; exit; }\necho >>readings\n'
        "n=0; while read -r _; do n=$((n + 1)); done <readings\n"
        '[ $n -le 3 ] && echo "temp=83.5\'C" || echo "temp=55.0\'C"',
    )
    route = ("--host", "me", "--ssh-config", sshd.config, "--port", sshd.port)
    result = run("profile", "--device", "pi4", *route, "--budget", "10s", "--json")
    assert result.returncode == 0, result.stderr
    assert "to cool, 84 °C" in result.stderr
    assert json.loads(result.stdout)["conditions"]["hottest_c"] == 55
    wait_until(lambda: is_clean(sshd))
    # The address is remembered, and the measured profile comes before the estimate.
    assert json_from("measure", "zoo:lenet", "--device", "pi4", "--duration", 0.1)["rounds"] >= 5
    assert latpred.predict("zoo:lenet", "pi4").measured


def test_a_file_is_sent_with_its_external_weights(sshd, tmp_path):
    model = parsed("g (float[1, 64] x) => (float[1, 64] y) { y = MatMul(x, w) }", w=(64, 64))
    path = tmp_path / "my $(model); 'x'.onnx"
    onnx.save(model, path, save_as_external_data=True, location="the weights")
    with connected(sshd) as remote, connect(Target("local")) as local:
        there, here = (runner.compute(load_model(path), 60)[0] for runner in (remote, local))
        assert there.tolist() == here.tolist()
        assert {file.name for file in sshd.temporary.glob("*/files-*/*")} > {"the weights"}


def test_a_passphrase_is_asked_for_once_even_after_a_crash_or_a_drop(sshd, monkeypatch):
    (sshd.folder / "authorized").write_text(make_key(sshd.folder / "key", "open sesame"))
    asked = sshd.folder / "asked"
    monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "force")
    monkeypatch.setenv(
        "SSH_ASKPASS", str(sshd.add_program("ask", f"echo >>{asked}; echo open sesame"))
    )
    with connected(sshd) as runner:
        runner.agent.close()
        assert runner.time(LENET, BRIEF, 60).whole_ms
        sshd.drop_connections()
        with pytest.raises(DeviceError, match="same command to resume"):
            runner.time(LENET, BRIEF, 60)
    assert asked.read_text() == "\n"


def test_a_dropped_connection_is_retried_and_then_resumable(sshd, monkeypatch):
    monkeypatch.setattr("latpred.device.agent_runner._RETRY_PAUSES_S", (0.1, 0.1))
    with connected(sshd) as runner:
        runner.time(LENET, BRIEF, 60)
        sshd.drop_connections()
        assert len(runner.time(LENET, BRIEF, 60).whole_ms) == 2
        sshd.stop()
        with pytest.raises(DeviceError, match=r"dropped.*same command to resume"):
            runner.time(LENET, BRIEF, 60)
    wait_until(lambda: is_clean(sshd))


def test_a_hung_runtime_is_ended_there_too(sshd):
    with connected(sshd) as runner:
        (server,) = processes_naming(sshd.temporary)
        os.kill(server, signal.SIGSTOP)
        with pytest.raises(MeasurementTimeoutError):
            runner.time(LENET, BRIEF, 0.3)
        wait_until(lambda: server not in processes_naming(sshd.temporary))
        assert runner.time(LENET, BRIEF, 60).whole_ms


def test_a_killed_latpred_leaves_nothing_running_on_either_side(sshd):
    command = command_line("profile", "--device", ALIAS, "--ssh-config", sshd.config)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert "Detecting" in process.stderr.readline()
        assert not is_clean(sshd)
        process.send_signal(signal.SIGKILL)
    wait_until(lambda: is_clean(sshd))


def test_a_new_name_that_fails_shows_the_ways_and_is_not_remembered(sshd):
    message = failure(sshd, port=free_port())
    assert "refused the connection" in message and "--host USER@HOST" in message
    assert stored_address(ALIAS) is None


def test_a_host_that_never_answers_is_unreachable(sshd, monkeypatch):
    monkeypatch.setattr(ssh, "_OPTIONS", ("ConnectTimeout=1", *ssh._OPTIONS))  # the first counts
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert "unreachable" in failure(sshd, host="far", port=silent.getsockname()[1])


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("authorized", "", "refused your key"),
        ("known", "", "host key is not known"),
        ("known", "[127.0.0.1]:{port} {key}", "host key has changed"),
        ("ssh config", "Nonsense yes", "cannot use its config"),
        ("profile", "exit 1", "ran no command"),
        ("bin/python3", "#!/bin/sh\nexit 9", "no Python 3.9"),
        ("bin/python3", "#!/bin/sh\nexit 1", "has onnxruntime.*--install"),
        ("bin/python3", "#!/bin/sh\nkill -ILL $$", "illegal instruction"),
    ],
)
def test_each_fault_has_its_remedy(sshd, file, text, message):
    other_key = make_key(sshd.folder / "other")
    (sshd.folder / file).write_text(text.format(port=sshd.port, key=other_key))
    with pytest.raises(DeviceError, match=message):
        latpred.profile(ALIAS, ssh_config=sshd.config)


def test_a_device_without_python_says_so_to_the_doctor_too(sshd):
    (sshd.bin / "python3").unlink()
    assert "sudo apt install python3" in failure(sshd)
    checks = {check.name: check for check in latpred.doctor(ALIAS)}
    assert (checks["connection"].status, checks["onnxruntime"].status) == ("ok", "failed")


def test_the_python_is_a_path_and_never_shell_text(sshd):
    assert "no Python at" in failure(sshd, python="python3; echo >injected")
    folder = sshd.home / "my $env"
    folder.mkdir()
    (sshd.bin / "python3").rename(folder / "py;thon")
    with connected(sshd, python="~/my $env/py;thon") as runner:
        assert runner.setup.package == "onnxruntime"
    assert stored_address(ALIAS).pythons == {"onnxruntime": "~/my $env/py;thon"}
    assert not (sshd.home / "injected").exists()


def test_install_makes_a_private_environment_with_whichever_litert_there_is(sshd, old_litert):
    wheels = shlex.quote(str(old_litert.parents[1] / "wheels"))
    sshd.profile.write_text(
        f"export PIP_NO_INDEX=1 PIP_COMPILE=0 PIP_CONFIG_FILE={os.devnull} PIP_FIND_LINKS={wheels}"
    )
    bare = subprocess.run([sys.executable, "-m", "venv", "--without-pip", sshd.folder / "bare"])
    assert bare.returncode == 0
    sshd.add_program("python3", f'exec {sshd.folder}/bare/bin/python "$@"')
    route = ("--device", ALIAS, "--ssh-config", sshd.config, "--runtime", "tflite")
    assert "--runtime litert --install" in error_from("profile", *route)
    checks = json_from("doctor", *route, "--install")["checks"]
    assert any("tflite-runtime" in x["detail"] and x["status"] == "ok" for x in checks)
    assert Path(sshd.home / ".local/share/latpred/venv-litert/bin/python").exists()
    assert latpred.measure("zoo:lenet", ALIAS, runtime="litert", duration=0.1).latency_ms > 0


@pytest.mark.parametrize(
    "host", ["-oProxyCommand=id", "-p@x", "a b", "a;b", "$(id)", "`id`", "a/b", "", "pi@", "pi:22"]
)
def test_a_host_is_never_an_option_a_path_or_shell_text(host):
    with pytest.raises(UsageError, match="not a host"):
        Route(host=host).address_for("pi", "litert")


@pytest.mark.parametrize("host", ["pi@raspberrypi.local", "10.0.0.2", "me@fe80::1%eth0", "a_b"])
def test_ordinary_hosts_are_taken(host):
    assert Route(host=host).address_for("pi", "litert").host == host


def test_a_new_name_goes_to_ssh_as_it_was_typed():
    assert Route().address_for("LabPi", "litert").host == "LabPi"


def test_a_named_python_that_will_not_do_is_the_one_that_is_blamed(sshd):
    old, bare = sshd.add_program("old", "exit 9"), sshd.add_program("bare", "exit 1")
    assert "/old' on 'board' is older than" in failure(sshd, python=str(old))
    assert "/bare' on 'board' cannot import" in failure(sshd, python=str(bare))
    assert "no Python at" in failure(sshd, python=str(sshd.home))
    with pytest.raises(DeviceError, match="no Python at"):
        latpred.doctor("local", python="~no-such-user/python")


def test_an_install_ends_with_latpred(sshd):
    mark = sshd.folder / "installing"
    slow = f"{shlex.quote(sys.executable)} -c 'import time; time.sleep(100)' {mark}"
    sshd.add_program("python3", f'[ "$2" = venv ] && exec {slow}; exit 1')
    command = command_line("profile", "--device", ALIAS, "--ssh-config", sshd.config, "--install")
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: processes_naming(mark))
        process.kill()
    wait_until(lambda: is_clean(sshd))
