"""Decoded frames to upright, cropped and scaled RGB."""

import math
import threading
import zlib
from typing import Any

import av
import numpy as np
import torch
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray
from PIL import Image

from clippipes.errors import UsageError
from clippipes.limits import MAX_CLIP_BYTES
from clippipes.media.scaler import Scaler, as_stored, split_channels
from clippipes.media.video.table import FrameTable
from clippipes.sampling.spatial import Box, View

Pixels = NDArray[np.uint8]

_PLANAR_420 = {"yuv420p": np.uint8, "yuvj420p": np.uint8, "yuv420p10le": np.uint16}
_PILLOW_FILTERS = {"bicubic": Image.Resampling.BICUBIC, "nearest": Image.Resampling.NEAREST}


class _Scalers(threading.local):
    """A thread's own. Each sets itself up again only when the frames or the size change."""

    def __init__(self) -> None:
        self.scale, self.convert = VideoReformatter(), VideoReformatter()


_scalers = _Scalers()


def check_clip_size(shape: tuple[int, ...], name: str, value_bytes: int = 1) -> None:
    if (size := math.prod(shape) * value_bytes) > MAX_CLIP_BYTES:
        raise UsageError(
            f"{name}: frames of shape {shape} take {size >> 20:,} MiB, past the limit of "
            f"{MAX_CLIP_BYTES >> 20:,} MiB; ask for fewer frames or a smaller size"
        )


def refuse_deep_grey(frame: av.VideoFrame, name: str) -> None:
    """Such frames nearly always hold depths or labels, which 8-bit RGB would destroy."""
    format = frame.format
    if format.name.startswith(("gray", "ya")) and (bits := format.components[0].bits) > 8:
        raise UsageError(
            f"{name}: its frames are {bits}-bit grey; pass pixels='raw' for the stored values, as in a depth "
            "map, or pixels='rgb' for an 8-bit picture"
        )


def upright(image: Any, orientation: int) -> Any:
    image = image.swapaxes(0, 1) if orientation & 1 else image
    return image[:: -1 if orientation & 2 else 1, :: -1 if orientation & 4 else 1]


