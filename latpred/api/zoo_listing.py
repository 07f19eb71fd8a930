"""The built-in models."""

from latpred.zoo.names import ARCHITECTURES, Option


def zoo_models() -> dict[str, dict[str, Option]]:
    """Each name that may follow `zoo:`, with its options and their defaults."""
    return {name: architecture.options for name, architecture in ARCHITECTURES.items()}
