"""Augmentations: each draws the edits for one clip. Arguments and distributions are torchvision v2's."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from random import Random
from typing import Any, Literal, NamedTuple

from clippipes.errors import UsageError, check_int, check_type, is_number
from clippipes.sampling.hashing import key_of
from clippipes.sampling.spatial import Box

Bounds = float | tuple[float, float]
Colour = int | tuple[int, int, int]

_GEOMETRIC = ("shear_x", "shear_y", "translate_x", "translate_y", "rotate")
_FACTORS = ("brightness", "saturation", "contrast", "sharpness")
_COLOUR = (*_FACTORS, "posterize", "solarize", "autocontrast", "equalize")


class Edit(NamedTuple):
    """A function of `media/edits.py`, with its arguments. All frames of a clip get the same."""

    name: str
    arguments: tuple[Any, ...] = ()


class Augment(ABC):
    p: float

    def __post_init__(self) -> None:
        if not is_number(self.p) or not 0 <= self.p <= 1:
            raise UsageError(f"p={self.p!r} is not valid: pass a probability from 0 to 1")

    @abstractmethod
    def draw(self, height: int, width: int, random: Random) -> list[Edit]:
        """The edits for a clip of that size, if it is one of those that `p` chooses."""


def draw_edits(augments: Sequence[Augment], height: int, width: int, seed: int) -> tuple[Edit, ...]:
    """Each augmentation has its own generator, so that streams of different sizes stay in step."""
    edits = []
    for place, augment in enumerate(augments):
        if (random := Random(key_of(seed, place))).random() < augment.p:
            edits += augment.draw(height, width, random)
    return tuple(edits)


@dataclass(frozen=True)
class RandAugment(Augment):
    """Apply random operations at one strength, as torchvision's v2 `RandAugment` does.

    The operations are drawn with replacement from torchvision's 14. Shears and rotations sample bilinearly,
    whereas torchvision's default is the nearest pixel.

    Args:
        num_ops: The number of operations for each clip.
        magnitude: Their strength, from 0 to `num_magnitude_bins - 1`.
        num_magnitude_bins: The number of strengths.
        fill: The colour of the area that a shear, shift or rotation uncovers, as a grey level or `(R, G, B)`
            from 0 to 255. None is black.
        geometric: False omits the five operations that shear, shift and rotate, so that masks, depths and
            boxes stay aligned.
        p: The probability of applying it to a clip.

    Raises:
        UsageError: An argument is out of range.

    Example:
        >>> clips = cp.list_videos("videos").sample_clips(cp.RandomClips(4))
        >>> clips.decode_clips(augment=cp.RandAugment(4, 7))[0]["video"].dtype
        torch.uint8
    """

    num_ops: int = 2
    magnitude: int = 9
    num_magnitude_bins: int = 31
    _: KW_ONLY
    fill: Colour | None = None
    geometric: bool = True
    p: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_int("num_ops", self.num_ops, minimum=0)
        check_int("magnitude", self.magnitude, minimum=0)
        check_int("num_magnitude_bins", self.num_magnitude_bins, minimum=2)
        check_type("geometric", self.geometric, bool, "True or False")
        if self.magnitude >= (bins := self.num_magnitude_bins):
            raise UsageError(f"magnitude={self.magnitude} is not valid: pass a number from 0 to {bins - 1}")
        _colour("fill", 0 if self.fill is None else self.fill)

    def draw(self, height: int, width: int, random: Random) -> list[Edit]:
        names = ("identity", *(_GEOMETRIC if self.geometric else ()), *_COLOUR)
        drawn = [(random.choice(names), random.choice((-1, 1))) for _ in range(self.num_ops)]
        return [self.edit(name, sign, height, width) for name, sign in drawn if name != "identity"]

    def edit(self, name: str, sign: int, height: int, width: int) -> Edit:
        strength = self.magnitude / (self.num_magnitude_bins - 1)
        signed, fill = sign * strength, _colour("fill", self.fill or 0)
        if name in _FACTORS:
            return Edit(name, (1 + 0.9 * signed,))
        match name:
            case "shear_x":
                return Edit("shear", (0.3 * signed, 0.0, fill))
            case "shear_y":
                return Edit("shear", (0.0, 0.3 * signed, fill))
            case "translate_x":
                return Edit("translate", (int(150 / 331 * width * signed), 0, fill))
            case "translate_y":
                return Edit("translate", (0, int(150 / 331 * height * signed), fill))
            case "rotate":
                return Edit(name, (30 * signed, fill))
            case "posterize":
                return Edit(name, (round(8 - 4 * strength),))
            case "solarize":
                return Edit(name, (round(255 * (1 - strength), 6),))
        return Edit(name)


@dataclass(frozen=True)
class ColorJitter(Augment):
    """Jitter colours in a random order, as torchvision's v2 `ColorJitter` does.

    Each amount is a number or a `(low, high)` range. None leaves that property unchanged.

    Args:
        brightness, contrast, saturation: A number x draws a factor from `max(0, 1 - x)` to `1 + x`.
        hue: A number x, at most 0.5, draws a shift from `-x` to `x`, in turns of the colour wheel.
        p: The probability of applying it to a clip.

    Raises:
        UsageError: An argument is out of range.

    Example:
        >>> clips = cp.list_videos("videos").sample_clips(cp.RandomClips(4))
        >>> darker = clips.decode_clips(augment=cp.ColorJitter(brightness=(0.2, 0.5)))[0]["video"]
        >>> int(darker.max()) <= 128
        True
    """

    brightness: Bounds | None = None
    contrast: Bounds | None = None
    saturation: Bounds | None = None
    hue: Bounds | None = None
    _: KW_ONLY
    p: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._ranges()

    def draw(self, height: int, width: int, random: Random) -> list[Edit]:
        edits = [Edit(name, (random.uniform(*bounds),)) for name, bounds in self._ranges().items()]
        return random.sample(edits, len(edits))

    def _ranges(self) -> dict[str, tuple[float, float]]:
        ranges = {}
        for name in ("brightness", "contrast", "saturation", "hue"):
            centre, least, most = (0, -0.5, 0.5) if name == "hue" else (1, 0, math.inf)
            value: Any = 0 if (given := getattr(self, name)) is None else given
            if is_number(value) and 0 <= value <= most:
                value = max(least, centre - value), centre + value
            if (bounds := _range(name, value, least, most)) != (centre, centre):
                ranges[name] = bounds
        return ranges


@dataclass(frozen=True)
class RandomGrayscale(Augment):
    """Turn random clips grey, in three channels, as torchvision's v2 `RandomGrayscale` does.

    Args:
        p: The probability of applying it to a clip.

    Raises:
        UsageError: `p` is not from 0 to 1.

    Example:
        >>> clips = cp.list_videos("videos").sample_clips(cp.RandomClips(4))
        >>> video = clips.decode_clips(augment=cp.RandomGrayscale(p=1))[0]["video"]
        >>> video[:, 0].equal(video[:, 2])
        True
    """

    p: float = 0.1

    def draw(self, height: int, width: int, random: Random) -> list[Edit]:
        return [Edit("grayscale")]


@dataclass(frozen=True)
class GaussianBlur(Augment):
    """Blur a clip by a random amount, as torchvision's v2 `GaussianBlur` does.

    Args:
        kernel_size: An odd number of pixels, or `(width, height)`.
        sigma: The standard deviation in pixels, or a `(low, high)` range to draw it from for each axis.
        p: The probability of applying it to a clip.

    Raises:
        UsageError: An argument is out of range.

    Example:
        >>> clips = cp.list_videos("videos").sample_clips(cp.RandomClips(4))
        >>> blurred = clips.decode_clips(augment=cp.GaussianBlur(9, sigma=2))[0]["video"]
        >>> bool(blurred.float().std() < clips.decode_clips()[0]["video"].float().std())
        True
    """

    kernel_size: int | tuple[int, int]
    sigma: Bounds = (0.1, 2.0)
    _: KW_ONLY
    p: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.draw(1, 1, Random(0))

    def draw(self, height: int, width: int, random: Random) -> list[Edit]:
        size: Any = self.kernel_size
        sizes = tuple(size) if isinstance(size, list | tuple) else (size, size)
        if len(sizes) != 2 or not all(is_number(side) and side > 0 and side % 2 == 1 for side in sizes):
            raise UsageError(f"kernel_size={size!r} is not valid: pass an odd number, or two of them")
        bounds = _range("sigma", (self.sigma,) * 2 if is_number(self.sigma) else self.sigma, 1e-6, math.inf)
        return [Edit("blur", (tuple(map(int, sizes)), (random.uniform(*bounds), random.uniform(*bounds))))]


@dataclass(frozen=True)
class RandomErasing(Augment):
    """Cover one random rectangle in every frame of a clip, as torchvision's v2 `RandomErasing` does.

    Args:
        p: The probability of applying it to a clip.
        scale: The `(low, high)` range of the rectangle's area, as a fraction of the frame's.
        ratio: The `(low, high)` range of the rectangle's height divided by its width.
        value: A grey level or `(R, G, B)` from 0 to 255. Pixels are still uint8, so 0 is black; pass 115 to
            match recipes that erase after normalising, which fills with the mean colour. "random" is noise
            with a mean of 0.45 and a standard deviation of 0.225 of the range, which the usual `Normalize`
            makes about standard normal.

    Raises:
        UsageError: An argument is out of range.

    Example:
        >>> clips = cp.list_videos("videos").sample_clips(cp.RandomClips(4))
        >>> video = clips.decode_clips(augment=cp.RandomErasing(p=1, value=(255, 0, 0)))[0]["video"]
        >>> int(video[:, 0].max()), int(video[:, 1].min())
        (255, 0)
    """

    p: float = 0.5
    scale: tuple[float, float] = (0.02, 0.33)
    ratio: tuple[float, float] = (0.3, 3.3)
    value: Colour | Literal["random"] = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        _range("scale", self.scale, 0, 1)
        _range("ratio", self.ratio, 1e-6, math.inf)
        if self.value != "random":
            _colour("value", self.value)

    def draw(self, height: int, width: int, random: Random) -> list[Edit]:
        for _ in range(10):
            area = height * width * random.uniform(*self.scale)
            ratio = math.exp(random.uniform(*map(math.log, self.ratio)))
            rows, columns = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if rows < height and columns < width:
                # Not `randrange`, so that the box has the same place in a stream of another size.
                top, left = (int(random.random() * (room + 1)) for room in (height - rows, width - columns))
                box = Box(top, left, rows, columns)
                if self.value == "random":
                    return [Edit("erase_with_noise", (box, random.getrandbits(64)))]
                return [Edit("erase", (box, _colour("value", self.value)))]
        return []


def _range(name: str, value: Any, least: float, most: float) -> tuple[float, float]:
    is_pair = isinstance(value, list | tuple) and len(value) == 2 and all(map(is_number, value))
    if not is_pair or not least <= value[0] <= value[1] <= most:
        limits = f"of at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
        raise UsageError(f"{name}={value!r} is not valid: pass (low, high), with values {limits}")
    return float(value[0]), float(value[1])


def _colour(name: str, value: Any) -> tuple[int, ...]:
    levels = tuple(value) if isinstance(value, list | tuple) else (value,) * 3
    if len(levels) != 3 or not all(is_number(level) and level in range(256) for level in levels):
        raise UsageError(
            f"{name}={value!r} is not valid: pass a whole number from 0 to 255, or one for each of R, G and B"
        )
    return tuple(map(int, levels))
