"""A split, a run and measured links, in the terminal."""

from collections.abc import Sequence

from latpred.pipeline.reports import RunReport
from latpred.pipeline.stages.checking import Verification
from latpred.pipeline.stages.manifest import MANIFEST, Split
from latpred.placement.io.link_file import MeasuredLink
from latpred.report.beside_measured import pair_cells, show_basis
from latpred.report.terminal import milliseconds, say, shortened, show_table

_FAR_SHORT, _NOTABLE_SHARE = 1.2, 0.15


def _names(names: Sequence[str]) -> str:
    more = f" and {len(names) - 2} more" * (len(names) > 2)
    return ", ".join(shortened(name, 36) for name in names[:2]) + more


def show_split(split: Split) -> None:
    """Print a table of the stages."""
    rows = (
        [x.file, x.host, f"{x.size_bytes / 1e6:.2f}", _names(x.inputs), _names(x.outputs)]
        for x in split.stages
    )
    show_table(["File", "Host", ">MB", "Inputs", "Outputs"], rows)
    say(f"\nRun them in this order. {MANIFEST} lists every tensor.")
    for tensor, encoding in split.encodings.items():
        if encoding["tensors"]:
            say(f"The stages pass {shortened(tensor, 60)} as {encoding['name']}.")
        else:
            say(f"The plan sends the input {tensor} as {encoding['name']}. Encode it yourself.")


def show_run(report: RunReport) -> None:
    """Print predicted beside measured."""
    planned = [stage for stage in report.plan.stages if stage.units]
    is_same = [x.host for x in planned] == [x.host for x in report.stages]
    rates = report.predicted_throughput_per_s, report.throughput_per_s
    rows = [
        ["Frames a second", *pair_cells(*rates), ""],
        ["Latency", *pair_cells(report.predicted_latency_ms, report.latency_ms, "ms"), ""],
    ]
    for stage in report.stages:
        cells = pair_cells(planned[stage.stage - 1].compute_ms if is_same else None, stage.ms, "ms")
        rows.append([f"Stage {stage.stage} on {stage.host}", *cells, f"{stage.load:.0%}"])
    for link in report.links:
        # The planned bandwidth is the user's figure, and no prediction, so it has no error.
        *cells, _ = pair_cells(link.planned_mbps, link.mbps, "Mbit/s")
        rows.append([f"Link {link.sender} -> {link.receiver}", *cells, "", f"{link.load:.0%}"])
    show_table(["", ">Predicted", ">Measured", ">Error", ">Busy"], rows)
    replayed = f", {report.replayed} of them replayed" * bool(report.replayed)
    links = ", over emulated links" * report.emulated
    say(f"\n{report.frames} frames in {report.seconds:.3g} s{links}{replayed}.", "bold")
    show_basis(report.plan, report.slowdowns)
    if any(event.kind == "switched" for event in report.events):
        say("The plan changed on the way. The predictions are for the last one.")
    if report.predicted_throughput_per_s > _FAR_SHORT * report.throughput_per_s:
        say(_why_short(report))
    if check := report.verification:
        sentences = [_how_close(check)] if check.passed else []
        if check.top1_agreement is not None:
            sentences.append(f"Top-1 agreement: {check.top1_agreement:.1%}.")
        if sentences:
            say(" ".join(sentences))


def _how_close(check: Verification) -> str:
    if check.encodings and check.difference:
        return (
            f"With {' and '.join(check.encodings)}, {check.frames} frames differ from the unsplit "
            f"model by up to {check.difference:.2g} of the largest value."
        )
    within = f"to {check.difference:.1g} of the largest value" if check.difference else "exactly"
    return f"{check.frames} frames match the unsplit model {within}."


def _why_short(report: RunReport) -> str:
    if report.own_cpu_ms * report.throughput_per_s > 1000 * _NOTABLE_SHARE:
        return (
            f"This process spent {milliseconds(report.own_cpu_ms)} ms of CPU time on each frame's "
            "inputs and results, which the plan leaves out. Smaller images are quicker to read."
        )
    return (
        "The table shows which part fell short. Measure a slow link with `latpred links`, "
        "and check a slow stage's host with `latpred evaluate`."
    )


def show_links(links: Sequence[MeasuredLink]) -> None:
    """Print a table of the links."""
    rows = (
        [
            *(x.sender, x.receiver, f"{x.mbps:,.2f}", milliseconds(x.latency_ms)),
            *(f"{x.r_squared:.4f}", f"{x.worst_error:.1%}"),
        ]
        for x in links
    )
    show_table(["From", "To", ">Mbit/s", ">Delay, ms", ">R²", ">Worst error"], rows)
