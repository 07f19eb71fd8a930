"""No name can forge a line or flood the terminal, and warnings of one kind are one line."""

from dataclasses import replace

import pytest

import latpred
from latpred.cli.output import show_error, show_problems
from latpred.errors import DeviceError, Lines, ModelError
from latpred.predictors.memory import MemorySplit
from latpred.report.latency_tables import memory_sentence
from latpred.report.merging import merged
from latpred.report.progress import TerminalProgress
from latpred.report.terminal import note, say, show_table, warn, warn_about


def show_progress(name):
    with TerminalProgress().timed(1) as report:
        report(f"Measuring {name}", "")


@pytest.mark.parametrize(
    ("show", "lines"),
    [
        (lambda name: say(f"\nafter {name}."), 2),
        (lambda name: note(name), 1),
        (lambda name: warn([f"'{name}' is odd."], name), 1),
        (lambda name: show_error(ModelError(f"No '{name}'.")), 1),
        (lambda name: show_error(ModelError(Lines(name, name))), 2),
        (lambda name: show_error(FileNotFoundError(2, "No such file", name)), 1),
        (lambda name: show_table([name], [[name]]), 3),
        (show_progress, 1),
    ],
)
def test_a_name_stays_one_name(capsys, show, lines):
    show(f"a\nerror: fake\r\x1b[2J\x9b\u202e\u2066\u2028\x85\udc80{' ' * 80}z")
    printed = "".join(capsys.readouterr())
    assert len(printed.splitlines()) == lines and printed.replace("\n", "").isprintable()
    assert r"a\nerror: fake\r\x1b[2J\x9b\u202e\u2066\u2028\x85\udc80 … z" in printed


@pytest.mark.parametrize("part", ["x", "x ", "\n", "' "])
def test_a_huge_name_leaves_the_remedy_in_sight(capsys, part):
    show_error(ModelError(f"Layer '{part * 1_000_000}' is damaged. Export it again."))
    printed = capsys.readouterr().err
    assert len(printed) < 2100 and printed.endswith("is damaged. Export it again.\n")


def test_our_own_lines_survive_in_another_error(capsys):
    inner = DeviceError(Lines("Check the key.", "ssh said: no"))
    outer = DeviceError(f"Cannot start 'a\nb'. {inner}")
    outer.__cause__ = inner
    show_error(outer)
    assert capsys.readouterr().err == (
        "error: Cannot start 'a\\nb'. Check the key.\n  ssh said: no\n"
    )


def test_an_unexpected_error_gives_a_remedy_and_none_of_pythons_words(capsys):
    show_error(ValueError("zip() argument 2 is shorter"))
    printed = capsys.readouterr().err
    assert "LATPRED_TRACEBACK=1" in printed and "zip" not in printed and "Value" not in printed


def test_no_line_of_a_table_ends_in_spaces(capsys):
    show_table([">ms", "Name", ""], [["1", "a", "best"], ["100", "longer", ""]])
    assert capsys.readouterr().out.splitlines() == [
        " ms  Name",
        "─" * 17,
        "  1  a       best",
        "100  longer",
    ]


def test_a_warning_names_its_device_among_several(capsys):
    show_problems([latpred.predict("zoo:lenet", device) for device in ("pi4", "pixel4")])
    lines = capsys.readouterr().err.splitlines()
    estimates = [x.split(": ")[1] for x in lines if "is an estimate, not a measurement" in x]
    assert estimates == ["pi4", "pixel4"]


@pytest.mark.parametrize(("activations", "is_named"), [(30_000, False), (5_000_000, True)])
def test_a_peak_while_loading_names_no_activations(activations, is_named):
    memory = MemorySplit(56_000_000, 134_000_000, activations)
    prediction = replace(latpred.predict("zoo:lenet", "pi4"), memory=memory)
    assert ("activations" in memory_sentence(prediction)) == is_named


def test_many_layers_share_a_line():
    texts = [f"Layer 'l{i}' (Op{i}) is taken as [{i}, 2], which is a guess." for i in range(62)]
    assert merged({"": [*texts, "The device was busy."]}) == [
        f"{texts[0]} Likewise for 'l1', 'l2', 'l3', 'l4', 'l5' and 56 more: --json has each.",
        "The device was busy.",
    ]


def test_many_models_share_a_line_that_shows_the_worst():
    def unknown(kinds, share):
        return f"No time is known for {kinds}, {share}% of it. Run: latpred profile --for {share}"

    old = "The profile is old."
    warnings = {"a": [old], "b": [unknown("Abs", 9), old], "c": [unknown("STFT and DFT", 80), old]}
    assert merged(warnings, everyone=3) == [
        "c: No time is known for STFT and DFT, 80% of it. Likewise for b: --json has each. "
        "Run: latpred profile --for 80\nAnd: latpred profile --for 9",
        old,
    ]


@pytest.mark.parametrize("path", ["x" * 3000, "'v1. final/m.onnx'", "folder/."])
def test_each_command_stays_whole(capsys, path):
    matter, command = "No time is known for Abs.", f"latpred profile --for {path}"
    texts = {"a": [matter], **{x: [f"{matter} Measure it with: {command} -{x}"] for x in "bc"}}
    warn_about(texts, everyone=3)
    assert capsys.readouterr().err.splitlines() == [
        f"warning: a: {matter} Likewise for b, c: --json has each. Measure it with: {command} -b",
        f"  And: {command} -c",
    ]


def test_many_hosts_share_a_line():
    texts = [f"{x}: Its loop took {n}% longer than usual." for x, n in (("a and b", 5), ("c", 50))]
    assert merged({"": texts}) == [f"{texts[1]} Likewise for a and b: --json has each."]


def test_warnings_that_say_different_things_stay_apart():
    texts = ["The input 'x' is taken as one frame.", "The input 'x' is never read by a layer."]
    assert merged({"": texts}) == texts
