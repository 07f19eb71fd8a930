"""A user's calibration of a released profile outlives the rebuilding of that profile."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest

import latpred
from latpred.files import shipped
from latpred.profiles.target import Target

EXPORT = Path(__file__).parents[1] / "frozen" / "export-1.latpred"
RELEASED_CHECKSUMS = {
    "onnxruntime": "4fdd668e83244fbcfd81b0caf9e68b28b248bb727faa4183a74368784cc0107f",
    "openvino": "4d6d227567b3d3b7543c112211506e2c9e365a1cea90df04152b3f530908c7ad",
    "litert": "243c5f67ee50f40d3d0cc90ed6d397c5d5f53ac29704a575adaad642d19e9292",
}


@pytest.mark.parametrize(("runtime", "checksum"), RELEASED_CHECKSUMS.items())
def test_a_calibration_of_the_released_amd_epyc_keeps_its_predictions(runtime, checksum):
    def predict(device):
        return latpred.predict("zoo:squeezenet", device, runtime=runtime)

    rebuilt = predict("amd-epyc")
    earlier = shipped(f"profiles/earlier/amd-epyc-1-{runtime}")
    shutil.copytree(earlier, Target("released", runtime, "cpu", 1).folder)
    stored = json.loads(zipfile.Path(EXPORT, "calibration.json").read_text())
    for device in ("released", "amd-epyc"):
        (folder := Target(device, runtime, "cpu", 1).folder).mkdir(parents=True, exist_ok=True)
        (folder / "calibration.json").write_text(
            json.dumps(stored | {"predictors_sha256": checksum})
        )
    kept, then = predict("amd-epyc"), predict("released")
    assert "calibrated" in kept.profile
    assert (kept.latency_ms, kept.interval_ms) == (then.latency_ms, then.interval_ms)
    latpred.reset_calibration("amd-epyc", runtime=runtime)
    assert predict("amd-epyc").latency_ms == rebuilt.latency_ms != kept.latency_ms
