"""Predict how long a neural network takes on a device, and where to split it."""

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from latpred.api.public import *  # noqa: F403
    from latpred.api.public import __all__ as __all__
    from latpred.version import __version__ as __version__
else:
    # Names load on first use, so that the command takes care of Ctrl-C before any slow import.
    def __getattr__(name: str) -> object:
        from latpred.api import public

        globals().update({x: getattr(public, x) for x in ("__all__", *public.__all__)})
        if name not in globals():
            raise AttributeError(f"module 'latpred' has no attribute '{name}'")
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*__getattr__("__all__"), *globals()} - {"TYPE_CHECKING"})
