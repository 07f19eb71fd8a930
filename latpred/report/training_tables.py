"""Plans for training, and a finished run, for the terminal."""

from latpred.report.beside_measured import show_pairs
from latpred.report.plan_text import basis_lines
from latpred.report.terminal import megabytes, milliseconds, say, shortened, show_table
from latpred.training.history import TrainingResult
from latpred.training.planning.planner import TrainingPlans

_CUTS_SHOWN = 3


def show_training_plans(found: TrainingPlans, every_cut: bool) -> None:
    """Print each scheme's best plans."""
    for line in basis_lines(found.hosts):
        say(line)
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
        say(f"{len(found.too_large)} other plan(s) do not fit the hosts' memory.")
    central = milliseconds(found.central_epoch_seconds)
    say(f"With all the data on {found.server}, an epoch would take {central} s.")
    say("Schemes that average need more epochs than those that take turns.")


def show_training(result: TrainingResult) -> None:
    """Print a run's measured figures beside the predicted ones."""
    cut = f", cut after {result.cut}" * bool(result.cut)
    accuracy = "" if result.accuracy is None else f" Test accuracy {result.accuracy:.2%}."
    say(f"{result.model}: {result.epochs} epoch(s) of {result.scheme}{cut}.{accuracy}\n", "bold")
    sizes = {
        "MB up": (result.predicted_bytes_up, result.bytes_up),
        "MB down": (result.predicted_bytes_down, result.bytes_down),
    }
    traffic = {name: (x and x / 1e6, y / 1e6) for name, (x, y) in sizes.items()}
    show_pairs({"Seconds": (result.predicted_seconds, result.seconds), **traffic})
    say(f"\nSaved {' and '.join(result.files)} in {result.path}")
