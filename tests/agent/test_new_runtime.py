"""A runtime takes one module and one row, and no other change."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import latpred
from benchmarks.faults import counting_model
from latpred.profiles.target import Target

MODULE = """
from .onnxruntime import OrtRuntime


class AbacusRuntime(OrtRuntime):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.version = "beads"

    def load(self, *arguments):
        session = super().load(*arguments)
        outputs = session.outputs
        session.outputs = lambda: [output + 1 for output in outputs()]
        return session


create = AbacusRuntime
"""
ROW = '    "abacus": RuntimeFacts("onnx", ("onnxruntime",), (("onnxruntime",),)),\n'
SCRIPT = """
import json, numpy, latpred
from latpred.device.connection import connect
from latpred.profiles.target import Target

with connect(Target("local", "abacus")) as runner:
    version = runner.platform.runtime_version
measured = latpred.measure("count.onnx", "local", runtime="abacus", duration=0.1)
with latpred.Pipeline("count.onnx", "lab.toml", timeout="60s") as pipeline:
    (outputs,) = pipeline([numpy.ones(*pipeline.inputs["x"])])
print(json.dumps([version, measured.latency_ms > 0, float(outputs["y"].max())]))
"""


def test_a_made_up_runtime_measures_and_runs_a_stage(tmp_path, frozen_profile):
    installed = Path(latpred.__file__).parent
    package = shutil.copytree(installed, tmp_path / "latpred")
    for data in ("kernels", "profiles"):
        (tmp_path / data).symlink_to(installed.parent / data)
    (package / "agent" / "runtimes" / "abacus.py").write_text(MODULE)
    table = package / "profiles" / "target.py"
    table.write_text(table.read_text().replace("\nRUNTIMES = {\n", "\nRUNTIMES = {\n" + ROW))

    frozen_profile.rename(Target("local", "abacus").folder)
    counting_model(tmp_path / "count.onnx")
    (tmp_path / "lab.toml").write_text(
        'source = "a"\n[hosts.a]\ndevice = "local"\nruntime = "abacus"'
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment)
    assert json.loads(printed) == ["beads", True, 4 + 1]
