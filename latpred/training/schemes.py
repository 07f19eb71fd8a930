"""The ways in which clients and a server can share the training of a model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scheme:
    name: str
    has_clients: bool = True
    is_cut: bool = True
    takes_turns: bool = False  # clients pass their part on; otherwise their parts are averaged
    copies_server_part: bool = False  # one for each client, and they are averaged too
    keeps_labels: bool = False  # the last layers are on the client
    has_local_loss: bool = False


SCHEMES = {
    scheme.name: scheme
    for scheme in (
        Scheme("central", has_clients=False, is_cut=False),
        Scheme("fedavg", is_cut=False),
        Scheme("split", takes_turns=True),
        Scheme("u-shaped", takes_turns=True, keeps_labels=True),
        Scheme("splitfed-v1", copies_server_part=True),
        Scheme("splitfed-v2"),
        Scheme("local-loss", copies_server_part=True, has_local_loss=True),
    )
}
OPTIMISERS = ("adam", "sgd")
LABEL_BYTES = 8
_MOST_HEAD_FEATURES = 2048


@dataclass(frozen=True)
class Recipe:
    """What all members of a run must agree on, and a resumed run with its checkpoint."""

    scheme: str
    clients: int
    batch: int
    optimiser: str
    learning_rate: float
    seed: int
    shares: str

    def batch_sizes(self, samples: int) -> list[int]:
        """A lone last sample joins the one before, for batch normalisation."""
        full, rest = divmod(samples, self.batch)
        if rest == 1 and full and self.batch > 1:
            return [self.batch] * (full - 1) + [self.batch + 1]
        return [self.batch] * full + [rest] * bool(rest)


def head_kernel_size(shape: tuple[int, ...]) -> int:
    """The kernel size of the auxiliary head's average pooling, before its one dense layer."""
    if len(shape) != 4:
        return 1
    channels, rows, columns = shape[1:]
    sizes = range(1, min(rows, columns) + 1)
    fits = (n for n in sizes if channels * (rows // n) * (columns // n) <= _MOST_HEAD_FEATURES)
    return next(fits, sizes[-1])
