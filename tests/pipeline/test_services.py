"""Workers and runs as services: the docs' systemd units, stopping, and hosts that come back."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import threading
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

import numpy as np
import pytest

import latpred
from benchmarks.faults import numbered, three_hosts
from benchmarks.loopback_ssh import ALIAS, free_port, make_key
from latpred.agent.worker.keys import create_key
from latpred.device import registry
from latpred.errors import ClusterError
from latpred.pipeline.conditions import ObservedConditions
from latpred.pipeline.workers import rejoining
from latpred.profiles.target import Target
from tests.command import command_line, wait_until
from tests.conftest import require

DOCS = Path(__file__).parents[2] / "docs" / "services.md"


@pytest.fixture
def units(tmp_path, home):
    """The docs' units by name, with this test's paths, and a port on the loopback interface."""
    program, address = tmp_path / "latpred", f"127.0.0.1:{free_port()}"
    program.write_text(f'#!/bin/sh\nexec {shlex.join(command_line())} "$@"\n')
    program.chmod(0o755)
    (tmp_path / "tmp").mkdir()
    text = DOCS.read_text().replace("LATPRED_HOME=/var/lib/latpred", f'"LATPRED_HOME={home}"')
    for theirs, ours in {
        "/var/tmp": tmp_path / "tmp",
        "/opt/latpred/bin/latpred": program,
        "/var/lib/latpred": tmp_path,
        "0.0.0.0:7420": address,
    }.items():
        text = text.replace(theirs, str(ours))
    return dict(re.findall(r"system/([\w-]+\.service)`:\n\n```ini\n(.*?)```", text, re.S))


def start(unit, log, stack):
    """As systemd would: in a session of its own, without a terminal."""
    keys = dict(line.split("=", 1) for line in unit.splitlines() if "=" in line)
    file = stack.enter_context(log.open("a"))
    process = subprocess.Popen(
        shlex.split(keys["ExecStart"]),
        cwd=keys.get("WorkingDirectory", "/"),
        env=os.environ | dict(x.split("=", 1) for x in shlex.split(keys["Environment"])),
        stdin=subprocess.DEVNULL,
        stdout=file,
        stderr=file,
        start_new_session=True,
    )
    stack.enter_context(process)
    stack.callback(process.kill)
    return process


def test_systemd_accepts_the_units(units, tmp_path):
    require(shutil.which("systemd-analyze"), "systemd is not installed")
    assert list(units) == ["latpred-worker.service", "latpred-run.service"]
    for name, text in units.items():
        (tmp_path / name).write_text(text)
    command = ["systemd-analyze", "verify", *(tmp_path / name for name in units)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, "latpred-" in result.stderr) == (0, False), result.stderr


def test_the_units_outlast_each_other_and_stop_cleanly(units, model, tmp_path):
    worker_unit, run_unit = units.values()
    address = re.search(r"--listen (\S+)", worker_unit)[1]
    create_key(tmp_path / "lab.key")
    model.rename(tmp_path / "model.onnx")
    np.save(tmp_path / "frames.npy", np.concatenate(list(numbered(7))))
    (tmp_path / "lab.toml").write_text(
        'source = "a"\nkey_file = "lab.key"\n[hosts.a]\ndevice = "local"\n[hosts.b]\n'
        f'device = "local"\nworker = "{address}"\npin = ["y"]\n'
        '[[links]]\nbetween = ["a", "b"]\nmbps = 100'
    )
    run_log, worker_log, results = (tmp_path / x for x in ("run", "worker", "results.jsonl"))

    def lines():
        return results.read_text().count("\n") if results.exists() else 0

    with ExitStack() as stack:
        worker, run = start(worker_unit, worker_log, stack), start(run_unit, run_log, stack)
        wait_until(lines)
        worker.kill()
        wait_until(lambda: "Waiting for 'b'" in run_log.read_text())
        before, worker = lines(), start(worker_unit, worker_log, stack)
        wait_until(lambda: lines() > before + 2)
        for process in (run, worker):
            process.send_signal(signal.SIGTERM)
            assert process.wait(60) == 0
    frames = [json.loads(line) for line in results.read_text().splitlines()]
    found = [np.max(frame["outputs"]["y"]) / 4 for frame in frames]
    assert found == [number % 7 for number in range(len(frames))]
    said = run_log.read_text()
    assert "'b' is back" in said and f"after {len(frames)} frames" in said and "Predicted" in said
    assert "\x1b" not in said and "Traceback" not in said
    assert re.search(r"A run began.\nThe run ended: .*\nStopped.\n$", worker_log.read_text())
    assert not any((tmp_path / "tmp").glob("latpred-*"))  # not even the killed worker's


def test_a_stop_is_bounded_though_a_host_and_the_next_input_never_come(
    model, tmp_path, start_worker, monkeypatch
):
    process, address = start_worker()
    cluster, stop, never = tmp_path / "lab.toml", threading.Event(), threading.Event()
    cluster.write_text(
        f'source = "a"\nkey_file = "lab.key"\n[hosts.a]\ndevice = "local"\nworker = "{address}"'
    )
    with latpred.Pipeline(model, cluster, endless=True, stop=stop) as pipeline:
        monkeypatch.setattr(pipeline.coordinator.stopper, "_grace_s", 0.1)
        assert len(list(pipeline(numbered(2)))) == 2
        process.kill()
        process.wait()

        def camera():
            stop.set()
            never.wait()
            yield

        assert list(pipeline(chain(numbered(1), camera()))) == []
        assert any("1 of its frames" in event.text for event in pipeline.events)
    never.set()


def test_a_host_that_was_down_at_the_start_joins_and_nothing_is_asked(
    model, tmp_path, sshd, monkeypatch
):
    monkeypatch.setattr(rejoining, "_LONGEST_RETRY_S", 0.1)
    registry.remember(ALIAS, registry.Address(host=ALIAS, ssh_config=str(sshd.config)))
    shutil.copytree(Target("local").folder, Target(ALIAS).folder)
    cluster, asked = tmp_path / "lab.toml", tmp_path / "asked"
    hosts = f'[hosts.a]\ndevice = "local"\n[hosts.b]\ndevice = "{ALIAS}"\n'
    cluster.write_text(f'source = "a"\n{hosts}[[links]]\nbetween = ["a", "b"]\nmbps = 1')
    monkeypatch.setenv("SSH_ASKPASS", str(sshd.add_program("ask", f"echo > {asked}")))
    monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "force")
    key, authorized = sshd.folder / "key", sshd.folder / "authorized"
    authorized.write_text(make_key(key, "a passphrase"))
    sshd.stop()
    with latpred.Pipeline(model, cluster) as pipeline:
        sshd.start()
        wait_until(lambda: "refused your key" in pipeline.events[-1].text)
        assert [x["y"].max() for x in pipeline(numbered(3))] == [0, 4, 8]
        authorized.write_text(make_key(key))
        wait_until(lambda: pipeline.events[-1].kind == "back")
    assert not asked.exists()


def test_a_host_that_keeps_failing_stays_out_for_longer_until_it_has_been_steady():
    hold_down, now, pauses = rejoining.HoldDown(), 0, []
    for up_s in (5, 5, 5, 5, 5, 1000, 5):
        pauses.append(hold_down.after_loss_s(now))
        hold_down.back_at = now + pauses[-1]
        now = hold_down.back_at + up_s
    assert pauses == [1, 10, 60, 300, 900, 900, 1]


def test_a_link_that_slows_changes_the_encoding_of_a_pinned_cut(model, tmp_path, monkeypatch):
    changes = []
    monkeypatch.setattr(ObservedConditions, "watch", lambda *_: changes and [changes.pop()])
    cluster = three_hosts(tmp_path / "lab.toml", 100_000, one="a", two="y")
    frame = np.random.default_rng(0).random(next(numbered(1)).shape, np.float32)
    with latpred.Pipeline(model, cluster, encoding="int8", adapt=True) as pipeline:
        assert (next(pipeline([frame]))["y"] == 4 * frame).all()
        for belief in pipeline.coordinator.conditions._mbps.values():
            belief.value = 1
        changes.append("the links are slow")
        wait_until(lambda: any("sending int8" in event.text for event in pipeline.events))
        assert 0 < abs(next(pipeline([frame]))["y"] - 4 * frame).max() < 0.05
        assert set(pipeline.plan.encodings.values()) == {"int8"}


def test_emulated_links_need_local_workers(model, tmp_path):
    cluster = tmp_path / "lab.toml"
    shutil.copytree(Target("local").folder, Target("board").folder)
    cluster.write_text('source = "a"\n[hosts.a]\ndevice = "board"')
    with pytest.raises(ClusterError, match="that of 'a' is elsewhere"):
        latpred.Pipeline(model, cluster, emulate_links=True)
