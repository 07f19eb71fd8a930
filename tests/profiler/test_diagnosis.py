"""What the doctor notices beyond a runtime that fails."""

import json
import os
import shutil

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


def test_a_profile_of_other_cores_or_of_another_build_is_not_called_outdated(frozen_profile):
    path = frozen_profile / "profile.json"
    platform = {"runtime_version": "0.1", "cpu": "ARM Cortex-A53 (slowest cores)"}
    path.write_text(json.dumps(json.loads(path.read_text()) | {"platform": platform}))
    for name in ("onnxruntime-cuda-1", "onnxruntime-cpu-4"):
        shutil.copytree(frozen_profile, frozen_profile.with_name(name))
    found = latpred.doctor("local", runtime="onnxruntime")
    same, gpu, more_threads = (check.detail for check in found if check.name == "profile")
    assert "It is for ARM Cortex-A53 (slowest cores) and version 0.1." in same
    assert "cuda" in gpu and "It is for" not in gpu
    assert "It is for version 0.1." in more_threads
