"""The old path of `runtimes.torch.network`."""

from .runtimes.torch.network import TorchLayer, TorchNetwork

Step, Network = TorchLayer, TorchNetwork
