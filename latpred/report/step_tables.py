"""Predicted training steps, for the terminal."""

from collections.abc import Sequence

from latpred.profiles.training_step import LayerStep, TrainingPrediction
from latpred.report.terminal import megabytes, milliseconds, say, shortened, show_table

_LAYERS_SHOWN = 12
_PHASES = (">Forward, ms", ">Backward, ms", ">Optimiser, ms")


def show_steps(steps: Sequence[TrainingPrediction], every_layer: bool) -> None:
    """Print predicted training steps. Several are compared with the first."""
    for index, profile in enumerate(dict.fromkeys(step.profile for step in steps)):
        own = [step for step in steps if step.profile == profile]
        say("\n" * bool(index) + f"A step of {own[0].batch} with Adam, predicted for {profile}.\n")
        rows = (
            [
                *(
                    x.model,
                    milliseconds(x.latency_ms),
                    " to ".join(map(milliseconds, x.interval_ms)),
                ),
                *map(milliseconds, x.phases_ms.values()),
                f"{x.latency_ms / steps[0].latency_ms:.0%}",
            ]
            for x in own
        )
        show_table(
            ["Model", ">Step, ms", ">90% interval", *_PHASES, ">Relative to the first"], rows
        )
    say("\nMemory in MB, estimated from the shapes. PyTorch itself comes on top.\n")
    sizes = {x.model: map(megabytes, x.memory_bytes.values()) for x in steps}
    headers = (f">{key.capitalize()}" for key in steps[0].memory_bytes)
    show_table(["Model", *headers], ([model, *cells] for model, cells in sizes.items()))
    for step in steps if every_layer or len(steps) == 1 else ():
        _show_layers(step, every_layer)


def _show_layers(step: TrainingPrediction, every_layer: bool) -> None:
    def times(x: LayerStep) -> tuple[float, ...]:
        return x.forward_ms, x.backward_ms, x.optimiser_ms

    slowest = set(sorted(step.layers, key=lambda x: -sum(times(x)))[:_LAYERS_SHOWN])
    shown = [x for x in step.layers if every_layer or x in slowest]
    is_all = len(shown) == len(step.layers)
    say(
        f"\nThe {'layers' if is_all else 'slowest layers (--kernels lists all)'} of {step.model}:\n"
    )
    rows = ([shortened(x.name, 50), x.type, *map(milliseconds, times(x))] for x in shown)
    show_table(["Layer", "Type", *_PHASES], rows)
