"""Plans and sweeps, for the terminal."""

from collections.abc import Sequence
from statistics import median

from rich.text import Text

from latpred.placement.plan import Plan
from latpred.placement.solvers.single_cut import Cut
from latpred.placement.sweep import Sweep
from latpred.placement.workload_plan import WorkloadPlan
from latpred.report import plan_text
from latpred.report.terminal import console, milliseconds, printable, say, show_table

_PARTS = (("#", "blue"), ("~", "yellow"), ("=", "green"))  # device, transfer, server
_MOST_ROWS = 60
_WIDEST_WITH_BARS, _SHORTEST_NAME, _LONGEST_NAME = 100, 14, 50
_FEWEST_CELLS, _MOST_CELLS = 8, 50
_WORKLOAD_VALUES = {
    "delay": "a mean delay of {} ms",
    "energy": "a mean power of {} mW",
    "cost": "a price of {} an hour",
}


def _bar(cut: Cut, ms_per_cell: float, cells: int) -> Text:
    bar, reached_ms = Text(), 0.0
    for (mark, colour), ms in zip(
        _PARTS, (cut.device_ms, cut.transfer_ms, cut.server_ms), strict=True
    ):
        reached_ms += ms
        bar.append(mark * (min(round(reached_ms / ms_per_cell), cells) - len(bar)), colour)
    return bar.append(">", "bold red") if round(reached_ms / ms_per_cell) > cells else bar


def _widths(table: plan_text.Rows) -> list[int]:
    """Each column's, with the gap after it."""
    return [max(map(len, column)) + 2 for column in zip(table.headers, *table.rows, strict=True)]


def _show_cuts(plan: Plan, cuts: Sequence[Cut]) -> None:
    table = plan_text.cuts_table(plan, cuts)
    longest, *widths = _widths(table)
    room = max(console().width - sum(widths), _SHORTEST_NAME)
    # Where the terminal is narrow, the names matter more than the bars.
    spare = min(room, _WIDEST_WITH_BARS - sum(widths)) - min(longest, _LONGEST_NAME) - 1
    cells = min(spare, _MOST_CELLS)
    cells *= cells >= _FEWEST_CELLS
    rows: list[list[str | Text]] = [
        [Text(printable(name, room - cells), "bold" * (mark == "best")), *figures, mark]
        for name, *figures, mark in table.rows
    ]
    notes = ["--all-cuts lists every cut."] * (len(cuts) < len(plan.candidates))
    if cells:
        # A cut far slower than the usual one would flatten the bars that matter.
        times_ms, best_ms = [cut.latency_ms for cut in cuts], plan.cut.latency_ms if plan.cut else 0
        full_ms = min(max(times_ms), 2 * max(median(times_ms), best_ms))
        bars = [_bar(cut, full_ms / cells or 1, cells) for cut in cuts]
        for row, bar in zip(rows, bars, strict=True):
            row.insert(-1, bar)
        clipped = f", > clipped at {milliseconds(full_ms)} ms" * any(len(x) > cells for x in bars)
        notes.insert(0, f"Bars: # device, ~ transfer, = server{clipped}.")
    say(f"\n{table.title}:")
    show_table([*table.headers, *[""] * bool(cells)], rows)
    if notes:
        say(" ".join(notes), "dim")


def _show_rows(table: plan_text.Rows) -> None:
    headers, rows, below = table.headers, table.rows[:_MOST_ROWS], []
    if table.name == "stages" and sum(_widths(table)) - 2 > console().width:
        below = [f"Stage {number}: {span}" for number, _, span, *_ in rows if number]
        headers, *rows = ([*row[:2], *row[4:]] for row in (headers, *rows))
    show_table(headers, rows)
    if len(table.rows) > _MOST_ROWS:
        say(f"and {len(table.rows) - _MOST_ROWS} more, which --json and --report list.")
    for line in ("", *below, *[""] * bool(below)):
        say(line)


def _show_bases(result: Plan | Sweep) -> None:
    for line in (*plan_text.basis_lines(result.hosts), *plan_text.statistic_lines(result)):
        say(line)


def show_plan(plan: Plan, all_cuts: bool = False) -> None:
    say(f"{plan_text.headline(plan)}\n", "bold")
    for table in plan_text.plan_tables(plan):
        _show_rows(table)
    for line in plan_text.findings(plan):
        say(line)
    _show_bases(plan)
    if plan.candidates:
        _show_cuts(plan, plan.candidates if all_cuts else plan_text.few_cuts(plan))
    elif all_cuts:
        say("\nThere are no single cuts to list: they need two hosts, and pins that allow one.")


def show_sweep(sweep: Sweep) -> None:
    table = plan_text.sweep_table(sweep)
    show_table(table.headers, table.rows)
    say("\nThe gain is over the best single host.")
    _show_bases(sweep)
    say()
    for line in plan_text.sweep_findings(sweep):
        say(line, "bold")


def show_workload_plan(result: WorkloadPlan) -> None:
    for name, plan in result.plans.items():
        say(
            f"{name}: {plan.frame_rate:g} a second, {milliseconds(plan.latency_ms)} ms each", "bold"
        )
        _show_rows(plan_text.plan_tables(plan)[0])
    show_table(["Host or link", ">Busy"], [[x, f"{y:.1%}"] for x, y in result.utilisation.items()])
    say()
    _show_bases(next(iter(result.plans.values())))
    value = _WORKLOAD_VALUES[result.objective].format(milliseconds(result.value))
    proof = f"It is not proven best. None is below {milliseconds(result.lower_bound)}."
    say(f"\nBest: {value}, as predicted.", "bold")
    say("It is proven that no placement is better." if result.optimal else proof)
