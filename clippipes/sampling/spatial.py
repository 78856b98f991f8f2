"""Spatial options: which part of a frame is kept, and at what size. All frames of a clip get the same."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass, field
from fractions import Fraction
from itertools import chain
from random import Random
from typing import Any, ClassVar, Literal, NamedTuple, get_args

from clippipes.errors import UsageError, VideoError, check_choice, check_int, check_type, is_number
from clippipes.limits import MAX_ASPECT_RATIO, MAX_FRAME_PIXELS, MAX_THIN_PIXELS

Size = int | tuple[int, int]
Interpolation = Literal["fast", "bilinear", "bicubic", "nearest"]


class Box(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)


class View(NamedTuple):
    """Take `source` from the upright frame, scale it to `size`, keep `crop` of that, and maybe mirror it.

    The numbers of a `source` whose edges lie between pixels are all floats. Its `crop` is then the whole.
    """

    source: Box
    size: tuple[int, int]
    crop: Box
    flip: bool = False

    @classmethod
    def whole(cls, height: int, width: int, size: tuple[int, int] | None = None) -> "View":
        size = size or (height, width)
        return cls(Box(0, 0, height, width), size, Box(0, 0, *size))

    @property
    def scale(self) -> tuple[float, float]:
        """Across and down."""
        return self.size[1] / self.source.width, self.size[0] / self.source.height

    @property
    def corners(self) -> tuple[float, float, float, float]:
        """The left, top, right and bottom of what is kept, in the upright frame's pixels."""
        across, down = self.scale
        left, top = self.source.left + self.crop.left / across, self.source.top + self.crop.top / down
        return left, top, left + self.crop.width / across, top + self.crop.height / down

    def moved(self, old: tuple[int, int], new: tuple[int, int], output: tuple[int, int]) -> "View":
        """The same part of a picture that has the size `new` and not `old`, scaled to `output`."""
        if old == new and output == self.crop[2:]:
            return self
        scalings, parts = [], []
        for axis in (0, 1):
            ratio, zoom = Fraction(new[axis], old[axis]), Fraction(output[axis], self.crop[axis + 2])
            start, length = self.source[axis] * ratio, self.source[axis + 2] * ratio
            size, first = self.size[axis] * zoom, self.crop[axis] * zoom
            scalings.append((start, length, size, first))
            parts.append((start + first * length / size, output[axis] * length / size))
        if all(number.denominator == 1 for number in chain(*scalings)):
            (top, height, rows, row), (left, width, columns, column) = (map(int, own) for own in scalings)
            return View(Box(top, left, height, width), (rows, columns), Box(row, column, *output), self.flip)
        kind: Any = int if all(number.denominator == 1 for number in chain(*parts)) else float
        return View(Box(*map(kind, chain(*zip(*parts, strict=True)))), output, Box(0, 0, *output), self.flip)


@dataclass(frozen=True)
class Spatial(ABC):
    """The base of the spatial options. A size is one number or (height, width)."""

    size: Size
    _: KW_ONLY
    flip: bool = False
    """Mirror half of the clips."""
    interpolation: Interpolation = "fast"
    """Any but "fast" is `torch.nn.functional.interpolate` of the RGB frame in float32, rounded."""
    antialias: bool = True

    crops: ClassVar[int] = 1

    def __post_init__(self) -> None:
        self._check_size()
        check_choice("flip", self.flip, (False, True))
        check_choice("interpolation", self.interpolation, get_args(Interpolation))
        if self.interpolation == "fast" and not self.antialias:
            raise UsageError(
                "antialias=False does not work with interpolation='fast': pass interpolation='bilinear'"
            )

    def _check_size(self) -> None:
        _check_size("size", self.size)

    @property
    def output_size(self) -> tuple[int, int] | None:
        """The size of every view, or None where it depends on the video."""
        return _pair(self.size)

    def views(self, height: int, width: int, random: Random) -> list[View]:
        """Raises `VideoError`, with no file's name, for a frame that is too thin to scale."""
        views = self._views(height, width, random)
        if max(height, width) > MAX_ASPECT_RATIO * min(height, width):
            before, after = views[0].source[2:], views[0].size
            # One side is scaled at a time, so the picture in between may be larger than both.
            if before != after and math.prod(map(max, before, after)) > MAX_THIN_PIXELS:
                raise VideoError(
                    f"its {width}x{height} frames are too thin to scale to {after[1]}x{after[0]}: past "
                    f"{MAX_ASPECT_RATIO}:1, the limit is {MAX_THIN_PIXELS:,} pixels"
                )
        flip = self.flip and random.random() < 0.5
        return [view._replace(flip=flip) for view in views]

    @abstractmethod
    def _views(self, height: int, width: int, random: Random) -> list[View]: ...


