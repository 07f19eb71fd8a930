"""Plans for training, and a finished run, for the terminal."""

from latpred.report.terminal import megabytes, milliseconds, say, shortened, show_table
from latpred.training.history import TrainingResult
from latpred.training.planning.planner import TrainingPlans

_CUTS_SHOWN = 3


def show_training_plans(found: TrainingPlans, every_cut: bool) -> None:
    """Print each scheme's best plans."""
    for basis in dict.fromkeys(found.hosts.values()):
        say(f"{', '.join(host for host, x in found.hosts.items() if x == basis)}: {basis}")
    say(f"\nOne epoch of {sum(found.samples.values())} samples in batches of {found.batch}:\n")
    schemes = dict.fromkeys(plan.scheme for plan in found.plans)
    own = [[plan for plan in found.plans if plan.scheme == scheme] for scheme in schemes]
    shown = [plan for plans in own for plan in plans[: None if every_cut else _CUTS_SHOWN]]
    rows = (
        [
            *("best" * (x is found.best), x.scheme, shortened(x.cut or "", 40), str(x.depth or "")),
            milliseconds(x.epoch_seconds),
            *map(megabytes, (x.bytes_up, x.bytes_down, x.client_memory_bytes)),
        ]
        for x in shown
    )
    figures = ">Seconds", ">MB up", ">MB down", ">Client's MB"
    show_table(["", "Scheme", "Cut after", ">Depth", *figures], rows)
    say()
    if hidden := len(found.plans) - len(shown):
        say(f"--all lists {hidden} more.")
    if found.too_large:
        say(f"{len(found.too_large)} do not fit the memory.")
    central = milliseconds(found.central_epoch_seconds)
    say(f"With all the data on {found.server}, an epoch would take {central} s.")
    say("Schemes that average need more epochs than those that take turns.")


def show_training(result: TrainingResult) -> None:
    """Print a run's measured figures beside the predicted ones."""
    cut = f", cut after {result.cut}" * bool(result.cut)
    accuracy = "" if result.accuracy is None else f" Test accuracy {result.accuracy:.2%}."
    say(f"{result.model}: {result.epochs} epoch(s) of {result.scheme}{cut}.{accuracy}\n", "bold")
    pairs = {
        "Seconds": (result.predicted_seconds, result.seconds, 1),
        "MB up": (result.predicted_bytes_up, result.bytes_up, 1e6),
        "MB down": (result.predicted_bytes_down, result.bytes_down, 1e6),
    }
    rows = (
        [
            what,
            "" if predicted is None else milliseconds(predicted / unit),
            milliseconds(measured / unit),
            f"{predicted / measured - 1:+z.1%}" if predicted and measured else "",
        ]
        for what, (predicted, measured, unit) in pairs.items()
    )
    show_table(["", ">Predicted", ">Measured", ">Error"], rows)
    say(f"\nSaved {' and '.join(result.files)} in {result.path}")