def orientation_of(frame: av.VideoFrame) -> int:
    """The frame's display matrix, to the nearest quarter turn, as `FrameTable.orientation`."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return 0
    a, b, _, c, d = np.frombuffer(memoryview(matrix), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        return int(1 | (b < 0) << 1 | (c < 0) << 2)
    return int((d < 0) << 1 | (a < 0) << 2)


def pixel_checksum(frame: av.VideoFrame) -> int:
    checksum = frame.width << 16 | frame.height
    sample_bytes = (frame.format.components[0].bits + 7) // 8 if frame.format.components else 1
    pixel_bytes = sample_bytes if frame.format.is_planar else frame.format.padded_bits_per_pixel / 8
    for plane in frame.planes:
        rows = np.frombuffer(memoryview(plane), np.uint8).reshape(plane.height, -1)
        checksum = zlib.crc32(rows[:, : int(plane.width * pixel_bytes)].tobytes(), checksum)
    return checksum


class Painter:
    """Paints the frames of one video through views. Given the video's `name`, it refuses deep grey."""

    def __init__(
        self, table: FrameTable, interpolation: str = "fast", antialias: bool = True, name: str | None = None
    ) -> None:
        self._table, self._interpolation, self._antialias, self._name = table, interpolation, antialias, name
        turned = table.orientation & 1
        self._stored = (table.width, table.height) if turned else (table.height, table.width)
        self._is_fast, self._scaler = (
            interpolation == "fast",
            Scaler(table.height, table.width, table.orientation),
        )

    def paint(self, frame: av.VideoFrame, view: View, out: Pixels) -> None:
        """Write `view` of `frame` into `out`, which is (3, H, W) with any strides."""
        self.paint_all(frame, [(view, out)])

    def paint_all(self, frame: av.VideoFrame, places: list[tuple[View, Pixels]]) -> None:
        """Views that differ only in their crops, which share one scaling."""
        source, size, _, flip = places[0][0]
        is_fractional = isinstance(source.top, float)
        # A frame that is not scaled is left to FFmpeg, so that it equals a plain decode.
        if self._is_fast and size != source[2:] and not is_fractional and self._scaler.paint(frame, places):
            return
        if self._name is not None:
            refuse_deep_grey(frame, self._name)
        if size == source[2:] and not is_fractional:
            image = self._upright(self._rgb(frame))[source.slices]
            for view, out in places:
                split_channels(image[view.crop.slices], out[:, :, ::-1] if flip else out)
            return
        channels = (self._by_pillow if is_fractional else self._channels)(frame, source, size)
        for view, out in places:
            window, out = view.crop.slices, out[:, :, ::-1] if flip else out
            out[0], out[1], out[2] = (channel[window] for channel in channels)

    def _channels(self, frame: av.VideoFrame, source: Box, size: tuple[int, int]) -> list[Pixels]:
        if self._is_fast:
            channels = self._by_ffmpeg(frame, source, size)
            return [self._upright(channel) for channel in channels] if self._table.orientation else channels
        image = self._upright(self._rgb(frame))[source.slices]
        tensor = torch.from_numpy(image.astype(np.float32)).permute(2, 0, 1)[None]
        antialias = self._antialias and self._interpolation != "nearest"
        scaled = torch.nn.functional.interpolate(tensor, size, mode=self._interpolation, antialias=antialias)
        return list(scaled[0].round_().clamp_(0, 255).to(torch.uint8).numpy())

    def _by_pillow(self, frame: av.VideoFrame, source: Box, size: tuple[int, int]) -> list[Pixels]:
        """For a part whose edges lie between pixels, which the other scalers cannot take."""
        image = Image.fromarray(self._upright(self._rgb(frame)))
        right, bottom = (
            min(source.left + source.width, image.width),
            min(source.top + source.height, image.height),
        )
        filter = _PILLOW_FILTERS.get(self._interpolation, Image.Resampling.BILINEAR)
        scaled = image.resize(size[::-1], filter, (source.left, source.top, right, bottom))
        return list(np.asarray(scaled).transpose(2, 0, 1))

    def _rgb(self, frame: av.VideoFrame) -> Any:
        """The whole frame as stored, (H, W, 3). After a change of size it is scaled to the first size."""
        height, width = self._stored
        return _scalers.convert.reformat(frame, width, height, "rgb24", threads=1).to_ndarray()

    def _by_ffmpeg(self, frame: av.VideoFrame, source: Box, size: tuple[int, int]) -> list[Pixels]:
        """Crop and scale before going to RGB, where there is half as much to scale."""
        box = as_stored(source, self._table.height, self._table.width, self._table.orientation)
        height, width = size[::-1] if self._table.orientation & 1 else size
        sample, steady = _PLANAR_420.get(frame.format.name), (frame.height, frame.width) == self._stored
        # FFmpeg would scale an interlaced frame field by field. A crop is not marked as interlaced.
        if not steady or (box.height, box.width) != self._stored or frame.interlaced_frame:
            if sample and steady and not (box.top | box.left | box.height | box.width) & 1:
                frame = _crop_420(frame, box, sample)
            else:
                window = np.ascontiguousarray(self._rgb(frame)[box.slices])
                frame, sample = av.VideoFrame.from_ndarray(window, "rgb24"), None
        finish = _scalers.scale
        if sample and _suits_two_steps(box, height, width):
            frame, finish = finish.reformat(frame, width, height, "yuv422p", threads=1), _scalers.convert
        green, blue, red = finish.reformat(frame, width, height, "gbrp", threads=1).planes
        return [rows_of(red), rows_of(green), rows_of(blue)]

    def _upright(self, image: Pixels) -> Any:
        return upright(image, self._table.orientation)


def _suits_two_steps(source: Box, height: int, width: int) -> bool:
    """Whether to scale in YUV at half the width of chroma, and then convert, which is a third faster.

    It must keep most of the source's chroma, and halving an odd size would shift it. FFmpeg's converter
    leaves the last columns unwritten at widths of 1 to 8 past a multiple of 16.
    """
    return 5 * width >= 3 * source.width and not (height | width) & 1 and not 0 < width % 16 <= 8


def rows_of(plane: Any, sample: Any = np.uint8) -> Any:
    """A view of a plane's samples, without the padding."""
    strides = plane.line_size, np.dtype(sample).itemsize
    return np.ndarray((plane.height, plane.width), sample, plane, 0, strides)


def _crop_420(frame: av.VideoFrame, box: Box, sample: Any) -> av.VideoFrame:
    """A frame that views part of another, with nothing copied."""
    half = Box(*(value // 2 for value in box))
    windows = tuple(
        rows_of(plane, sample)[part.slices]
        for plane, part in zip(frame.planes, (box, half, half), strict=True)
    )
    cropped = av.VideoFrame.from_dlpack(windows, format=frame.format.name)
    cropped.colorspace, cropped.color_range = frame.colorspace, frame.color_range
    return cropped