@dataclass(frozen=True)
class Resize(Spatial):
    """Scale the whole frame.

    Like every spatial option, it treats all frames of a clip alike.

    Args:
        size: The short side, or exactly `(height, width)`. The long side is rounded down, as in torchvision.
        flip: Mirror a random half of the clips horizontally.
        interpolation: "fast" crops and scales in YUV with an antialiased bilinear filter. On Kinetics footage
            at 224 and 112 pixels it reaches at least 40 dB PSNR against torch's; saturated test patterns
            differ more. A compiled kernel does this, with identical bytes on every processor. Rarer pixel
            formats, and installs without a compiler, use FFmpeg's scaler, whose pixels differ slightly.

            "bilinear", "bicubic" and "nearest" are `torch.nn.functional.interpolate` of the RGB frame in
            float32, rounded. Use these to match pretrained weights.
        antialias: As in torch's `interpolate`. False needs an `interpolation` other than "fast".
        max_pixels: Instead of `size`, keep the aspect ratio and scale down to at most this many pixels.
        multiple_of: With `max_pixels`, round each side to a multiple of this, such as a model's patch size.
            Only this rounding can enlarge a frame.

    Raises:
        UsageError: An argument is out of range, or not exactly one of `size` and `max_pixels` is given.

    Example:
        >>> clips = cp.list_videos("videos").sample_clips(cp.RandomClips(4))
        >>> clips.decode_clips(cp.Resize((32, 48)))[0]["video"].shape
        torch.Size([4, 3, 32, 48])
    """

    size: Size = 0
    max_pixels: int | None = field(default=None, kw_only=True)
    multiple_of: int = field(default=1, kw_only=True)

    def _check_size(self) -> None:
        check_int("multiple_of", self.multiple_of)
        if self.max_pixels is None and self.multiple_of == 1:
            super()._check_size()
        elif self.max_pixels is None or self.size:
            raise UsageError(
                "Resize takes either size or max_pixels, and multiple_of needs max_pixels: pass one"
            )
        else:
            check_int("max_pixels", self.max_pixels, minimum=self.multiple_of**2)

    @property
    def output_size(self) -> tuple[int, int] | None:
        return None if isinstance(self.size, int) else _pair(self.size)

    def _views(self, height: int, width: int, random: Random) -> list[View]:
        if self.max_pixels is None:
            return [View.whole(height, width, scaled_size(height, width, self.size))]
        patch, most = self.multiple_of, self.max_pixels // self.multiple_of**2
        rows, columns = max(1, round(height / patch)), max(1, round(width / patch))
        if rows * columns > most:
            scale = min(1, math.sqrt(self.max_pixels / (height * width))) + 1e-9
            rows, columns = (min(most, max(1, int(side * scale / patch))) for side in (height, width))
        return [View.whole(height, width, (rows * patch, columns * patch))]


