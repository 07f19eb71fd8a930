"""Reads the steps of a page, and follows them as its reader would.

- In a `console` block, each line that starts with `$ ` is a command, and its output follows.
  A block whose numbers depend on the machine is opened with `console measured`.
- A block after a line that ends in "as `NAME`:" is a file to save.
- Any other `python` block is run. A `text` block just after it is its output.
- An `sh` block is not run, because it installs, downloads or needs another device.
"""

import io
import os
import re
import runpy
import shlex
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

from latpred.cli.main import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs" / "guides").glob("*.md"))]

_BLOCK = re.compile(r"(?ms)^```(?P<kind>[^\n]*)\n(?P<body>.*?)^```$")
_COMMAND = re.compile(r"(?m)^\$ (?P<line>(?:.*\\\n)*.*)\n(?P<output>(?:(?!\$ ).*\n)*)")
_FILE_NAME = re.compile(r"as\s`([\w.-]+)`:\s*\Z")
_TEXT_BLOCK = re.compile(r"(?s)\s*```text\n(?P<output>.*?)```")
# A log's progress. On a terminal it is one line, which is gone when the command ends.
_PROGRESS = re.compile(r"(?m)^(.*\d:\d\d left|.* a second\. Busy: .*)\n")
_MISSED_LIMIT = 3


@dataclass(frozen=True)
class Step:
    """It saves a file, runs a command, or does both."""

    file: str = ""
    content: str = ""
    command: str = ""
    output: slice | None = None  # where the page shows it
    is_measured: bool = False


def steps_of(page):
    for block in _BLOCK.finditer(page):
        kind, body = block["kind"].split(), block["body"]
        if named := _FILE_NAME.search(page, 0, block.start()):
            yield Step(named[1], body)
        elif kind[:1] == ["console"]:
            for found in _COMMAND.finditer(page, *block.span("body")):
                command, output = _joined(found["line"]), slice(*found.span("output"))
                yield Step(command=command, output=output, is_measured="measured" in kind)
        elif kind == ["python"]:
            shown = _TEXT_BLOCK.match(page, block.end())
            output = slice(*shown.span("output")) if shown else None
            yield Step("block.py", body, "python block.py", output)


def unrun_commands(page):
    """The arguments of each `latpred` in the page's `sh` blocks."""
    scripts = (_joined(x["body"]) for x in _BLOCK.finditer(page) if x["kind"] == "sh")
    lines = re.findall(r"(?m)(?:^|\| )latpred ([^>|\n]*)", "".join(scripts))
    return [shlex.split(line, comments=True) for line in lines]


def _joined(lines):
    return re.sub(r" *\\\n *", " ", lines)


def follow(step, flags):
    """What a terminal then shows. It works in the current folder, which stands for the clone.

    `flags` are added to the commands that start with their key, to shorten them.
    """
    if not Path("examples").exists():
        Path("examples").symlink_to(ROOT / "examples")
    if step.file:
        Path(step.file).write_text(step.content, encoding="utf-8")
    if not step.command:
        return ""
    added = " ".join(more for start, more in flags.items() if step.command.startswith(start))
    screen, status = io.StringIO(), 0
    with redirect_stdout(screen), redirect_stderr(screen):
        try:
            _run(*shlex.split(step.command, comments=True), *shlex.split(added))
        except SystemExit as end:
            status = end.code or 0
    assert status in (0, _MISSED_LIMIT), f"$ {step.command}\n{screen.getvalue()}{status}"
    text = screen.getvalue().replace(os.environ["LATPRED_HOME"], "~/.local/share/latpred")
    return re.sub(r"(?m) +$", "", _PROGRESS.sub("", text.replace(f"{Path.cwd()}/", "")))


def _run(program, *arguments):
    """In this process, which has imported the libraries already."""
    if program == "latpred":
        with patch.object(sys, "argv", [program, *arguments]):
            main()
    elif program == "python":
        with patch.object(sys, "argv", list(arguments)):
            runpy.run_path(arguments[0], run_name="__main__")
    else:
        assert program == "head", f"{program} belongs in an sh block"
        print(subprocess.check_output([program, *arguments], text=True), end="")
