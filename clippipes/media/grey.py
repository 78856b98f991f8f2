"""Frames whose pixels are numbers and not colours: depths, masks and optical flow."""

from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from clippipes.errors import UsageError
from clippipes.media.pixels import rows_of, upright
from clippipes.media.video.table import FrameTable
from clippipes.sampling.spatial import View


class GreyPainter:
    """Copies stored values through views, scaled by nearest neighbour so that none is invented."""

    def __init__(self, table: FrameTable, name: str, kind: str | None, interpolation: str = "fast") -> None:
        self._table, self._name, self._kind = table, name, kind
        # Colours that torch scales by "nearest" come from each pixel's corner, and a mask must match them.
        self._within = 0.0 if interpolation == "nearest" else 0.5

    def paint_all(self, frame: av.VideoFrame, places: list[tuple[View, Any]]) -> None:
        """Write each view of `frame` to its (1, H, W) array."""
        values = upright(self._values(frame), self._table.orientation)
        for view, out in places:
            left, top, right, bottom = view.corners
            rows = self._nearest(top, bottom, view.crop.height, len(values), self._table.height)
            columns = self._nearest(left, right, view.crop.width, values.shape[1], self._table.width)
            out[0] = values.take(rows, 0).take(columns[::-1] if view.flip else columns, 1)

    def scaled(self, frame: av.VideoFrame, size: tuple[int, int]) -> Any:
        """The whole of `frame`, as (H, W) of the type that its samples have."""
        out = np.empty((1, *size), np.uint8 if frame.format.components[0].bits <= 8 else np.uint16)
        self.paint_all(frame, [(View.whole(self._table.height, self._table.width, size), out)])
        return out[0]

    def _values(self, frame: av.VideoFrame) -> Any:
        plane: Any = frame.planes[0]
        format = frame.format
        if format.name.startswith("mono"):
            packed = np.ndarray((plane.height, plane.line_size), np.uint8, plane)
            return np.unpackbits(packed, 1, plane.width) ^ (format.name == "monow")
        bits = format.components[0].bits
        sample = np.dtype("u1" if bits <= 8 else ">u2" if format.is_big_endian else "<u2")
        if format.name.startswith("ya") and bits <= 16:  # Every second sample is alpha.
            strides = plane.line_size, 2 * sample.itemsize
            return np.ndarray((plane.height, plane.width), sample, plane, 0, strides)
        is_grey = format.name.startswith("gray") and not format.name.startswith("grayf") and bits <= 16
        if is_grey or (format.has_palette and self._kind == "index"):
            return rows_of(plane, sample)
        fix = "pass pixels='index'" if format.has_palette else "store it as grey, or pass pixels='rgb'"
        raise UsageError(
            f"{self._name}: pixels={self._kind!r} needs grey of up to 16 bits"
            f"{' or a palette' * (self._kind == 'index')}, and its frames are {format.name}; {fix}"
        )

    def _nearest(self, start: float, end: float, count: int, length: int, planned: int) -> NDArray[np.intp]:
        """The source pixel for each of `count`. A frame's `length` may differ from the first frame's."""
        points = (start + (np.arange(count) + self._within) * (end - start) / count) * length / planned
        return (points + 1e-9).astype(np.intp).clip(0, length - 1)
