"""A running plan's predicted figures beside the measured ones, in the terminal."""

from collections.abc import Mapping

from latpred.placement.plan import Plan
from latpred.report.plan_text import statistic_lines
from latpred.report.terminal import milliseconds, say, show_table


def show_comparison(pairs: Mapping[str, tuple[float | None, float | None]]) -> None:
    """Each figure is predicted and then measured. An unknown one is left blank."""
    show_table(["", ">Predicted", ">Measured", ">Error"], (_row(x, *pairs[x]) for x in pairs))


def show_basis(plan: Plan, slowdowns: Mapping[str, float]) -> None:
    """Say what the predictions rest on."""
    for line in statistic_lines(plan):
        say(line)
    if slowdowns:
        factors = ", ".join(f"{host} ×{x:.2f}" for host, x in slowdowns.items())
        say(f"They allow for the hosts' present times on reference networks: {factors}.")


def _row(what: str, predicted: float | None, measured: float | None) -> list[str]:
    error = f"{predicted / measured - 1:+z.1%}" if predicted and measured else ""
    return [what, *("" if x is None else milliseconds(x) for x in (predicted, measured)), error]
