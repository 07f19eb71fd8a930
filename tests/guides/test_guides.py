"""The README's and the guides' commands work, and print what the pages show.

Commands that time this machine run briefly, on stand-ins for the downloads.
"""

import re
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
import pytest
import typer

from examples.camera_files import save_photographs
from latpred.cli.app import app
from latpred.pipeline.workers import speed_check
from tests.guides.outputs import is_shown_exactly, lines_not_printed
from tests.guides.pages import PAGES, follow, steps_of, unrun_commands
from tests.pipeline.tiny_decoders import tiny_decoder


def save_classifier():
    text = """<ir_version: 8, opset_import: ["": 17]>
    colours (float[1,3,224,224] image) => (float[1,3] scores) {
        means = GlobalAveragePool(image)
        scores = Flatten(means)
    }"""
    onnx.save(onnx.parser.parse_model(text), "resnet50.onnx")
    Path("resnet50.labels.txt").write_text("red\ngreen\nblue\n")
    save_photographs(Path("photos"))


def save_language_model():
    tiny_decoder(Path("smollm2"))
    Path("smollm2", "genai_config.json").write_text("{}")


def save_data_set():
    (folder := Path("fashion-mnist")).mkdir()
    for part in ("train", "t10k"):
        for role, shape in (("images", (128, 28, 28)), ("labels", (128,))):
            header = struct.pack(f">4B{len(shape)}I", 0, 0, 8, len(shape), *shape)
            values = np.random.default_rng(0).integers(10, size=shape, dtype="uint8")
            (folder / f"{part}-{role}-idx{len(shape)}-ubyte").write_bytes(header + values.tobytes())


@dataclass(frozen=True)
class Rehearsal:
    """How a page's measured commands are run here."""

    flags: Mapping[str, str] = field(default_factory=dict)  # to add, by the command's start
    profile: str = ""  # the fixture that gives `local` one
    save_stand_ins: Callable[[], object] = lambda: None
    answers: str = ""  # a pattern for what only the real model, or the full search, finds


REHEARSALS = {
    "profile-your-device.md": Rehearsal(
        {"latpred profile": "--budget 5s", "latpred evaluate": "--duration 0.5s"}, "memory_profile"
    ),
    "search.md": Rehearsal(
        {
            "python examples/optuna_search.py": "--trials 5 --epochs 1",
            "python examples/search.py": "--variants 40",
        },
        answers=r"\{.*\}",
    ),
    "camera-to-server.md": Rehearsal(
        {"latpred run": "--frames 6"}, "memory_profile", save_classifier, r'"label": "[^"]*"'
    ),
    "chat-model.md": Rehearsal(
        {"latpred generate": "--pin embedding=first --pin head=second --max-tokens 5"},
        "memory_profile",
        save_language_model,
        r"(?s)\A.*?\n(?= +Predicted)",
    ),
    "split-training.md": Rehearsal(save_stand_ins=save_data_set),
}


@pytest.mark.parametrize("path", PAGES, ids=lambda x: x.name)
def test_a_page_shows_what_its_commands_print(path, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(speed_check, "CHECK_S", 0.01)
    page, rehearsal = path.read_text(encoding="utf-8"), None
    for step in steps_of(page):
        if step.is_measured and not rehearsal:
            (rehearsal := REHEARSALS[path.name]).save_stand_ins()
            if rehearsal.profile:
                request.getfixturevalue(rehearsal.profile)
        with monkeypatch.context() as patch:
            if step.command.startswith("latpred profile"):  # too brief for the steps after it
                patch.setenv("LATPRED_HOME", str(tmp_path / "brief"))
            printed = follow(step, rehearsal.flags if step.is_measured else {})
        if step.output is None:
            continue
        shown = page[step.output]
        fault = (
            f"$ {step.command}\n{printed}\nIf that is right, run: python -m tests.guides.rewrite"
        )
        if step.is_measured:
            shown, printed = (re.sub(rehearsal.answers, "", x) for x in (shown, printed))
            assert shown.strip() and not lines_not_printed(shown, printed), f"{fault} --help"
        else:
            assert is_shown_exactly(shown, printed), fault


@pytest.mark.parametrize("path", PAGES, ids=lambda x: x.name)
def test_the_commands_that_are_not_run_have_real_flags(path):
    for arguments in unrun_commands(path.read_text(encoding="utf-8")):
        command = typer.main.get_command(app)
        while arguments and arguments[0] in getattr(command, "commands", {}):
            command = command.commands[arguments.pop(0)]
        command.make_context(command.name, arguments)
