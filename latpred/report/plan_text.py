"""Plans and sweeps as sentences and rows, for both the terminal and the page."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast

from latpred.placement.plan import Plan
from latpred.placement.problem import Objective
from latpred.placement.solvers.single_cut import Cut, value_of
from latpred.placement.stages import Stage
from latpred.placement.sweep import UNITS, WHOLE, Sweep
from latpred.predictors.statistic import STATISTIC_NAMES
from latpred.report.terminal import milliseconds, shortened

MEASURES = {
    "latency": ("latency", "ms"),
    "throughput": ("period", "ms"),
    "energy": ("energy", "mJ"),
}
_MOST_HOSTS_IN_A_ROUTE, _FEW_CUTS = 8, 3


@dataclass(frozen=True)
class Rows:
    name: str
    headers: list[str]  # `>` marks a column of numbers
    rows: list[list[str]]
    title: str = ""


def unit_labels(plan: Plan) -> dict[str, str]:
    """Each unit's module, or else its name. Units of one module keep the end of their names."""
    counts = Counter(plan.modules.values())
    labels = {name: name for name in plan.units}
    for name, module in plan.modules.items():
        own = name.partition(";")[0].rpartition("/")[2]
        labels[name] = module if counts[module] == 1 else f"{module} ({own})"
    return labels


def cut_names(plan: Plan) -> dict[Cut, str]:
    """The unit that each single cut follows, or the host that runs it all."""
    (device, server), labels = plan.hosts, unit_labels(plan)
    ends = {0: f"all on {server}", len(plan.units): f"all on {device}"}
    return {x: ends.get(x.units_on_device) or labels[x.after or ""] for x in plan.candidates}


def uncut(plan: Plan) -> list[Cut]:
    """The candidates that leave all on one host."""
    return [cut for cut in plan.candidates if cut.units_on_device in (0, len(plan.units))]


def few_cuts(plan: Plan) -> list[Cut]:
    """The best that fit, the plan's, and each host alone, best first."""
    objective = cast(Objective, plan.objective)
    ranked = sorted(
        plan.candidates,
        key=lambda cut: (not cut.fits_memory, round(value_of(cut, objective), 9), cut != plan.cut),
    )
    always = [*uncut(plan), plan.cut, plan.own_cut]
    return [cut for place, cut in enumerate(ranked) if place < _FEW_CUTS or cut in always]


def cuts_table(plan: Plan, cuts: Sequence[Cut]) -> Rows:
    """Its last column marks the best, the plan's if that is another, and those that do not fit."""
    names = cut_names(plan)
    columns: dict[str, Callable[[Cut], str]] = {
        "Cut after": names.__getitem__,
        ">Sends": lambda cut: _size(cut.sent_bytes),
    }
    if any(cut.encodings for cut in cuts):
        columns["As"] = lambda cut: ", ".join(cut.encodings) or "raw" * bool(cut.sent_bytes)
    columns[">Device"] = lambda cut: milliseconds(cut.device_ms)
    columns[">Transfer"] = lambda cut: milliseconds(cut.transfer_ms)
    columns[">Server"] = lambda cut: milliseconds(cut.server_ms)
    columns[">Total"] = lambda cut: milliseconds(cut.latency_ms)
    if plan.objective == "throughput":
        columns[">Period"] = lambda cut: milliseconds(cut.period_ms)
    if plan.energy_mj is not None:
        columns[">mJ"] = lambda cut: milliseconds(cut.energy_mj or 0)
    columns[""] = partial(_mark, plan, plan.own_cut)
    rows, count = [[cell(cut) for cell in columns.values()] for cut in cuts], len(plan.candidates)
    which = "Every single cut" if len(cuts) == count else f"The best of {count} single cuts"
    return Rows("cuts", list(columns), rows, f"{which}, in predicted milliseconds")


def _mark(plan: Plan, own: Cut | None, cut: Cut) -> str:
    if cut == plan.cut:
        return "best"
    return "chosen" if cut == own else "" if cut.fits_memory else "too big"


def basis_lines(hosts: Mapping[str, str]) -> list[str]:
    """Where each host's times come from. Hosts with one basis share a line."""
    return [
        f"{', '.join(host for host in hosts if hosts[host] == basis)}: {basis}"
        for basis in dict.fromkeys(hosts.values())
    ]


