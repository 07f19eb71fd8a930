"""Why a model is slow, for the terminal: its slowest layers, and time by module or by type."""

import re
from collections.abc import Sequence
from heapq import nlargest
from os.path import commonprefix

from latpred.profiles.prediction import KernelTime, Prediction
from latpred.report.breakdown import (
    count_text,
    kernel_label,
    kernels_by_type,
    module_tree,
    outline,
    place_of,
    shape_text,
    total_ms,
)
from latpred.report.terminal import console, milliseconds, say, shortened, show_table

_SHORTEST_NAME, _LONGEST_NAME = 16, 60
_LEAST_SHARE = 0.01
_TYPES_IN_A_LINE = 3


def show_kernels(
    prediction: Prediction, every_kernel: bool, most_layers: int = 5, most_groups: int = 6
) -> None:
    kernels = prediction.kernels
    if every_kernel:
        rows = [
            [
                kernel_label(kernel),
                *_time_cells([kernel], prediction),
                ", ".join(shortened(name, _LONGEST_NAME) for name in kernel.layers),
            ]
            for kernel in kernels
        ]
        show_table(["Kernel", ">ms", ">Share", "Layers"], rows)
        return
    if most_layers:
        _show_slowest(prediction, most_layers)
        say()
    by_type = kernels_by_type(kernels)
    if (tree := module_tree(kernels)) is None:
        _show_groups("Time by kernel type", by_type, prediction, most_groups)
        return
    modules = outline(tree, merge_repeats=True)
    _show_groups("Time by module", [(x.name, x.kernels) for x in modules], prediction, most_groups)
    shares = (
        f"{_brief(label)} {total_ms(own) / prediction.latency_ms:.0%}"
        for label, own in by_type[:_TYPES_IN_A_LINE]
    )
    say(f"\nBy kernel type: {', '.join(shares)}.")


def _time_cells(kernels: Sequence[KernelTime], prediction: Prediction) -> list[str]:
    time_ms = total_ms(kernels)
    return [milliseconds(time_ms), f"{time_ms / prediction.latency_ms:.1%}"]


def _brief(label: str) -> str:
    """Without an operator's domain, such as `com.microsoft:`."""
    return re.sub(r"(?<![^+])[\w.]+:", "", label)


def _show_slowest(prediction: Prediction, most: int) -> None:
    headers = ["Slowest layers", "Kernel", "Output", ">MACs", ">ms", ">Share"]
    rows = [
        [
            place_of(x),
            _brief(kernel_label(x)),
            shape_text(x),
            count_text(x.macs),
            *_time_cells([x], prediction),
        ]
        for x in nlargest(most, prediction.kernels, key=lambda x: x.latency_ms)
    ]
    if _room(headers, rows) < max(len(name) for name, *_ in rows):
        for row in rows:  # the name matters more than what is fused in
            row[1] = re.sub(r"\+\S+", "+…", row[1])
    _show_fitted(headers, rows)


def _show_groups(
    title: str, groups: list[tuple[str, list[KernelTime]]], prediction: Prediction, most: int
) -> None:
    """The largest keep their order, and the others share a row."""
    ranked = nlargest(most, groups, key=lambda group: total_ms(group[1]))
    large = {name for name, own in ranked if total_ms(own) >= _LEAST_SHARE * prediction.latency_ms}
    others = [own for name, own in groups if name not in large]
    if len(others) > 1:
        rest = f"{len(others)} others", [kernel for own in others for kernel in own]
        groups = [*(group for group in groups if group[0] in large), rest]
    rows = [
        [name, str(len(own)), count_text(sum(x.macs for x in own)), *_time_cells(own, prediction)]
        for name, own in groups
    ]
    _show_fitted([title, ">Kernels", ">MACs", ">ms", ">Share"], rows)


def _room(headers: list[str], rows: list[list[str]]) -> int:
    """The width that the other columns leave for the first."""
    _, *others = zip([x.removeprefix(">") for x in headers], *rows, strict=True)
    return console().width - sum(max(map(len, column)) + 2 for column in others)


def _show_fitted(headers: list[str], rows: list[list[str]]) -> None:
    """The names in the first column are shortened, so that each row takes one line."""
    most = min(max(_room(headers, rows), _SHORTEST_NAME), _LONGEST_NAME)
    # Long names tend to begin alike, and to differ soon after.
    shared = commonprefix([name for name, *_ in rows if len(name) > most])  # noqa: RUF071
    start = max(map(shared.rfind, "./_")) + 1

    def fitted(name: str) -> str:
        if len(name) > most and start:
            name = "…" + name[min(start, len(name) + 1 - most) :]
        return shortened(name, most)

    show_table(headers, ([fitted(name), *cells] for name, *cells in rows))
