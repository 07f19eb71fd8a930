"""What the doctor notices beyond a runtime that fails."""

import json
import os

import latpred


def test_too_many_threads_another_cpu_and_an_outdated_calibration(frozen_profile, tmp_path):
    (tmp_path / "t.csv").write_text("model,latency_ms\nzoo:lenet,1\n")
    path = latpred.calibrate([], "local", csv=tmp_path / "t.csv").path
    path.write_text(json.dumps(json.loads(path.read_text()) | {"predictors_sha256": ""}))
    found = latpred.doctor("local", runtime="onnxruntime", threads=os.cpu_count() + 1)
    checks = {check.name: check for check in found}
    assert checks["cpu"].status == "warning" and "Use --threads" in checks["cpu"].detail
    cpu = json.loads((frozen_profile / "profile.json").read_text())["platform"]["cpu"]
    assert f"It is for {cpu}" in checks["profile"].detail
    assert "since it was calibrated" in checks["profile"].detail
