"""Runs latpred as a user does."""

import io
import json
import os
import runpy
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from unittest.mock import patch


def command_line(*arguments):
    return [sys.executable, "-m", "latpred", *map(str, arguments)]


def latpred(*arguments):
    """`python -m latpred`, but in this process, since each start would take a second."""
    words, stdout, stderr = ["latpred", *map(str, arguments)], io.StringIO(), io.StringIO()
    status = 0
    with patch.object(sys, "argv", words), redirect_stdout(stdout), redirect_stderr(stderr):
        try:
            runpy.run_module("latpred", run_name="__main__")
        except SystemExit as end:
            status = end.code or 0
    return subprocess.CompletedProcess(words, status, stdout.getvalue(), stderr.getvalue())


def latpred_process(*arguments, home=None):
    """For where a new process matters: its real streams, its imports, or its freedom from mocks."""
    environment = os.environ | ({"LATPRED_HOME": str(home)} if home else {})
    return subprocess.run(
        command_line(*arguments), capture_output=True, text=True, env=environment, timeout=240
    )


def json_from(*arguments, run=latpred):
    result = run(*arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def error_from(*arguments, run=latpred):
    result = run(*arguments)
    assert result.returncode != 0
    assert "Traceback" not in result.stderr
    return result.stderr


def wait_until(condition):
    end = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.05)


def processes_naming(path, but="\n"):
    """The command line of each process that mentions the path, by its number."""
    found = {}
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            line = file.read_text(errors="replace")
            if str(path) in line and but not in line.partition("\0")[0]:
                found[int(file.parent.name)] = line
    return found
