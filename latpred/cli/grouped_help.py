"""Help that lists flags or commands under headings, where there are many."""

from collections.abc import Mapping
from textwrap import fill
from typing import Any

from typer.core import TyperCommand, TyperGroup

_Records = list[tuple[str, str]]
_WIDEST_NAME = 30


def grouped(headings: dict[str, str]) -> type[TyperCommand]:
    """Each heading is for the parameter that it names, and for those that follow it."""

    class GroupedCommand(TyperCommand):
        def format_options(self, ctx: Any, formatter: Any) -> None:
            heading, arguments, sections = "", _Records(), dict[str, _Records]()
            for parameter in self.get_params(ctx):
                heading = headings.get(parameter.name or "", heading)
                if not (record := parameter.get_help_record(ctx)):
                    continue
                if parameter.param_type_name == "argument":
                    arguments.append((record[0].removesuffix(" <str>"), record[1]))
                else:
                    sections.setdefault(heading, []).append(record)
            if arguments:
                _write_block(formatter, "Arguments", {"": arguments})
            _write_block(formatter, "Options", sections)

    return GroupedCommand


def grouped_commands(headings: dict[str, str]) -> type[TyperGroup]:
    """Likewise for commands. A long summary is wrapped, where typer would cut it short."""

    class GroupedCommands(TyperGroup):
        def format_commands(self, ctx: Any, formatter: Any) -> None:
            heading, sections = "", dict[str, _Records]()
            width = max(map(len, self.commands))
            for name, command in self.commands.items():
                heading = headings.get(name, heading)
                summary = (command.help or "").partition("\n\n")[0]
                sections.setdefault(heading, []).append((name.ljust(width), summary))
            _write_block(formatter, "Commands", sections)

    return GroupedCommands


def _write_block(formatter: Any, title: str, sections: Mapping[str, _Records]) -> None:
    """One block with no empty line, as in every other command, for scripts that read it."""
    with formatter.section(title):
        for index, (heading, records) in enumerate(sections.items()):
            formatter.write(" \n" * bool(index) + f" {heading}\n" * bool(heading))
            width = min(max(len(name) for name, _ in records), _WIDEST_NAME)
            room = max(formatter.width - width - 4, 10)
            # typer would break a flag at its hyphens. It keeps the lines that follow `\b`.
            rows = [(x, "\b\n" + fill(text, room, break_on_hyphens=False)) for x, text in records]
            formatter.write_dl(rows, _WIDEST_NAME)
