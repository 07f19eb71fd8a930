"""Real profiler processes that are interrupted, killed, or started twice."""

import os
import signal
import sqlite3
import subprocess
from contextlib import closing

from latpred.device.registry import exclusive_use
from tests.command import command_line, error_from, json_from, wait_until

PROFILE = ("profile", "--device", "local")


def visits(folder):
    with closing(sqlite3.connect(folder / "measurements.sqlite")) as database:
        return database.execute("SELECT * FROM visits ORDER BY id").fetchall()


def stopped_run(folder, scratch, stop):
    """Its status and what it said, and the measurements that it had stored."""
    old_count = len(visits(folder))
    with subprocess.Popen(
        command_line(*PROFILE),
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(scratch)},
        # A shell that runs the tests in the background has them ignore Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            wait_until(lambda: len(visits(folder)) >= old_count + 3)
            assert "is busy" in error_from(*PROFILE)
            kept = visits(folder)
        finally:
            process.send_signal(stop)
        stderr = process.communicate(timeout=60)[1]
    return process.returncode, stderr, kept


def test_a_stopped_run_keeps_its_measurements_and_the_old_profile(
    profiled, tmp_path, no_time_for_fitting
):
    old_profile, scratch, kept = (profiled / "profile.json").read_bytes(), tmp_path / "scratch", []
    scratch.mkdir()
    for stop in (signal.SIGINT, signal.SIGKILL):
        before, (status, stderr, kept) = kept, stopped_run(profiled, scratch, stop)
        if stop == signal.SIGINT:
            assert status == 130
            assert "same command to resume" in stderr and "Traceback" not in stderr
        wait_until(lambda: not any(scratch.iterdir()))  # the agent has cleaned up and gone
        assert (profiled / "profile.json").read_bytes() == old_profile
        assert kept[: len(before)] == before

    resumed = json_from(*PROFILE, "--budget", "5s")
    assert visits(profiled)[: len(kept)] == kept
    assert resumed["measurements"] >= len(kept)


def test_measure_waits_for_its_turn():
    command = command_line("measure", "zoo:lenet", "--device", "local", "--duration", "0.2")
    with exclusive_use("local"):
        process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )
        assert "Waiting" in process.stderr.readline()
        assert process.poll() is None
    assert "zoo:lenet" in process.communicate(timeout=60)[0]
