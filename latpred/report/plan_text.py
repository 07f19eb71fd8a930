"""Plans and sweeps as sentences and rows, for both the terminal and the page."""

from dataclasses import dataclass

from latpred.placement.plan import Plan
from latpred.placement.solvers.single_cut import Cut
from latpred.placement.stages import Stage
from latpred.placement.sweep import UNITS, WHOLE, Sweep
from latpred.predictors.statistic import STATISTIC_NAMES
from latpred.report.terminal import milliseconds, shortened

MEASURES = {
    "latency": ("latency", "ms"),
    "throughput": ("period", "ms"),
    "energy": ("energy", "mJ"),
}
_MOST_HOSTS_IN_A_ROUTE = 8


@dataclass(frozen=True)
class Rows:
    name: str
    headers: list[str]  # `>` marks a column of numbers
    rows: list[list[str]]


def cut_name(plan: Plan, cut: Cut) -> str:
    device, server = plan.hosts
    if cut.units_on_device == len(plan.units):
        return f"all on {device}"
    return f"after {cut.after}" if cut.after else f"all on {server}"


def statistic_lines(result: Plan | Sweep) -> list[str]:
    if result.statistic is None:
        return []
    others = [f"the {STATISTIC_NAMES[x]} on {host}" for host, x in result.other_statistics.items()]
    exceptions = f", except for {' and '.join(others)}" if others else ""
    return [f"Each predicted time is the {STATISTIC_NAMES[result.statistic]}{exceptions}."]


def _size(size_bytes: float) -> str:
    unit, name = next((x for x in ((1e9, "GB"), (1e6, "MB")) if size_bytes >= x[0]), (1e3, "kB"))
    return f"{size_bytes / unit:.3g} {name}" if size_bytes else ""


def _span(units: tuple[str, ...]) -> str:
    return " to ".join(shortened(name, 32) for name in dict.fromkeys((*units[:1], *units[-1:])))


def _stage_row(number: int, stage: Stage) -> list[str]:
    transfer = [_size(stage.received_bytes), milliseconds(stage.transfer_ms)]
    if not stage.units:
        return ["", stage.host, "the results", "", *transfer, "", ""]
    own = [str(number), stage.host, _span(stage.units), str(len(stage.units))]
    return [*own, *transfer, milliseconds(stage.compute_ms), _size(stage.weight_bytes)]


def _time(ms: float | None) -> str:
    return "no plan" if ms is None else milliseconds(ms)


def plan_tables(plan: Plan) -> list[Rows]:
    stages = [_stage_row(number, stage) for number, stage in enumerate(plan.stages, 1)]
    headers = [">Stage", "Host", "Units", ">Count", ">Receives", ">Transfer, ms", ">Compute, ms"]
    headers.append(">Weights")
    if any(stage.peak_memory_bytes for stage in plan.stages):
        headers.append(">Peak")
        for row, stage in zip(stages, plan.stages, strict=True):
            row.append(_size(stage.peak_memory_bytes or 0))
    exits = [
        [x.output, f"{x.accuracy:g}", _time(x.latency_ms), "chosen" * (x.output == plan.exit)]
        for x in plan.exits
    ]
    pieces = [
        [
            _span(piece.units) or "nothing yet",
            piece.host or "",
            _size(piece.size_bytes),
            milliseconds(piece.ready_ms),
            _time(piece.latency_ms),
        ]
        for piece in plan.upload
    ]
    tables = [
        Rows("exits", ["Exit", ">Accuracy", ">Best latency, ms", ""], exits),
        Rows("upload", ["Upload", "To", ">Size", ">There after, ms", ">Latency then, ms"], pieces),
        Rows("stages", headers, stages),
    ]
    return [table for table in tables if table.rows]


def headline(plan: Plan) -> str:
    hosts = len(set(plan.placement.values()))
    if plan.cuts:
        where = f"{plan.cuts + 1} stages on {hosts} hosts"
        where = f"after {plan.stages[0].units[-1]}" if plan.cuts == 1 else where
    else:
        where = f"all on {plan.stages[0].host}"
    figures = {
        "latency": f"{milliseconds(plan.latency_ms)} ms",
        "throughput": f"{plan.throughput_per_s:.4g} frames a second",
        "energy": "" if plan.energy_mj is None else f"{milliseconds(plan.energy_mj)} mJ",
    }
    first, others = figures.pop(plan.objective), " and ".join(filter(None, figures.values()))
    return f"Best: {where}, {first} (with {others})"


def findings(plan: Plan) -> list[str]:
    measure, unit = MEASURES[plan.objective]
    lines = [f"Bottleneck: {plan.bottleneck}, busy for {milliseconds(plan.period_ms)} ms a frame."]
    if (gain := plan.gain) is None:
        lines.append("No single host can run it all.")
    elif plan.cuts:
        value = f"{milliseconds(gain.value)} {unit}"
        line = f"The best single host, {gain.host}, has a {measure} of {value}"
        line += f": {gain.factor:.2f} times the plan's." if gain.factor else "."
        if gain.interval and gain.probability is not None:
            chance = f"{gain.probability:.0%}" if gain.probability < 0.99 else "over 99%"
            low, high = gain.interval
            line += (
                f" Given the predictions' intervals, that is {low:.2f} to {high:.2f}, and the "
                f"chance that the plan is better is {chance}."
            )
        else:
            line += " These times have no interval, so how sure that is cannot be said."
        lines.append(line)
    if plan.optimal:
        return [*lines, "It is proven that no placement is better."]
    return [
        *lines,
        f"It is not proven best. No placement has a {measure} below "
        f"{milliseconds(plan.lower_bound)} {unit}: a gap of {plan.gap:.2%}.",
    ]


def varied(sweep: Sweep) -> str:
    whose = f" ({sweep.host})" if sweep.host else ""
    return UNITS[sweep.vary][0].upper() + UNITS[sweep.vary][1:] + whose


def sweep_table(sweep: Sweep) -> Rows:
    def route(hosts: tuple[str, ...]) -> str:
        is_short = len(hosts) <= _MOST_HOSTS_IN_A_ROUTE
        return " > ".join(hosts) if is_short else f"{len(hosts)} stages on {len(set(hosts))} hosts"

    rows = [
        [
            f"{point.at:g}",
            _time(point.value),
            f"{point.gain:.2f}" if point.gain else "",
            "yes" if point.optimal else "no",
            route(point.route),
        ]
        for point in sweep.points
    ]
    value = ">Best {}, {}".format(*MEASURES[sweep.objective])
    return Rows("points", [f">{varied(sweep)}", value, ">Gain", "Proven", "Stages"], rows)


def sweep_findings(sweep: Sweep) -> list[str]:
    unit = UNITS[sweep.vary]
    lines = [
        f"Break-even at {turn.at:.3g} {unit}: {turn.below} below, {turn.above} "
        + ("from there." if sweep.vary in WHOLE else "above.")
        for turn in sweep.break_even
    ]
    spans = ", and ".join(f"from {low:.4g} to {high:.4g}" for low, high in sweep.acceleration)
    region = f"a split beats every single host {spans} {unit}" if spans else "none in this range"
    return [*lines, f"Acceleration region: {region}."]
