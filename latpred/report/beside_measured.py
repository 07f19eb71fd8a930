"""A run's predicted figures beside the measured ones, in the terminal."""

from collections.abc import Mapping

from latpred.placement.plan import Plan
from latpred.report.plan_text import statistic_lines
from latpred.report.terminal import milliseconds, say, show_table


def show_pairs(pairs: Mapping[str, tuple[float | None, float | None]]) -> None:
    """Each figure is predicted and then measured."""
    rows = ([name, *pair_cells(*pair)] for name, pair in pairs.items())
    show_table(["", ">Predicted", ">Measured", ">Error"], rows)


def show_basis(plan: Plan, slowdowns: Mapping[str, float]) -> None:
    """Say what the predictions rest on."""
    for line in statistic_lines(plan):
        say(line)
    if slowdowns:
        factors = ", ".join(f"{host} ×{x:.2f}" for host, x in slowdowns.items())
        say(f"They allow for the hosts' present times on reference networks: {factors}.")


def pair_cells(predicted: float | None, measured: float | None, unit: str = "") -> list[str]:
    """The two figures and the error. An unknown one is left blank."""
    figures = (
        "" if x is None else f"{milliseconds(x)} {unit}".strip() for x in (predicted, measured)
    )
    return [*figures, f"{predicted / measured - 1:+z.1%}" if predicted and measured else ""]
