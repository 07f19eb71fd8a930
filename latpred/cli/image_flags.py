"""The flags that say how an image becomes a model's input."""

from typing import Annotated

import typer

from latpred.cli.flags import described

Resize = Annotated[
    str | None,
    described("HOW", "crop (default), pad, stretch, or the shorter side before a crop: 256."),
]
Channels = Annotated[str | None, described("ORDER", "rgb (default) or bgr.")]
Normalize = Annotated[
    str | None,
    typer.Option("--normalize", metavar="NAME", help="imagenet, 0..1 (assumed), -1..1 or 0..255."),
]
Mean = Annotated[
    str | None, described("A,B,C", "In place of --normalize: subtract this from each channel.")
]
Std = Annotated[str | None, described("A,B,C", "Then divide by this.")]
