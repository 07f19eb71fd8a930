"""Runs latpred as a user does."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path


def command_line(*arguments):
    return [sys.executable, "-m", "latpred", *map(str, arguments)]


def latpred(*arguments, home=None):
    environment = os.environ | ({"LATPRED_HOME": str(home)} if home else {})
    return subprocess.run(
        command_line(*arguments), capture_output=True, text=True, env=environment, timeout=240
    )


def json_from(*arguments):
    result = latpred(*arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def error_from(*arguments):
    result = latpred(*arguments)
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