def statistic_lines(result: Plan | Sweep) -> list[str]:
    if result.statistic is None:
        return []
    others = [f"the {STATISTIC_NAMES[x]} on {host}" for host, x in result.other_statistics.items()]
    exceptions = f", except for {' and '.join(others)}" if others else ""
    return [f"Each predicted time is the {STATISTIC_NAMES[result.statistic]}{exceptions}."]


def _size(size_bytes: float) -> str:
    if 0 < size_bytes < 100:
        return f"{size_bytes:g} B"
    unit, name = next((x for x in ((1e9, "GB"), (1e6, "MB")) if size_bytes >= x[0]), (1e3, "kB"))
    return f"{size_bytes / unit:.3g} {name}" if size_bytes else ""


def _span(units: tuple[str, ...], labels: Mapping[str, str]) -> str:
    return " to ".join(shortened(labels[x], 40) for x in dict.fromkeys((*units[:1], *units[-1:])))


def _stage_row(number: int, stage: Stage, labels: Mapping[str, str], result: str) -> list[str]:
    encodings = f" as {', '.join(stage.encodings)}" * bool(stage.encodings)
    transfer = [_size(stage.received_bytes) + encodings, milliseconds(stage.transfer_ms)]
    if not stage.units:
        return ["", stage.host, result, "", *transfer, "", ""]
    own = [str(number), stage.host, _span(stage.units, labels), str(len(stage.units))]
    return [*own, *transfer, milliseconds(stage.compute_ms), _size(stage.weight_bytes)]


def _time(ms: float | None) -> str:
    return "no plan" if ms is None else milliseconds(ms)


def plan_tables(plan: Plan) -> list[Rows]:
    labels, result = unit_labels(plan), "the next token" if plan.context_tokens else "the results"
    stages = [_stage_row(number, x, labels, result) for number, x in enumerate(plan.stages, 1)]
    headers = [">Stage", "Host", "Units", ">Count", ">Receives", ">Transfer, ms", ">Compute, ms"]
    headers.append(">Weights")
    for header, sizes in (
        (">KV cache", [stage.kv_cache_bytes or 0 for stage in plan.stages]),
        (">Peak", [stage.peak_memory_bytes or 0 for stage in plan.stages]),
    ):
        if any(sizes):
            headers.append(header)
            stages = [[*row, _size(size)] for row, size in zip(stages, sizes, strict=True)]
    exits = [
        [x.output, f"{x.accuracy:g}", _time(x.latency_ms), "chosen" * (x.output == plan.exit)]
        for x in plan.exits
    ]
    pieces = [
        [
            _span(piece.units, labels) or "nothing yet",
            piece.host or "",
            _size(piece.size_bytes),
            milliseconds(piece.ready_ms),
            _time(piece.latency_ms),
        ]
        for piece in plan.upload
    ]
    tables = [
        Rows("stages", headers, stages),
        Rows("exits", ["Exit", ">Accuracy", ">Best latency, ms", ""], exits),
        Rows("upload", ["Upload", "To", ">Size", ">There after, ms", ">Latency then, ms"], pieces),
    ]
    return [table for table in tables if table.rows]


def headline(plan: Plan) -> str:
    hosts = len(set(plan.placement.values()))
    if plan.cuts:
        where = f"{plan.cuts + 1} stages on {hosts} hosts"
        where = f"after {unit_labels(plan)[plan.stages[0].units[-1]]}" if plan.cuts == 1 else where
    else:
        where = f"all on {plan.stages[0].host}"
    figures = {
        "latency": f"{milliseconds(plan.latency_ms)} ms",
        "throughput": f"{plan.throughput_per_s:.4g} frames a second",
        "energy": "" if plan.energy_mj is None else f"{milliseconds(plan.energy_mj)} mJ",
    }
    if plan.context_tokens:
        figures["latency"] = f"{plan.throughput_per_s:,.4g} tokens a second"
        figures["throughput"] = f"{_time(plan.time_to_first_token_ms)} ms to the first token"
        figures["energy"] += " a token" * bool(figures["energy"])
    first, others = figures.pop(plan.objective), " and ".join(filter(None, figures.values()))
    return f"{'Plan' if plan.forgone else 'Best'}: {where}, {first} (with {others})"


