"""Runs latpred as a user does."""

import json
import os
import subprocess
import sys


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
