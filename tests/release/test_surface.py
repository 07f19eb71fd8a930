"""All that the release offered is still offered. Additions are allowed."""

import json
from pathlib import Path

import pytest

import latpred
from tests.release import commands, signatures

RELEASED = json.loads((Path(__file__).parent / "surface.json").read_text())


def missing(released, present):
    return sorted(set(released) - set(present))


def test_every_released_name_is_public():
    present = [name for name in latpred.__all__ if hasattr(latpred, name)]
    assert missing(RELEASED["names"], present) == []


def test_every_released_call_means_what_it_did():
    present = signatures.signatures()
    assert missing(RELEASED["signatures"], present) == []
    broken = [
        f"{name}: {fault}"
        for name, parameters in RELEASED["signatures"].items()
        for fault in signatures.broken_calls(parameters, present[name])
    ]
    assert broken == []


@pytest.mark.parametrize(
    ("present", "fault"),
    [
        (lambda a, b=1, new=0, *, newer=0, c=2: None, None),
        (lambda a, new=0, b=1, *, c=2: None, "b moved"),
        (lambda a, *, b=1, c=2: None, "b was positional"),
        (lambda a, b=1, *, c=3: None, "c had the default"),
        (lambda a, b=1: None, "c is gone"),
        (lambda a, b=1, *, c=2, new: None, "new is new and required"),
    ],
)
def test_only_additions_that_shift_nothing_pass_for_compatible(present, fault):
    released = signatures.parameters_of(lambda a, b=1, *, c=2: None)
    found = signatures.broken_calls(released, signatures.parameters_of(present))
    assert found[0].startswith(fault) if fault else found == []


def test_results_keep_their_attributes_and_methods():
    assert missing(RELEASED["attributes"], signatures.attributes()) == []


def test_errors_are_caught_by_the_same_handlers():
    present = signatures.error_bases()
    for name, bases in RELEASED["error_bases"].items():
        assert missing(bases, present[name]) == [], name


@pytest.fixture(scope="module")
def present_commands():
    return commands.commands()


@pytest.mark.parametrize("name", RELEASED["commands"])
def test_a_command_takes_what_it_took(name, present_commands):
    released, present = RELEASED["commands"][name], present_commands[name]
    assert missing(released["flags"], present["flags"]) == []
    for spelling, flag in present["flags"].items():
        old = released["flags"].get(spelling, {**flag, "required": False})
        assert flag["takes_value"] == old["takes_value"], spelling
        assert flag["required"] <= old["required"], spelling
        assert old["default"] in (None, flag["default"]), spelling
    count = len(released["arguments"])
    for old, argument in zip(released["arguments"], present["arguments"][:count], strict=True):
        assert argument["required"] <= old["required"]
        assert argument["repeated"] >= old["repeated"]
    assert not any(argument["required"] for argument in present["arguments"][count:])


@pytest.mark.parametrize("run", RELEASED["json_keys"])
def test_a_command_prints_the_json_keys_that_it_did(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert missing(RELEASED["json_keys"][run], commands.json_keys(run)) == []
