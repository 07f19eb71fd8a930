"""Charts of a plan's candidate cuts or loads, and of a sweep."""

from math import nan
from typing import TYPE_CHECKING, Any

import numpy as np

from latpred.placement.plan import Plan
from latpred.placement.solvers.single_cut import Cut
from latpred.placement.sweep import WHOLE, Sweep
from latpred.report.charts import MOST_LABELS, literal, new_figure, wrapped
from latpred.report.plan_text import cut_names, measured, uncut, varied
from latpred.report.terminal import milliseconds, shortened

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_BARS, _MOST_HOST_LINES = 600, 8


def plan_chart(plan: Plan) -> "Figure":
    return _candidates(plan, plan.cut) if plan.cut else _loads(plan)


def _title(plan: Plan) -> str:
    context = f", at a context of {plan.context_tokens:,} tokens" if plan.context_tokens else ""
    return literal(plan.model or "", 80) + context


def _candidates(plan: Plan, best: Cut) -> "Figure":
    has_energy = plan.energy_mj is not None
    figure = new_figure(12, 8.5 if has_energy else 6.5)
    panels = figure.subplots(1 + has_energy, sharex=True, squeeze=False)[:, 0]
    every = -(-len(plan.candidates) // _MOST_BARS)
    ends = (plan.candidates[0], plan.candidates[-1])
    cuts = [x for i, x in enumerate(plan.candidates) if not i % every or x in (best, *ends)]
    (device, device_basis), (server, server_basis) = plan.hosts.items()
    parts = {
        f"Compute on {shortened(device, 40)}: {device_basis}": [cut.device_ms for cut in cuts],
        "Transfer": [cut.transfer_ms for cut in cuts],
        f"Compute on {shortened(server, 40)}: {server_basis}": [cut.server_ms for cut in cuts],
    }
    axes, base = panels[0], np.zeros(len(cuts))
    for label, times in parts.items():
        axes.bar(range(len(cuts)), times, bottom=base, label=wrapped(label, 110))
        base += times
    if too_big := [index for index, cut in enumerate(cuts) if not cut.fits_memory]:
        veil = {"color": "white", "alpha": 0.7, "hatch": "//", "edgecolor": "0.5", "linewidth": 0}
        axes.bar(too_big, base[too_big], label="Does not fit the memory", **veil)
    names, rivals = cut_names(plan), (best, *uncut(plan))
    alone = zip(uncut(plan), "gb", strict=False)
    lines = [(names[x], x.latency_ms, colour) for x, colour in alone if x.fits_memory and x != best]
    lines.append((f"Best single cut: {names[best]}", best.latency_ms, "r"))
    lines += [(f"The plan, with {plan.cuts} cuts", plan.latency_ms, "k")] * (plan.cuts > 1)
    for name, ms, colour in lines:
        label = literal(f"{name}, {milliseconds(ms)} ms", 100)
        axes.axhline(ms, color=colour, linestyle=":", label=label)
    axes.plot(cuts.index(best), best.latency_ms, "*", color="tab:red", markersize=16)
    _set_top(axes, base.tolist(), max(x.latency_ms for x in rivals), "ms")
    each = " of a token" * bool(plan.context_tokens)
    axes.set(ylabel=f"Predicted latency{each}, ms", title=_title(plan), xmargin=0.01)
    if has_energy:
        energies = [cut.energy_mj or 0 for cut in cuts]
        panels[1].bar(range(len(cuts)), energies, color="tab:purple")
        panels[1].plot(cuts.index(best), best.energy_mj, "*", color="tab:red", markersize=16)
        panels[1].set(ylabel=f"Predicted energy{each}, mJ")
        _set_top(panels[1], energies, max(x.energy_mj or 0 for x in rivals), "mJ")
    step = -(-len(cuts) // MOST_LABELS)
    ticks = sorted({*range(0, len(cuts) - step, step), len(cuts) - 1})
    labels = [literal(names[cuts[tick]], 32) for tick in ticks]
    panels[-1].set_xticks(ticks, labels, rotation=90, fontsize=7)
    panels[-1].set(xlabel="Cut after")
    figure.legend(loc="outside lower center", ncols=2, fontsize=8)
    return figure


def _set_top(axes: Any, values: list[float], rival: float, unit: str) -> None:
    """A cut far worse than not cutting at all would flatten the bars that matter."""
    top = 1.05 * min(max(values), 3 * rival) or 1
    axes.set_ylim(0, top)
    if not (clipped := [index for index, value in enumerate(values) if value > top]):
        return
    label = f"Clipped bar: the tallest reaches {milliseconds(max(values))} {unit}"
    axes.plot(clipped, [top] * len(clipped), "k^", markersize=5, clip_on=False, label=label)
    for index in clipped if len(values) <= MOST_LABELS else ():
        place = {"rotation": 90, "ha": "center", "va": "top", "fontsize": 6}
        axes.text(index, 0.97 * top, milliseconds(values[index]), **place)


def _loads(plan: Plan) -> "Figure":
    loads = list((plan.loads_ms or {}).items())[: MOST_LABELS // 2]
    figure = new_figure(9, 1.5 + 0.3 * len(loads))
    axes = figure.subplots()
    colours = ["tab:blue" if name in plan.hosts else "tab:orange" for name, _ in loads]
    axes.barh(range(len(loads)), [ms for _, ms in loads], color=colours)
    axes.set_yticks(range(len(loads)), [literal(name) for name, _ in loads])
    axes.invert_yaxis()
    each = "token" if plan.context_tokens else "frame"
    axes.set(xlabel=f"Predicted time for each {each}, ms", title=_title(plan))
    return figure


def sweep_chart(sweep: Sweep) -> "Figure":
    figure, points = new_figure(9, 5.5), sweep.points
    axes, places = figure.subplots(), [point.at for point in sweep.points]
    for index, (low, high) in enumerate(sweep.acceleration):
        label = None if index else "Acceleration region: a split is best"
        axes.axvspan(low, high, color="tab:green", alpha=0.15, label=label)
    for host in list(dict.fromkeys(x for point in points for x in point.alone))[:_MOST_HOST_LINES]:
        alone = [point.alone.get(host, nan) for point in points]
        axes.plot(places, alone, "--", linewidth=1, label=literal(f"All on {host}"))
    best = [nan if point.value is None else point.value for point in points]
    axes.plot(places, best, "ko-", markersize=4, label="Best plan")
    for turn in sweep.break_even:
        axes.axvline(turn.at, color="0.4", linestyle=":")
        place = {"xycoords": ("data", "axes fraction"), "va": "top", "rotation": 90, "fontsize": 8}
        axes.annotate(f"break-even at {turn.at:.3g} ", (turn.at, 1), ha="right", **place)  # type: ignore[arg-type]
    if sweep.vary in WHOLE:
        axes.set_xticks(places)
    elif all(point.value for point in points):
        axes.set(xscale="log", yscale="log")
    else:
        axes.set(xscale="log")
    axes.set(xlabel=literal(varied(sweep), 80), title=literal(sweep.model or "", 80))
    axes.set(ylabel=f"Predicted {measured(sweep)}")
    axes.legend(fontsize=8)
    return figure
