"""What all charts share. They are saved as PNG, SVG or PDF."""

import io
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING

from latpred.files import check_output_path, write_atomically
from latpred.profiles.profile import ESTIMATE_NOTICE
from latpred.report.terminal import printable, shortened

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SUFFIXES = (".png", ".svg", ".pdf")
MOST_LABELS = 60


def check_plot_path(given: str | os.PathLike[str]) -> Path:
    return check_output_path(given, *_SUFFIXES)


def literal(text: str, most: int = 40) -> str:
    """Matplotlib would read text between dollar signs as a formula."""
    return shortened(printable(text), most).replace("$", r"\$")


def wrapped(text: str, width: int) -> str:
    """For a profile's label, which would lose its caveats if it were shortened."""
    return fill(literal(text, 600), width, break_on_hyphens=False)


def new_figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure

    return Figure((width, height), dpi=130, layout="constrained")


def save_chart(figure: "Figure", path: Path, caveats: Sequence[str]) -> None:
    """A chart travels without the terminal's warnings, so an estimate's basis goes on it."""
    width = int(17 * figure.get_figwidth())
    if notes := [wrapped(text, width) for text in caveats if ESTIMATE_NOTICE in text]:
        figure.suptitle("\n".join(notes), fontsize=7, color="0.3")
    write_atomically(path, rendered(figure, path.suffix.lower()[1:]))


def rendered(figure: "Figure", image_format: str) -> bytes:
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(image, format=image_format)
    return image.getvalue()
