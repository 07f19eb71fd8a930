"""Export a small ConvNeXt (Liu et al., 2022) to ONNX, with untrained weights. It needs PyTorch."""

import argparse
import warnings
from collections import OrderedDict

import torch
from torch import nn

ACTIVATIONS = {"gelu": nn.GELU, "relu": nn.ReLU}
_STAGES = (32, 2), (64, 2), (128, 4), (256, 2)  # channels and blocks


class Block(nn.Module):
    def __init__(self, channels: int, activation: str) -> None:
        super().__init__()
        self.depthwise = nn.Conv2d(channels, channels, 7, padding=3, groups=channels)
        self.norm = nn.LayerNorm(channels)
        self.expand = nn.Conv2d(channels, 4 * channels, 1)
        self.activation = ACTIVATIONS[activation]()
        self.project = nn.Conv2d(4 * channels, channels, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.norm(self.depthwise(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return torch.add(x, self.project(self.activation(self.expand(y))))


def convnext(activation: str) -> nn.Module:
    parts, before = OrderedDict[str, nn.Module](), 3
    for number, (channels, blocks) in enumerate(_STAGES, 1):
        stride = 4 if number == 1 else 2
        parts[f"stage{number}"] = nn.Sequential(
            nn.Conv2d(before, channels, stride, stride),
            *(Block(channels, activation) for _ in range(blocks)),
        )
        before = channels
    parts["head"] = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(before, 1000))
    return nn.Sequential(parts).eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="The ONNX file to write.")
    parser.add_argument("--activation", choices=ACTIVATIONS, default="gelu")
    arguments = parser.parse_args()
    image = torch.zeros(1, 3, 224, 224)
    with warnings.catch_warnings(action="ignore"):  # the tracing exporter is deprecated
        torch.onnx.export(
            convnext(arguments.activation), (image,), arguments.file, opset_version=17, dynamo=False
        )


if __name__ == "__main__":
    main()
