"""The back end that paints frames into tensors in main memory."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import torch

from clippipes.media.buffers import BatchBuffers
from clippipes.media.grey import GreyPainter
from clippipes.media.pixels import Painter, check_clip_size
from clippipes.media.request import PixelKind, Request, Rows, Shape
from clippipes.media.source import FrameSource
from clippipes.media.video.decoder import ffmpeg_errors_of
from clippipes.sampling.spatial import Box, View

_Places = dict[tuple[Any, Box, tuple[int, int], bool], dict[int, list[tuple[View, Any]]]]
"""For each painter and scaling, the views of each frame that share them, and their arrays."""


@dataclass(frozen=True)
class CpuBackend:
    """RGB is uint8. Grey values and indices are int32, since torch has few operators for uint16."""

    hwaccel: str | None = None
    frames_first: bool = False
    """Whether memory is in the order TCHW, and not CTHW."""

    def rows(self) -> Rows:
        return partial(self._rows, BatchBuffers())

    def blank(self, shape: Shape, pixels: PixelKind | None, out: torch.Tensor | None) -> torch.Tensor:
        return self._tensor(shape, pixels, out, "a blank clip").zero_()

    def prepare(self, video: FrameSource, requests: Sequence[Request]) -> Callable[[], list[torch.Tensor]]:
        name, table = video.reader.name, video.table
        tensors = [self._tensor(request.shape, request.pixels, request.out, name) for request in requests]
        places: _Places = defaultdict(lambda: defaultdict(list))
        painters: dict[Any, Painter | GreyPainter] = {}
        to_edit = []
        for (cuts, pixels, _), tensor in zip(requests, tensors, strict=True):
            for (frames, view, interpolation, antialias, edits), array in zip(
                cuts, tensor.numpy(), strict=True
            ):
                to_edit += [(array.swapaxes(0, 1), edits)] if edits else []
                if (how := (pixels, interpolation, antialias)) not in painters:
                    painters[how] = (
                        GreyPainter(table, name, pixels, interpolation)
                        if pixels in ("raw", "index")
                        else Painter(table, interpolation, antialias, None if pixels else name)
                    )
                by_frame = places[painters[how], view.source, view.size, view.flip]
                for frame, place in zip(frames, array, strict=True):
                    by_frame[frame].append((view, place))
        with ffmpeg_errors_of(name):
            decoded = video.decode(chain(*places.values()), self.hwaccel)

        def paint() -> list[torch.Tensor]:
            began, stats, painting = time.perf_counter(), video.reader.stats, 0.0
            for number, frame in decoded:
                painting -= time.perf_counter()
                for (painter, _, _, _), by_frame in places.items():
                    if number in by_frame:
                        painter.paint_all(frame, by_frame[number])
                painting += time.perf_counter()
            stats["convert_seconds"] += painting
            stats["decode_seconds"] += time.perf_counter() - began - painting
            for clip, edits in to_edit:
                from clippipes.media.edits import apply_edits  # OpenCV is an extra.

                with stats.timing("augment_seconds"):
                    apply_edits(clip, edits)
            return tensors

        return paint

    def _rows(
        self, buffers: BatchBuffers, count: int, shape: Shape, pixels: PixelKind | None, name: str
    ) -> Sequence[torch.Tensor]:
        stored, dtype = self._in_memory(shape, pixels, name)
        batch = buffers.new((count, *stored), dtype)
        return (batch if self.frames_first else batch.transpose(2, 3)).unbind()

    def _tensor(
        self, shape: Shape, pixels: PixelKind | None, out: torch.Tensor | None, name: str
    ) -> torch.Tensor:
        if out is not None and (*out.shape[:2], *out.shape[3:]) == shape:
            return out
        stored, dtype = self._in_memory(shape, pixels, name)
        tensor = torch.empty(stored, dtype=dtype)
        return tensor if self.frames_first else tensor.transpose(1, 2)

    def _in_memory(
        self, shape: Shape, pixels: PixelKind | None, name: str
    ) -> tuple[tuple[int, ...], torch.dtype]:
        views, frames, *size = shape
        channels, dtype = (1, torch.int32) if pixels in ("raw", "index") else (3, torch.uint8)
        stored = (views, frames, channels, *size) if self.frames_first else (views, channels, frames, *size)
        check_clip_size(stored, name, dtype.itemsize)
        return stored, dtype