@dataclass(frozen=True)
class Cover(Spatial):
    """Scale until the frame just covers `size`, and keep its middle."""

    def _views(self, height: int, width: int, random: Random) -> list[View]:
        rows, columns = _pair(self.size)
        scale = max(rows / height, columns / width)
        size = max(rows, round(height * scale)), max(columns, round(width * scale))
        crop = Box((size[0] - rows) // 2, (size[1] - columns) // 2, rows, columns)
        return [View.whole(height, width, size)._replace(crop=crop)]


@dataclass(frozen=True, kw_only=True)
class _Crop(Spatial):
    resize: Size | None = None
    """Scale first, as `Resize` does. Without it, only a frame smaller than the crop is scaled, up to fit."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.resize is not None:
            _check_size("resize", self.resize)
            fits = min if isinstance(self.resize, int) else tuple
            if any(a < b for a, b in zip(_pair(self.resize), _pair(fits(_pair(self.size))), strict=True)):  # type: ignore[arg-type]
                raise UsageError(
                    f"resize={self.resize!r} is smaller than size={self.size!r}: increase resize"
                )

    def _views(self, height: int, width: int, random: Random) -> list[View]:
        rows, columns = _pair(self.size)
        size = (height, width) if self.resize is None else scaled_size(height, width, self.resize)
        if (grow := max(rows / size[0], columns / size[1])) > 1:
            size = (max(rows, int(size[0] * grow)), max(columns, int(size[1] * grow)))
        whole = View.whole(height, width, size)
        corners = self._corners(size[0] - rows, size[1] - columns, random)
        return [whole._replace(crop=Box(top, left, rows, columns)) for top, left in corners]

    @abstractmethod
    def _corners(self, down: int, across: int, random: Random) -> list[tuple[int, int]]: ...


@dataclass(frozen=True)
class CenterCrop(_Crop):
    """Crop the middle of the frame, with torchvision's rounding.

    A frame that is smaller than the crop is scaled up to fit.

    Args:
        size: The side of a square crop, or `(height, width)`.
        resize: Scale to this size first, as `Resize` does. None crops at the frame's own size.
        flip, interpolation, antialias: As in `Resize`.

    Raises:
        UsageError: An argument is out of range, or `resize` is smaller than `size`.

    Example:
        >>> clips = cp.list_videos("videos").sample_clips(cp.RandomClips(4))
        >>> clips.decode_clips(cp.CenterCrop(32, resize=40))[0]["video"].shape
        torch.Size([4, 3, 32, 32])
    """

    def _corners(self, down: int, across: int, random: Random) -> list[tuple[int, int]]:
        return [(round(down / 2), round(across / 2))]


@dataclass(frozen=True)
class RandomCrop(_Crop):
    """Crop at a random place, which is the same for all frames of a clip.

    Args:
        size, resize: As in `CenterCrop`.
        flip, interpolation, antialias: As in `Resize`.

    Raises:
        UsageError: As in `CenterCrop`.

    Example:
        >>> clips = cp.list_videos("videos").sample_clips(cp.RandomClips(4))
        >>> clips.decode_clips(cp.RandomCrop(32, resize=40, flip=True))[0]["video"].shape
        torch.Size([4, 3, 32, 32])
    """

    def _corners(self, down: int, across: int, random: Random) -> list[tuple[int, int]]:
        return [(int(random.random() * (down + 1)), int(random.random() * (across + 1)))]


@dataclass(frozen=True)
class ThreeCrop(_Crop):
    """Crop three views, at the start, middle and end of the long side.

    Args:
        size, resize: As in `CenterCrop`.
        flip, interpolation, antialias: As in `Resize`.

    Raises:
        UsageError: As in `CenterCrop`.

    Example:
        >>> clips = cp.list_videos("videos").sample_clips(cp.RandomClips(4))
        >>> clips.decode_clips(cp.ThreeCrop(32, resize=(32, 48)))[0]["video"].shape
        torch.Size([3, 4, 3, 32, 32])
    """

    crops: ClassVar[int] = 3

    def _corners(self, down: int, across: int, random: Random) -> list[tuple[int, int]]:
        top, left = round(down / 2), round(across / 2)
        if down > across:
            return [(0, left), (top, left), (down, left)]
        return [(top, 0), (top, left), (top, across)]


@dataclass(frozen=True, kw_only=True)
class RandomResizedCrop(Spatial):
    """Crop a random part of the frame, and scale it to a fixed size.

    The crop's edges lie on even pixels, so that it can be cut in YUV.

    Args:
        size: The side of a square output, or `(height, width)`.
        scale: The `(low, high)` range of the crop's area, as a fraction of the frame's.
        ratio: The `(low, high)` range of the crop's width divided by its height.
        flip, interpolation, antialias: As in `Resize`.

    Raises:
        UsageError: An argument is out of range.

    Example:
        >>> clips = cp.list_videos("videos").sample_clips(cp.RandomClips(4))
        >>> clips.decode_clips(cp.RandomResizedCrop(32, scale=(0.5, 1)))[0]["video"].shape
        torch.Size([4, 3, 32, 32])
    """

    scale: tuple[float, float] = (0.35, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not _is_range(self.scale) or self.scale[1] > 1:
            raise UsageError(f"scale={self.scale!r} is not valid: pass (low, high) within (0, 1]")
        if not _is_range(self.ratio):
            raise UsageError(f"ratio={self.ratio!r} is not valid: pass positive (low, high)")

    def _views(self, height: int, width: int, random: Random) -> list[View]:
        for _ in range(10):
            area = height * width * random.uniform(*self.scale)
            ratio = math.exp(random.uniform(*map(math.log, self.ratio)))
            rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if rows <= height and columns <= width:
                break
        else:  # The largest part whose aspect is allowed.
            ratio = min(max(width / height, self.ratio[0]), self.ratio[1])
            rows, columns = min(height, round(width / ratio)), min(width, round(height * ratio))
        rows, columns = rows & ~1 or 1, columns & ~1 or 1
        top = 2 * int(random.random() * ((height - rows) // 2 + 1))
        left = 2 * int(random.random() * ((width - columns) // 2 + 1))
        size = _pair(self.size)
        return [View(Box(top, left, rows, columns), size, Box(0, 0, *size))]


@dataclass(frozen=True)
class SameCrop:
    """Reuse exactly the crop and flip of another stream or view, in a dict of spatial options.

    If the output sizes are in the same proportion as the streams' sizes, and the followed crop is not scaled,
    no pixel is resampled.

    Args:
        name: The stream or view to follow. It must have a crop of its own in the dict.
        size: The output's short side, or `(height, width)`. None uses the followed view's size.
        interpolation: As in `Resize`. None uses the followed view's interpolation.

    Raises:
        UsageError: An argument is not valid.

    Example:
        >>> crops = {"large": cp.RandomCrop(48), "small": cp.SameCrop("large", size=24)}
        >>> clips = cp.list_videos("videos").sample_clips(cp.RandomClips(4))
        >>> sample = clips.decode_clips(crops, return_crops=True)[0]
        >>> sample["video"]["small"].shape, sample["crop_box"]["small"].equal(sample["crop_box"]["large"])
        (torch.Size([4, 3, 24, 24]), True)
    """

    name: str
    size: Size | None = None
    interpolation: Interpolation | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        check_type("name", self.name, str, "the name of the stream to follow")
        check_choice("interpolation", self.interpolation, (None, *get_args(Interpolation)))
        if self.size is not None:
            _check_size("size", self.size)

    def output_beside(self, followed: tuple[int, int]) -> tuple[int, int]:
        return followed if self.size is None else scaled_size(*followed, self.size)


def scaled_size(height: int, width: int, size: Size) -> tuple[int, int]:
    """(height, width) with the short side at `size` and the long one rounded down, as torchvision does."""
    if not isinstance(size, int):
        return _pair(size)
    short = min(height, width)
    return height * size // short, width * size // short


def _is_range(pair: Any) -> bool:
    return (
        isinstance(pair, Collection)
        and len(pair) == 2
        and all(map(is_number, pair))
        and 0 < min(pair) == next(iter(pair))
    )


def _pair(size: Size) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def _check_size(name: str, size: Size) -> None:
    if not isinstance(size, int) and not (isinstance(size, tuple | list) and len(size) == 2):
        raise UsageError(f"{name}={size!r} is not valid: pass a whole number or (height, width)")
    for side in _pair(size):
        check_int(name, side)
    if math.prod(_pair(size)) > MAX_FRAME_PIXELS:
        raise UsageError(
            f"{name}={size!r} is past the limit of {MAX_FRAME_PIXELS:,} pixels: pass a smaller size"
        )
