"""Writes the frozen files. Run it only with the release first on the path:

PYTHONPATH=RELEASE:. python -P -m tests.release.freeze
"""

import json
import os
import tempfile
from contextlib import chdir, contextmanager
from pathlib import Path

import latpred
from tests.release import commands, signatures

HERE = Path(__file__).resolve().parent


@contextmanager
def _empty_home():
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["LATPRED_HOME"] = str(Path(folder) / "home")
        yield


def _surface():
    json_keys = {}
    for run in commands.RUNS:
        with _empty_home():
            json_keys[run] = commands.json_keys(run)
    return {
        "names": latpred.__all__,
        "signatures": signatures.signatures(),
        "attributes": signatures.attributes(),
        "error_bases": signatures.error_bases(),
        "commands": commands.commands(),
        "json_keys": json_keys,
    }


def _as_text(value, depth):
    """Indented only so deep, so that one line holds one fact."""
    if not depth or not value or not isinstance(value, dict | list):
        return json.dumps(value)
    if isinstance(value, list):
        return "[\n" + ",\n".join(f" {json.dumps(item)}" for item in value) + "\n]"
    items = (f"{json.dumps(key)}: {_as_text(x, depth - 1)}" for key, x in value.items())
    return "{\n " + ",\n".join(items).replace("\n", "\n ") + "\n}"


if __name__ == "__main__":
    if Path(latpred.__file__).resolve().is_relative_to(HERE.parents[1] / "latpred"):
        raise SystemExit("This is the checkout's own latpred. Put the release on PYTHONPATH.")
    (HERE / "surface.json").write_text(_as_text(_surface(), 4) + "\n")
