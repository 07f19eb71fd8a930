"""Writes the frozen files. Run it only with the release first on the path:

PYTHONPATH=RELEASE:. python -P -m tests.release.freeze
"""

import hashlib
import io
import json
import os
import tempfile
import zipfile
from contextlib import chdir, contextmanager
from pathlib import Path

import numpy as np

import latpred
from tests.release import commands, predictions, signatures

HERE = Path(__file__).resolve().parent
SHARED = HERE.parents[2] / "shared"
TREES = 3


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


def _thinned(arrays):
    """The first trees of each forest. A tree's nodes lie end to end, from its root on."""
    roots, count = arrays["roots"], len(arrays["number"])
    sizes = np.diff(np.append(roots, count))
    kept = np.repeat(np.arange(roots.size) % roots.shape[1] < TREES, sizes)
    places = (np.cumsum(kept) - 1).astype(np.int32)
    thinned = {name: arrays[name][kept] for name in ("feature", "number")}
    thinned |= {name: places[arrays[name][kept]] for name in ("left", "right")}
    return {**arrays, **thinned, "roots": places[roots[:, :TREES]]}


def _save_profile(name):
    device, runtime = ("pi4", "litert") if name == "estimate" else ("amd-epyc", name)
    with zipfile.ZipFile(latpred.export_profile(device, runtime=runtime)) as whole:
        record = json.loads(whole.read("profile.json"))
        arrays = dict(np.load(io.BytesIO(whole.read("predictors.npz"))))
    np.savez_compressed(packed := io.BytesIO(), **_thinned(arrays))
    record["predictors_sha256"] = hashlib.sha256(packed.getvalue()).hexdigest()
    path = HERE / "profiles" / f"{name}.latpred"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("profile.json", json.dumps(record))
        archive.writestr("predictors.npz", packed.getvalue())


def _predictions():
    with _empty_home():
        for name in predictions.DEVICES:
            _save_profile(name)
        predictions.import_profiles()
        models = {name: predictions.own_model(name) for name in predictions.OWN_MODELS}
        for name in predictions.SHARED_MODELS:
            models[name] = predictions.shared_model(name, SHARED, Path.cwd())
        return {name: predictions.records(model) for name, model in models.items()}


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
    (HERE / "predictions.json").write_text(_as_text(_predictions(), 2) + "\n")
