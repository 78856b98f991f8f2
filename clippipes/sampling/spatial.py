"""Spatial options: which part of a frame is kept, and at what size. All frames of a clip get the same."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass
from random import Random
from typing import Any, ClassVar, Literal, NamedTuple, get_args

from clippipes.errors import UsageError, check_choice, check_int, is_number
from clippipes.limits import MAX_FRAME_PIXELS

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
    """Take `source` from the upright frame, scale it to `size`, keep `crop` of that, and maybe mirror it."""

    source: Box
    size: tuple[int, int]
    crop: Box
    flip: bool = False

    @classmethod
    def whole(cls, height: int, width: int, size: tuple[int, int] | None = None) -> "View":
        size = size or (height, width)
        return cls(Box(0, 0, height, width), size, Box(0, 0, *size))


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
        _check_size("size", self.size)
        check_choice("flip", self.flip, (False, True))
        check_choice("interpolation", self.interpolation, get_args(Interpolation))
        if self.interpolation == "fast" and not self.antialias:
            raise UsageError("antialias=False needs torch's resize: pass interpolation='bilinear' with it")

    @property
    def output_size(self) -> tuple[int, int] | None:
        """The size of every view, or None where it depends on the video."""
        return _pair(self.size)

    def views(self, height: int, width: int, random: Random) -> list[View]:
        views = self._views(height, width, random)
        flip = self.flip and random.random() < 0.5
        return [view._replace(flip=flip) for view in views]

    @abstractmethod
    def _views(self, height: int, width: int, random: Random) -> list[View]: ...


@dataclass(frozen=True)
class Resize(Spatial):
    """The whole frame, scaled.

    Args:
        size: The short side, or exactly (height, width).
        flip: Mirror half of the clips.
        interpolation: "fast", or torch's "bilinear", "bicubic" or "nearest".
        antialias: False needs one of torch's.
    """

    @property
    def output_size(self) -> tuple[int, int] | None:
        return None if isinstance(self.size, int) else _pair(self.size)

    def _views(self, height: int, width: int, random: Random) -> list[View]:
        return [View.whole(height, width, scaled_size(height, width, self.size))]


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
                raise UsageError(f"resize={self.resize!r} is smaller than size={self.size!r}: raise it")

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
    """The middle of the frame, rounded as torchvision rounds it.

    Args:
        size: The crop's side, or (height, width).
        resize: Scale first, as `Resize` does. Without it, only a frame smaller than the crop is scaled.
        flip: With `interpolation` and `antialias`, as in `Resize`.
    """

    def _corners(self, down: int, across: int, random: Random) -> list[tuple[int, int]]:
        return [(round(down / 2), round(across / 2))]


@dataclass(frozen=True)
class RandomCrop(_Crop):
    """A crop at a random place.

    Args:
        size: The crop's side, or (height, width).
        resize: Scale first, as `Resize` does. Without it, only a frame smaller than the crop is scaled.
        flip: With `interpolation` and `antialias`, as in `Resize`.
    """

    def _corners(self, down: int, across: int, random: Random) -> list[tuple[int, int]]:
        return [(int(random.random() * (down + 1)), int(random.random() * (across + 1)))]


@dataclass(frozen=True)
class ThreeCrop(_Crop):
    """Three views along the long side: its start, middle and end.

    Args:
        size: The crop's side, or (height, width).
        resize: Scale first, as `Resize` does. Without it, only a frame smaller than the crop is scaled.
        flip: With `interpolation` and `antialias`, as in `Resize`.
    """

    crops: ClassVar[int] = 3

    def _corners(self, down: int, across: int, random: Random) -> list[tuple[int, int]]:
        top, left = round(down / 2), round(across / 2)
        if down > across:
            return [(0, left), (top, left), (down, left)]
        return [(top, 0), (top, left), (top, across)]


@dataclass(frozen=True, kw_only=True)
class RandomResizedCrop(Spatial):
    """A random part of the frame, scaled. Its edges lie on even pixels, where it can be cut in YUV.

    Args:
        size: The output's side, or (height, width).
        scale: The least and the most of the frame's area.
        ratio: The least and the most width over height.
        flip: With `interpolation` and `antialias`, as in `Resize`.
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
        raise UsageError(f"{name}={size!r} is past the limit of {MAX_FRAME_PIXELS:,} pixels: lower it")
