"""Ctrl-C while a real process is still importing."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

# Python runs this first. It presses Ctrl-C at an import, inside code that mistreats the exception.
PRESSING = """
import signal, sys, time

class Finalised:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

class Pressing:
    def find_spec(self, name, *_):
        if name == {module!r}:
            sys.meta_path.remove(self)
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                {reaction}

sys.meta_path.insert(0, Pressing())
"""
PROGRAMS = {
    "script": [Path(sys.executable).with_name("latpred")],
    "module": [sys.executable, "-m", "latpred"],
}


def pressed(folder, program, module, reaction, handler=signal.SIG_DFL):
    (folder / "sitecustomize.py").write_text(PRESSING.format(module=module, reaction=reaction))
    (folder / "m.onnx").write_bytes(b"\x08\x07\x3a\x00")
    path = os.pathsep.join(filter(None, (str(folder), os.environ.get("PYTHONPATH"))))
    return subprocess.run(
        [*PROGRAMS[program], "predict", folder / "m.onnx", "--device", "pi4"],
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONPATH": path},
        preexec_fn=lambda: signal.signal(signal.SIGINT, handler),
        timeout=120,
    )


@pytest.mark.parametrize(
    ("program", "module", "reaction"),
    [
        ("script", "latpred.errors", "raise"),
        ("module", "latpred.errors", "raise"),
        ("module", "latpred.cli.main", "raise"),
        ("script", "typer", "pass"),
        ("module", "numpy", "raise ImportError"),
        ("module", "onnx", "raise"),
        ("script", "onnx", "raise ImportError"),
        ("script", "onnx", "Finalised(); time.sleep(1)"),
    ],
)
def test_ctrl_c_ends_it_quietly(tmp_path, program, module, reaction):
    result = pressed(tmp_path, program, module, reaction)
    assert (result.returncode, result.stdout, result.stderr.strip()) == (130, "", "")


def test_a_background_job_still_ignores_ctrl_c(tmp_path):
    result = pressed(tmp_path, "module", "typer", "raise", signal.SIG_IGN)
    assert result.returncode == 1 and "m.onnx" in result.stderr


def test_no_format_or_tokenizer_is_imported_before_it_is_needed():
    program = "import sys, latpred.api.public, latpred.cli.app; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {"onnx", "tokenizers"}.isdisjoint(imported)
