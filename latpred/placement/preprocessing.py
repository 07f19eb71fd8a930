"""How an image becomes a model's input, as flags or a cluster file's `[images]` state it."""

import math
import re
from dataclasses import dataclass, replace
from typing import Any

from latpred.errors import UsageError, suggest

Numbers = tuple[float, ...]
_FITS = ("crop", "pad", "stretch")
_LONGEST_SIDE = 16_384
# Each is a mean and a standard deviation, for red, green and blue.
_NORMALIZATIONS: dict[str, tuple[Numbers, Numbers]] = {
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "0..1": ((0.0,), (1.0,)),
    "-1..1": ((0.5,), (0.5,)),
    "0..255": ((0.0,), (1 / 255,)),
}


@dataclass(frozen=True)
class Preprocessing:
    """None is what was not stated. A float input is (pixel / 255 - mean) / std."""

    resize: str | int | None = None  # crop, pad, stretch, or the shorter side before a crop
    channels: str | None = None
    normalize: str | tuple[Numbers, Numbers] | None = None

    def over(self, other: "Preprocessing") -> "Preprocessing":
        """What this states, and the rest from the other."""
        return replace(other, **{key: x for key, x in vars(self).items() if x is not None})

    def mean_and_std(self, channels: int) -> tuple[Numbers, Numbers]:
        """One number of each for every channel, in the model's order."""
        given = self.normalize or "0..1"
        mean, std = _NORMALIZATIONS[given] if isinstance(given, str) else given
        if isinstance(given, str) and self.channels == "bgr":
            mean, std = mean[::-1], std[::-1]
        if max(len(mean), len(std)) > channels:
            raise UsageError(
                "The model takes greyscale images, but the normalising is for three colours. "
                "Give one number each for the mean and the std."
            )
        return mean * (channels // len(mean)), std * (channels // len(std))


def preprocessing_of(
    resize: Any = None,
    channels: Any = None,
    normalize: Any = None,
    mean: Any = None,
    std: Any = None,
    naming: str = "--{}",
) -> Preprocessing:
    """Check what a user gave. `naming` makes a setting's name into its flag or key."""
    name = naming.format
    if normalize is not None and (mean is not None or std is not None):
        raise UsageError(f"{name('normalize')} sets the mean and the std. Give it, or those two.")
    if normalize is not None:
        normalize = _choice(normalize, tuple(_NORMALIZATIONS), name("normalize"))
    elif mean is not None or std is not None:
        normalize = _stated(mean, std, naming)
    if re.fullmatch(r"[0-9]{1,5}", str(resize).strip()) and 0 < int(resize) <= _LONGEST_SIDE:
        resize = int(resize)
    elif resize is not None:
        side = f" Or give the shorter side before a crop, as in 256, up to {_LONGEST_SIDE}."
        resize = _choice(resize, _FITS, name("resize"), side)
    if channels is not None:
        channels = _choice(channels, ("rgb", "bgr"), name("channels"))
    return Preprocessing(resize, channels, normalize)


def _choice(given: Any, choices: tuple[str, ...], name: str, more: str = "") -> str:
    if (text := str(given).strip().lower()) not in choices:
        raise UsageError(f"{name} cannot be '{given!s:.40}'. {suggest(text, choices)}{more}")
    return text


def _stated(mean: Any, std: Any, naming: str) -> tuple[Numbers, Numbers]:
    """Model cards give them for pixels up to 1 or up to 255, and their size shows which."""
    means = (0.0,) if mean is None else _numbers(mean, naming.format("mean"), 0)
    stds = (1.0,) if std is None else _numbers(std, naming.format("std"), 1e-6)
    if max(*means, *stds) <= 1:
        return means, stds
    if min(stds) < 1 or any(0 < x < 1 for x in means):
        raise UsageError(
            f"{naming.format('mean')} and the std are on different scales. Give both for pixels "
            "from 0 to 1, or both for pixels from 0 to 255."
        )
    return tuple(x / 255 for x in means), tuple(x / 255 for x in stds)


def _numbers(given: Any, name: str, least: float) -> Numbers:
    items: Any = re.split(r"[,\s]+", given.strip(" []()")) if isinstance(given, str) else given
    try:
        numbers = tuple(map(float, items if hasattr(items, "__len__") else [items]))
    except (TypeError, ValueError, OverflowError):
        numbers = (math.nan,)
    if len(numbers) not in (1, 3) or not all(least <= x <= 255 for x in numbers):
        raise UsageError(
            f"{name} cannot be '{given!s:.40}'. Give one {'positive ' * bool(least)}number up "
            "to 255, or one for each of three channels, with a decimal point."
        )
    return numbers