def findings(plan: Plan) -> list[str]:
    measure, unit = MEASURES[plan.objective]
    lines = [f"Bottleneck: {plan.bottleneck}, busy for {milliseconds(plan.period_ms)} ms a frame."]
    if plan.context_tokens:
        lines = [
            f"This is for one conversation, with a prompt of {plan.prompt_tokens:,} tokens. At a "
            f"context of {plan.context_tokens:,}, a token takes {milliseconds(plan.latency_ms)} ms "
            f"and the KV cache {_size(plan.kv_cache_bytes or 0)}. The tables are for that token."
        ]
    if plan.optimal:
        lines[0] += " It is proven that no placement is better."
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
    return [*lines, *_distance_from_best(plan), *_encoding_lines(plan)]


def _distance_from_best(plan: Plan) -> list[str]:
    measure, unit = MEASURES[plan.objective]
    if plan.optimal:
        return []
    bound = f"No placement has a {measure} below {milliseconds(plan.lower_bound)} {unit}"
    if not (other := plan.forgone):
        return [f"It is not proven best. {bound}: a gap of {plan.gap:.2%}."]
    cuts = f"{other.cuts} cut{'s' * (other.cuts > 1)} on {other.hosts} hosts"
    lost = f"{other.gain:.1%}" if other.gain >= 0.001 else "under 0.1%"
    choice = (
        f"A plan with {cuts} has a {measure} of {milliseconds(other.value)} {unit}. This simpler "
        f"one gives up {lost}, which is within the predictions' uncertainty of "
        f"{other.doubt:.1%}. For that plan, use partition --solver exact."
    )
    return [choice] if plan.lower_bound == other.value else [choice, f"{bound}."]


def _encoding_lines(plan: Plan) -> list[str]:
    measure, unit = MEASURES[plan.objective]
    if plan.encodings:
        names = " and ".join(dict.fromkeys(plan.encodings.values()))
        coding_ms = milliseconds(sum(stage.coding_ms for stage in plan.stages))
        return [
            f"Encoding and decoding {names} take {coding_ms} ms of the transfers. "
            "`run --verify` shows the effect on the outputs."
        ]
    if not (hint := plan.encoding_hint):
        return []
    estimate = " That is an estimate: add --inputs too, for your own sizes." * hint.is_estimate
    return [
        f"With {hint.flags}, at some loss, the {measure} would be {milliseconds(hint.value)} "
        f"{unit}: {hint.factor:.2f} times better.{estimate}"
    ]


def measured(sweep: Sweep) -> str:
    measure, unit = MEASURES[sweep.objective]
    return f"{measure}{' of a token' * bool(sweep.context_tokens)}, {unit}"


def varied(sweep: Sweep) -> str:
    whose = f" ({sweep.host})" if sweep.host else ""
    return UNITS[sweep.vary][0].upper() + UNITS[sweep.vary][1:] + whose


def _with(encodings: Mapping[str, str]) -> str:
    return f", with {' and '.join(dict.fromkeys(encodings.values()))}" * bool(encodings)


def sweep_table(sweep: Sweep) -> Rows:
    def route(hosts: tuple[str, ...]) -> str:
        is_short = len(hosts) <= _MOST_HOSTS_IN_A_ROUTE
        return " > ".join(hosts) if is_short else f"{len(hosts)} stages on {len(set(hosts))} hosts"

    rows = [
        [
            f"{point.at:g}",
            _time(point.value),
            f"{point.gain:.2f}" if point.gain else "",
            "yes" if point.optimal else "simpler" if point.simplified else "no",
            route(point.route) + _with(point.encodings),
        ]
        for point in sweep.points
    ]
    headers = [f">{varied(sweep)}", f">Best {measured(sweep)}", ">Gain", "Proven", "Stages"]
    if sweep.context_tokens and sweep.objective == "latency":
        headers.insert(2, ">Tokens a second")
        for row, point in zip(rows, sweep.points, strict=True):
            row.insert(2, f"{1000 / point.value:,.4g}" if point.value else "")
    return Rows("points", headers, rows)


def sweep_findings(sweep: Sweep) -> list[str]:
    unit = UNITS[sweep.vary]
    lines = [
        f"Break-even at {turn.at:.3g} {unit}: {turn.below} below, {turn.above} "
        + ("from there." if sweep.vary in WHOLE else "above.")
        for turn in sweep.break_even
    ]
    if any(point.simplified for point in sweep.points):
        lines.append(
            "Where a plan is marked simpler, more cuts gain less than the predictions' "
            "uncertainty. --solver exact takes them."
        )
    spans = ", and ".join(f"from {low:.4g} to {high:.4g}" for low, high in sweep.acceleration)
    region = f"a split beats every single host {spans} {unit}" if spans else "none in this range"
    return [*lines, f"Acceleration region: {region}."]
