"""Decoded frames to upright, cropped and scaled RGB."""

import zlib
from typing import Any

import av
import numpy as np
import torch
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from clippipes.errors import UsageError
from clippipes.limits import MAX_CLIP_BYTES
from clippipes.sampling.spatial import Box, View
from clippipes.video.table import FrameTable

Pixels = NDArray[np.uint8]

_PLANAR_420 = {"yuv420p": np.uint8, "yuvj420p": np.uint8, "yuv420p10le": np.uint16}


def check_clip_size(shape: tuple[int, ...], name: str) -> None:
    if (size := int(np.prod(shape, dtype=object))) > MAX_CLIP_BYTES:
        raise UsageError(
            f"{name}: frames of shape {shape} take {size >> 20:,} MiB, past the limit of "
            f"{MAX_CLIP_BYTES >> 20:,} MiB; ask for fewer frames or a smaller size"
        )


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
    """Paints the frames of one video through one clip's views. Views that share a scaling pay for it once."""

    def __init__(self, table: FrameTable, interpolation: str = "fast", antialias: bool = True) -> None:
        self._table, self._interpolation, self._antialias = table, interpolation, antialias
        self._scale, self._convert = VideoReformatter(), VideoReformatter()
        turned = table.orientation & 1
        self._stored = (table.width, table.height) if turned else (table.height, table.width)
        self._frame: av.VideoFrame | None = None
        self._scaled: dict[tuple[Box, tuple[int, int]], list[Pixels]] = {}

    def paint(self, frame: av.VideoFrame, view: View, out: Pixels) -> None:
        """Write `view` of `frame` into `out`, which is (3, H, W) with any strides."""
        if frame is not self._frame:
            self._frame, self._scaled = frame, {}
        channels = self._scaled.get((view.source, view.size))
        if channels is None:
            channels = self._scaled[view.source, view.size] = self._channels(frame, view.source, view.size)
        window = view.crop.slices
        for at, channel in enumerate(channels):
            out[at] = channel[window][:, ::-1] if view.flip else channel[window]

    def _channels(self, frame: av.VideoFrame, source: Box, size: tuple[int, int]) -> list[Pixels]:
        if size == (source.height, source.width):
            return [self._upright(channel)[source.slices] for channel in self._rgb(frame).transpose(2, 0, 1)]
        if self._interpolation == "fast":
            return [self._upright(channel) for channel in self._fast(frame, source, size)]
        image = self._upright(self._rgb(frame))[source.slices]
        tensor = torch.from_numpy(image.astype(np.float32)).permute(2, 0, 1)[None]
        antialias = self._antialias and self._interpolation != "nearest"
        scaled = torch.nn.functional.interpolate(tensor, size, mode=self._interpolation, antialias=antialias)
        return list(scaled[0].round_().clamp_(0, 255).to(torch.uint8).numpy())

    def _rgb(self, frame: av.VideoFrame) -> Any:
        """The whole frame as stored, (H, W, 3). After a change of size it is scaled to the first size."""
        height, width = self._stored
        return self._convert.reformat(frame, width, height, "rgb24", threads=1).to_ndarray()

    def _fast(self, frame: av.VideoFrame, source: Box, size: tuple[int, int]) -> list[Pixels]:
        """Crop and scale before going to RGB, where there is half as much to scale."""
        box = self._as_stored(source)
        height, width = size[::-1] if self._table.orientation & 1 else size
        sample = _PLANAR_420.get(frame.format.name)
        # FFmpeg would scale an interlaced frame field by field. A crop is not marked as interlaced.
        if (box.height, box.width) != self._stored or frame.interlaced_frame:
            on_chroma_grid = not (box.top | box.left | box.height | box.width) & 1
            if sample and on_chroma_grid and (frame.height, frame.width) == self._stored:
                frame = _crop_420(frame, box, sample)
            else:
                window = np.ascontiguousarray(self._rgb(frame)[box.slices])
                frame, sample = av.VideoFrame.from_ndarray(window, "rgb24"), None
        finish = self._scale
        odd = (height | width) & 1
        if sample is np.uint8 or (sample and not odd):
            # Keeping every row of chroma gains 1.5 dB, for next to nothing. Halving an odd size shifts it.
            between = "yuv444p" if odd else "yuv422p"
            frame, finish = self._scale.reformat(frame, width, height, between, threads=1), self._convert
        if frame.width == width and 0 < width % 16 <= 8:
            # At these widths FFmpeg's converter to planar RGB leaves the last columns unwritten.
            packed: Any = finish.reformat(frame, width, height, "rgb24", threads=1).to_ndarray()
            return [packed[..., channel] for channel in range(3)]
        frame = finish.reformat(frame, width, height, "gbrp", threads=1)
        green, blue, red = (_rows(plane, np.uint8)[:, :width] for plane in frame.planes)
        return [red, green, blue]

    def _as_stored(self, box: Box) -> Box:
        turn, table = self._table.orientation, self._table
        top = table.height - box.top - box.height if turn & 2 else box.top
        left = table.width - box.left - box.width if turn & 4 else box.left
        return Box(left, top, box.width, box.height) if turn & 1 else Box(top, left, box.height, box.width)

    def _upright(self, image: Pixels) -> Pixels:
        turn = self._table.orientation
        if not turn:
            return image
        return (image.swapaxes(0, 1) if turn & 1 else image)[
            :: -1 if turn & 2 else 1, :: -1 if turn & 4 else 1
        ]


def _rows(plane: Any, sample: Any) -> Any:
    return np.frombuffer(plane, sample).reshape(plane.height, -1)


def _crop_420(frame: av.VideoFrame, box: Box, sample: Any) -> av.VideoFrame:
    """A frame that views part of another, with nothing copied."""
    half = Box(*(value // 2 for value in box))
    windows = tuple(
        _rows(plane, sample)[part.slices] for plane, part in zip(frame.planes, (box, half, half), strict=True)
    )
    cropped = av.VideoFrame.from_dlpack(windows, format=frame.format.name)
    cropped.colorspace, cropped.color_range = frame.colorspace, frame.color_range
    return cropped
