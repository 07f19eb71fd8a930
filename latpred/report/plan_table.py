"""Plans and sweeps, for the terminal."""

from rich.text import Text

from latpred.placement.plan import Plan
from latpred.placement.solvers.single_cut import Cut
from latpred.placement.sweep import Sweep
from latpred.placement.workload_plan import WorkloadPlan
from latpred.report import plan_text
from latpred.report.terminal import console, milliseconds, printable, say, show_table

_PARTS = (("#", "blue"), ("~", "yellow"), ("=", "green"))  # device, transfer, server
_ROOM_FOR_NUMBERS, _ROOM_FOR_ENERGY = 44, 9
_MOST_ROWS, _MOST_CANDIDATES = 60, 1000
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
    return bar + ">" if round(reached_ms / ms_per_cell) > cells else bar


def _show_candidates(plan: Plan) -> None:
    cuts, has_energy = plan.candidates, plan.energy_mj is not None
    room = max(min(console().width, 130) - _ROOM_FOR_NUMBERS - _ROOM_FOR_ENERGY * has_energy, 20)
    cells = max(room // 4, room - max(len(name) for name in plan.units) - 1, 1)
    cells = min(cells, room - 14, 50)
    # A cut far slower than not cutting at all would flatten the bars that matter.
    slowest = max(cut.latency_ms for cut in cuts)
    ms_per_cell = min(slowest, 2 * max(cuts[0].latency_ms, cuts[-1].latency_ms)) / cells or 1
    rows: list[list[str | Text]] = []
    for cut in cuts:
        name, best = plan_text.cut_name(plan, cut).removeprefix("after "), cut == plan.cut
        figures = [cut.device_ms, cut.transfer_ms, cut.server_ms, cut.latency_ms]
        rows.append(
            [
                Text(printable(name, room - cells), "bold" if best else ""),
                *map(milliseconds, figures + [cut.energy_mj or 0] * has_energy),
                _bar(cut, ms_per_cell, cells),
                Text("best" if best else "" if cut.fits_memory else "too big", "bold"),
            ]
        )
    headers = ["Cut after", ">Device", ">Transfer", ">Server", ">Total", *[">mJ"] * has_energy]
    show_table([*headers, "", ""], rows)
    say("\nSingle cuts, in predicted milliseconds. Bars: # device, ~ transfer, = server.")
    for cut in (cuts[-1], cuts[0]):
        if cut.units_on_device in (0, len(plan.units)):
            too_big = "" if cut.fits_memory else ", and does not fit its memory"
            name = plan_text.cut_name(plan, cut).replace("all", "All", 1)
            say(f"{name}: {milliseconds(cut.latency_ms)} ms{too_big}")
    say()


def _show_rows(table: plan_text.Rows) -> None:
    show_table(table.headers, table.rows[:_MOST_ROWS])
    if len(table.rows) > _MOST_ROWS:
        say(f"and {len(table.rows) - _MOST_ROWS} more, which --json and --report list.")
    say()


def _show_bases(result: Plan | Sweep) -> None:
    hosts = result.hosts
    for basis in dict.fromkeys(hosts.values()):
        say(f"{', '.join(host for host in hosts if hosts[host] == basis)}: {basis}")
    for line in plan_text.statistic_lines(result):
        say(line)


def show_plan(plan: Plan, all_cuts: bool = False) -> None:
    if 0 < len(plan.candidates) <= _MOST_CANDIDATES and plan.objective != "throughput":
        _show_candidates(plan)
    for table in plan_text.plan_tables(plan):
        _show_rows(table)
    _show_bases(plan)
    say(f"\n{plan_text.headline(plan)}", "bold")
    for line in plan_text.findings(plan):
        say(line)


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
        _show_rows(plan_text.plan_tables(plan)[-1])
    show_table(["Host or link", ">Busy"], [[x, f"{y:.1%}"] for x, y in result.utilisation.items()])
    say()
    _show_bases(next(iter(result.plans.values())))
    value = _WORKLOAD_VALUES[result.objective].format(milliseconds(result.value))
    proof = f"It is not proven best. None is below {milliseconds(result.lower_bound)}."
    say(f"\nBest: {value}, as predicted.", "bold")
    say("It is proven that no placement is better." if result.optimal else proof)
