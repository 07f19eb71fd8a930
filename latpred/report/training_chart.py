"""A chart of each scheme's epoch, traffic and client memory along the cuts."""

from collections.abc import Callable
from math import nan
from typing import TYPE_CHECKING

from latpred.report.charts import MOST_LABELS, literal, new_figure, wrapped
from latpred.training.planning.costs import TrainingPlan
from latpred.training.planning.planner import TrainingPlans

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PANELS: dict[str, Callable[[TrainingPlan], float]] = {
    "Predicted epoch, s": lambda plan: plan.epoch_seconds,
    "MB up and down": lambda plan: (plan.bytes_up + plan.bytes_down) / 1e6,
    "Client's memory, MB": lambda plan: plan.client_memory_bytes / 1e6,
}


def training_chart(found: TrainingPlans) -> "Figure":
    """Draw each scheme's epoch time, traffic and client memory against the cut."""
    figure, cuts = new_figure(10, 9), found.cuts
    panels = figure.subplots(len(_PANELS), sharex=True)
    plans = {(plan.scheme, plan.cut): plan for plan in found.plans}
    for axes, (label, value_of) in zip(panels, _PANELS.items(), strict=True):
        for index, scheme in enumerate(dict.fromkeys(plan.scheme for plan in found.plans)):
            if (scheme, None) in plans:
                axes.axhline(value_of(plans[scheme, None]), color=f"C{index}", label=scheme)
            else:  # some lie on top of each other
                values = [value_of(plans[scheme, x]) if (scheme, x) in plans else nan for x in cuts]
                axes.plot(values, f"C{index}:{'o^sxv+'[index]}", fillstyle="none", label=scheme)
        axes.set(ylabel=label, yscale="log")
    best = found.best
    name = literal(f"Best: {best.scheme}" + f" after {best.cut}" * bool(best.cut), 70)
    place = cuts.index(best.cut) if best.cut else 0
    panels[0].plot(place, best.epoch_seconds, "r*", markersize=16, label=name)
    bases = "; ".join(dict.fromkeys(found.hosts.values()))
    panels[0].set_title(f"{literal(found.model, 80)}\n{wrapped(bases, 140)}", fontsize=9)
    ticks = range(0, len(cuts), len(cuts) // MOST_LABELS + 1)
    panels[-1].set_xticks(ticks, [literal(cuts[x], 32) for x in ticks], rotation=90, fontsize=7)
    panels[-1].set(xlabel="Cut after")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure
