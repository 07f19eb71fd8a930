"""A plan and its candidate cuts, for the terminal."""

from rich.text import Text

from latpred.placement.plan import Plan
from latpred.placement.single_cut import Cut
from latpred.report.terminal import console, milliseconds, printable, say, shortened, show_table

_PARTS = (("#", "blue"), ("~", "yellow"), ("=", "green"))  # device, transfer, server
_ROOM_FOR_NUMBERS = 44
_NOTABLE_GAP = 0.01


def cut_name(plan: Plan, cut: Cut) -> str:
    device, server = plan.hosts
    if cut.units_on_device == len(plan.units):
        return f"all on {device}"
    return f"after {cut.after}" if cut.after else f"all on {server}"


def _bar(cut: Cut, ms_per_cell: float, cells: int) -> Text:
    bar, reached_ms = Text(), 0.0
    for (mark, colour), ms in zip(
        _PARTS, (cut.device_ms, cut.transfer_ms, cut.server_ms), strict=True
    ):
        reached_ms += ms
        bar.append(mark * (min(round(reached_ms / ms_per_cell), cells) - len(bar)), colour)
    return bar + ">" if round(reached_ms / ms_per_cell) > cells else bar


def show_plan(plan: Plan) -> None:
    device, server = plan.hosts
    on_server, on_device = plan.candidates[0], plan.candidates[-1]
    room = max(min(console().width, 130) - _ROOM_FOR_NUMBERS, 20)
    cells = max(room // 4, room - max(len(name) for name in plan.units) - 1, 1)
    cells = min(cells, room - 14, 50)
    # A cut far slower than not cutting at all would flatten the bars that matter.
    slowest = max(cut.latency_ms for cut in plan.candidates)
    ms_per_cell = min(slowest, 2 * max(on_server.latency_ms, on_device.latency_ms)) / cells
    rows: list[list[str | Text]] = []
    for cut in plan.candidates:
        name, best = cut_name(plan, cut).removeprefix("after "), cut == plan.cut
        times = (cut.device_ms, cut.transfer_ms, cut.server_ms, cut.latency_ms)
        rows.append(
            [
                Text(printable(shortened(name, room - cells)), "bold" if best else ""),
                *map(milliseconds, times),
                _bar(cut, ms_per_cell, cells),
                Text("best" if best else "" if cut.fits_memory else "too big", "bold"),
            ]
        )
    show_table(["Cut after", ">Device", ">Transfer", ">Server", ">Total", "", ""], rows)
    say("\nPredicted milliseconds. Bars: # device, ~ transfer, = server.")
    for host, basis in plan.hosts.items():
        say(f"{host}: {basis}")
    say(f"\nBest: {cut_name(plan, plan.cut)}, {milliseconds(plan.latency_ms)} ms", "bold")
    for host, cut in ((device, on_device), (server, on_server)):
        too_big = "" if cut.fits_memory else ", and does not fit its memory"
        ratio = cut.latency_ms / plan.latency_ms
        say(
            f"All on {host}: {milliseconds(cut.latency_ms)} ms, {ratio:.2f} times the best{too_big}"
        )
    if plan.lower_bound < (1 - _NOTABLE_GAP) * plan.latency_ms:
        say(
            "This is the best single cut. No placement of any kind is faster than "
            f"{milliseconds(plan.lower_bound)} ms."
        )
