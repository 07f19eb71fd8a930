"""Help that lists a command's flags under headings, for one that has many."""

from typing import Any

from typer.core import TyperCommand


def grouped(headings: dict[str, str]) -> type[TyperCommand]:
    """Each heading is for the parameter that it names, and for those that follow it."""

    class GroupedCommand(TyperCommand):
        def format_options(self, ctx: Any, formatter: Any) -> None:
            heading, sections = "Arguments", dict[str, list[tuple[str, str]]]()
            for parameter in self.get_params(ctx):
                heading = headings.get(parameter.name or "", heading)
                if record := parameter.get_help_record(ctx):
                    sections.setdefault(heading, []).append(record)
            with formatter.section("Arguments"):
                formatter.write_dl(sections.pop("Arguments"))
            # One block with no empty line, as in every other command, for scripts that read it.
            with formatter.section("Options"):
                for index, (heading, records) in enumerate(sections.items()):
                    formatter.write(" \n" * bool(index) + f" {heading}\n")
                    formatter.write_dl(records)

    return GroupedCommand
