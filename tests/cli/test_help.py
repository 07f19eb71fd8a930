"""The help at 80 columns, and the reference pages, which name all that there is."""

import inspect
import re
from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

import latpred
from latpred.cli.app import app

DOCS = Path(__file__).parents[2] / "docs"
COMMANDS = get_command(app).commands
START = "latpred predict zoo:mobilenet_v2 --device all"


def help_of(*words, width=78):
    """78 is what a terminal of 80 columns leaves."""
    return CliRunner().invoke(app, [*words, "--help"], terminal_width=width).stdout


def summary_of(command):
    return command.help.partition("\n")[0]


def test_the_help_starts_where_the_readme_does():
    assert START in help_of().partition("Options:")[0]
    assert START in (DOCS.parent / "README.md").read_text()


def test_the_commands_are_grouped_and_each_summary_takes_one_line():
    text = help_of()
    assert text.index("Plan a split") < text.index("partition") < text.index("Run a split")
    assert [name for name, x in COMMANDS.items() if summary_of(x) not in text] == []


def test_a_narrow_terminal_cuts_no_summary_short():
    words = " ".join(help_of(width=50).split())
    assert [name for name, x in COMMANDS.items() if summary_of(x) not in words] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_help_fits_and_breaks_no_flag(name):
    lines = help_of(name).splitlines()
    assert [line for line in lines if len(line) > 80 or re.search(r"\w-$", line)] == []


def test_the_page_of_commands_names_every_flag_where_it_belongs():
    shared, *sections = re.split(r"(?m)^## (?=`)", (DOCS / "commands.md").read_text())
    missing = []
    for name, command in COMMANDS.items():
        (own,) = (x for x in sections if f"`{name}`" in x.partition("\n")[0])
        named = re.findall(r"--[a-z-]+", shared + own)
        for each in (command, *getattr(command, "commands", {}).values()):
            flags = (x.opts[0] for x in each.params if x.param_type_name == "option")
            missing += [f"{name} {flag}" for flag in flags if flag not in named]
    assert missing == []


def test_the_python_page_names_every_keyword():
    text = (DOCS / "python.md").read_text()
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`+([^`]+)`+", text))))
    functions = [getattr(latpred, name) for name in latpred.__all__]
    keywords = {
        parameter.name
        for function in (*filter(inspect.isfunction, functions), latpred.Pipeline)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.kind is not parameter.VAR_KEYWORD
    }
    assert sorted(keywords - words) == []
