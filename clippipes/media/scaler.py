"""Crop, scale and convert a frame in one pass, through the compiled kernel."""

from functools import lru_cache
from typing import Any, NamedTuple

import av
import numpy as np

from clippipes.sampling.spatial import Box, View

try:
    from clippipes.media import _kernel
except ImportError:  # It was installed with no compiler.
    _kernel = None  # type: ignore[assignment]


class _Format(NamedTuple):
    row_shift: int
    column_shift: int
    layout: tuple[int, int, bool]


_SUBSAMPLING = {"420": (1, 1), "422": (0, 1), "444": (0, 0), "440": (1, 0)}
_SAMPLES = {"yuv{}p": (1, 0), "yuvj{}p": (1, 0), "yuv{}p10le": (2, 2), "yuv{}p12le": (2, 4)}
_FORMATS = {
    "nv12": _Format(1, 1, (1, 0, True)),
    "p010le": _Format(1, 1, (2, 8, True)),
    **{
        name.format(kind): _Format(*shifts, (*sample, False))
        for kind, shifts in _SUBSAMPLING.items()
        for name, sample in _SAMPLES.items()
    },
}
# Red's and blue's shares of luma, by FFmpeg's number for the matrix. It takes an untagged frame for BT.601.
_MATRICES = {
    **dict.fromkeys((2, 5, 6), (0.299, 0.114)),
    1: (0.2126, 0.0722),
    4: (0.30, 0.11),
    7: (0.212, 0.087),
    9: (0.2627, 0.0593),
}
_FULL_RANGE = 2
_ORIGIN = [(0, 0)]


def scaler_name() -> str:
    return "FFmpeg's" if _kernel is None else "AVX2 kernel" if _kernel.has_avx2() else "portable kernel"


def split_channels(rgb: Any, out: Any) -> None:
    """Copy (H, W, 3) to (3, H, W). numpy takes a byte at a time, which costs a fifth of decoding."""
    if _kernel is not None and rgb.strides[1:] == (3, 1) and out.strides[2] == 1 and min(out.shape) > 1:
        _kernel.split(rgb, out)
    else:
        out[0], out[1], out[2] = rgb.transpose(2, 0, 1)


def as_stored(box: Box, height: int, width: int, orientation: int) -> Box:
    """A part of an upright picture of that size, as it lies in the stored one."""
    top = height - box.top - box.height if orientation & 2 else box.top
    left = width - box.left - box.width if orientation & 4 else box.left
    return Box(left, top, box.width, box.height) if orientation & 1 else Box(top, left, box.height, box.width)


class Scaler:
    """Paints frames of one upright size. It keeps a plan for each view, and serves one thread."""

    def __init__(self, height: int, width: int, orientation: int) -> None:
        self._upright, self._orientation = (height, width), orientation
        self._stored = (width, height) if orientation & 1 else (height, width)
        self._plans: dict[tuple[Any, ...], object] = {}

    def paint(self, frame: av.VideoFrame, places: list[tuple[View, Any]]) -> bool:
        """Write each view of `frame` to its (3, H, W) array. False if the kernel cannot take the frame.

        The views differ only in their crops, so one pass serves them all.
        """
        view, corners = places[0][0], _ORIGIN
        if len(places) > 1:
            view, corners = _covering(tuple([own for own, _ in places]))
        key = (view, frame.format.name, frame.colorspace, frame.color_range, frame.height, frame.width)
        if (plan := self._plans.get(key)) is None:
            plan = self._plans[key] = self._plan(*key)
            if plan is None:
                return False
        planes = frame.planes
        y, u, v = planes[0], planes[1], planes[-1]
        if y.line_size < 0 or u.line_size < 0:  # It is stored bottom up.
            return False
        targets, copies = [], []
        for (top, left), (_, out) in zip(corners, places, strict=True):
            if self._orientation & 1:
                top, left, out = left, top, out.swapaxes(1, 2)
            if out.strides[2] != 1:
                copies.append((out, out := np.empty(out.shape, np.uint8)))
            targets.append((top, left, out))
        _kernel.paint(plan, y, y.line_size, u, u.line_size, v, v.line_size, targets)
        for out, painted in copies:
            out[...] = painted
        return True

    def _plan(self, view: View, name: str, matrix: int, color_range: int, height: int, width: int) -> object:
        if (
            _kernel is None
            or name not in _FORMATS
            or matrix not in _MATRICES
            or (height, width) != self._stored
        ):
            return None
        turn, kind = self._orientation, _FORMATS[name]
        source, crop = as_stored(view.source, *self._upright, turn), as_stored(view.crop, *view.size, turn)
        size, flips = view.size, (bool(turn & 2), bool(turn & 4) != view.flip)
        size, flips = (size[::-1], flips[::-1]) if turn & 1 else (size, flips)
        return _kernel.plan(
            (height, source.top, source.height, size[0], crop.top, crop.height, kind.row_shift, flips[0]),
            (width, source.left, source.width, size[1], crop.left, crop.width, kind.column_shift, flips[1]),
            kind.layout,
            (*_MATRICES[matrix], color_range == _FULL_RANGE or name.startswith("yuvj")),
            False,
        )


@lru_cache(64)
def _covering(views: tuple[View, ...]) -> tuple[View, list[tuple[int, int]]]:
    """The least view that holds them all, and the top and left of each in it."""
    crops = [view.crop for view in views]
    top, bottom = min(crop.top for crop in crops), max(crop.top + crop.height for crop in crops)
    left, right = min(crop.left for crop in crops), max(crop.left + crop.width for crop in crops)
    corners = [
        (crop.top - top, right - crop.left - crop.width if views[0].flip else crop.left - left)
        for crop in crops
    ]
    return views[0]._replace(crop=Box(top, left, bottom - top, right - left)), corners
