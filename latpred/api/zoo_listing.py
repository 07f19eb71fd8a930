"""The built-in models."""

from latpred.zoo.names import Option, zoo_options


def zoo_models() -> dict[str, dict[str, Option]]:
    """Each name that may follow `zoo:`, with its options and their defaults."""
    return zoo_options()
