"""The work of one decode thread: all the clips and crops of one video, in a single pass."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain
from random import Random
from typing import Any, NamedTuple

import av
import numpy as np
import torch

from clippipes.clips.clip import Clip, Name, segment_of
from clippipes.errors import DatasetError, UsageError, VideoError, warn
from clippipes.media.audio import Audio, read_audio
from clippipes.media.pixels import Painter, Pixels, check_clip_size
from clippipes.media.source import FrameSource
from clippipes.media.video.table import FrameTable
from clippipes.sampling.spatial import Box, Spatial, View

Outs = dict[Name, torch.Tensor]
_Places = dict[tuple[Painter, Box, tuple[int, int], bool], dict[int, list[tuple[View, Pixels]]]]
"""For each scaling, the views of each frame that share it, and their arrays."""


class Rendered(NamedTuple):
    """A clip's arrays, all with a leading axis of views. Pixels are (V, C, T, H, W)."""

    named: dict[Name, dict[str, torch.Tensor]]
    sound: dict[str, Any]


class Prepared(NamedTuple):
    """Each clip's arrays, where in them each frame goes, and those frames, still to be decoded."""

    named: list[dict[Name, dict[str, torch.Tensor]]]
    places: _Places
    frames: Iterator[tuple[int, av.VideoFrame]]
    delivered: int


@dataclass(frozen=True)
class Renderer:
    names: tuple[Name, ...]
    spatial: dict[Name, tuple[Spatial, ...]]
    """For each name, or under the empty name for all."""
    audio: Audio | None
    hwaccel: str | None
    return_crops: bool

    def fixed_shape(self, clip: Clip, name: Name) -> tuple[int, ...] | None:
        """That of a view's pixels, where it does not depend on the video."""
        options, length = self._options(clip, name), clip.sampler_of(name).num_frames
        size = options[0].output_size if options else None
        return self._shape(clip, name, length, size) if size and length else None

    def prepare(self, video: FrameSource, clips: list[Clip], outs: list[Outs]) -> Prepared:
        """All that comes before decoding. Pixels will go straight into `outs`, where those are given."""
        table = video.table
        if video.outdated_table is not None:
            _check_clip_counts(clips, video.outdated_table, table)
        places: _Places = defaultdict(lambda: defaultdict(list))
        painters: dict[Any, Painter] = {}

        def painter(*how: Any) -> Painter:
            return painters.get(how) or painters.setdefault(how, Painter(table, *how))

        sampled = [clip.frames(table) for clip in clips]
        named = [
            {
                name: self._plan(clip, name, frames, table, own.get(name), painter, places)
                for name in self.names
            }
            for clip, frames, own in zip(clips, sampled, outs, strict=True)
        ]
        delivered = sum(len(frames) for clip in sampled for own in clip.values() for frames in own)
        return Prepared(named, places, video.decode(chain(*places.values()), self.hwaccel), delivered)

    def render(
        self, video: FrameSource, clips: list[Clip], outs: list[Outs], prepared: Prepared | None = None
    ) -> list[Rendered]:
        """`prepared` serves the first attempt. The file is rescanned only for a single clip."""
        unused = [prepared] if prepared else []

        def attempt(_: FrameTable) -> list[Rendered]:
            return self._render(video, clips, unused.pop() if unused else self.prepare(video, clips, outs))

        return video.read(attempt, mend=len(clips) == 1)

    def blank(self, clip: Clip, like: Rendered | None, outs: Outs) -> Rendered:
        """Black frames. What depends on the video is as in `like`."""
        named = {}
        for name in self.names:
            options, (length, *other) = (
                self._options(clip, name),
                like.named[name]["video"].shape[2:] if like else (1, 1, 1),
            )
            size = (options and options[0].output_size) or other
            shape = self._shape(clip, name, clip.sampler_of(name).num_frames or length, size)
            named[name] = {
                "video": outs[name].zero_() if name in outs else torch.zeros(shape, dtype=torch.uint8),
                "frame_indices": torch.full((shape[0], shape[2]), -1),
                "pts_seconds": torch.full((shape[0], shape[2]), -1.0, dtype=torch.float64),
                **self._crops([View.whole(*size)] * shape[0]),
            }
        return Rendered(named, self._sound(None, len(named[self.names[0]]["video"])))

    def _options(self, clip: Clip, name: Name) -> tuple[Spatial, ...]:
        return (clip.spatial,) if clip.spatial else self.spatial[name if name in self.spatial else ""]

    def _shape(self, clip: Clip, name: Name, length: int, size: Sequence[int]) -> tuple[int, ...]:
        crops = sum(option.crops for option in self._options(clip, name)) or 1
        check_clip_size(shape := ((clip.views or 1) * crops, 3, length, *size), clip.path)
        return shape

    def _render(self, video: FrameSource, clips: list[Clip], prepared: Prepared) -> list[Rendered]:
        began, stats, painting = time.perf_counter(), video.reader.stats, 0.0
        named, places, frames, delivered = prepared
        for number, decoded in frames:
            painting -= time.perf_counter()
            for (painter, _, _, _), by_frame in places.items():
                if number in by_frame:
                    painter.paint_all(decoded, by_frame[number])
            painting += time.perf_counter()
        stats["convert_seconds"] += painting
        stats["decode_seconds"] += time.perf_counter() - began - painting
        stats["frames_delivered"] += delivered
        if self.audio is None:
            return [Rendered(arrays, {}) for arrays in named]
        with stats.timing("audio_seconds"):
            return [
                Rendered(
                    arrays,
                    self._sound(self._listen(video, clip, self.audio), len(arrays[self.names[0]]["video"])),
                )
                for clip, arrays in zip(clips, named, strict=True)
            ]

    def _plan(
        self,
        clip: Clip,
        name: Name,
        sampled: dict[Name, list[list[int]]],
        table: FrameTable,
        out: torch.Tensor | None,
        painter: Callable[..., Painter],
        places: _Places,
    ) -> dict[str, torch.Tensor]:
        """One name's arrays, with the pixels still to be painted at the `places` that it adds."""
        clips, views = sampled[name if name in sampled else ""], []
        if len({len(frames) for frames in clips}) > 1:
            raise UsageError(
                f"{clip.path}: its clips differ in length, so they cannot be views: leave out as_views"
            )
        for number, frames in enumerate(clips):
            random = Random(clip.seed(f"crop{name if name in self.spatial else ''}", number))
            for option in (options := self._options(clip, name)):
                own = painter(option.interpolation, bool(option.antialias))
                try:
                    views += [(frames, view, own) for view in option.views(table.height, table.width, random)]
                except VideoError as error:
                    raise VideoError(f"{clip.path}: {error}") from None
            if not options:
                views.append((frames, View.whole(table.height, table.width), painter()))
        if out is None:
            out = torch.empty(self._shape(clip, name, len(clips[0]), views[0][1].crop[2:]), dtype=torch.uint8)
        for (frames, view, own), pixels in zip(views, out.numpy(), strict=True):
            by_frame = places[own, view.source, view.size, view.flip]
            for frame, place in zip(frames, pixels.swapaxes(0, 1), strict=True):
                by_frame[frame].append((view, place))
        numbers = np.array([frames for frames, _, _ in views])
        seconds = table.frame_pts[numbers] * float(table.time_base.numerator) / table.time_base.denominator
        times = {"frame_indices": torch.from_numpy(numbers), "pts_seconds": torch.from_numpy(seconds)}
        return {"video": out, **times, **self._crops([view for _, view, _ in views])}

    def _crops(self, views: list[View]) -> dict[str, torch.Tensor]:
        if not self.return_crops:
            return {}
        return {
            "crop_box": torch.tensor([view.corners for view in views], dtype=torch.float32),
            "crop_scale": torch.tensor([view.scale for view in views], dtype=torch.float32),
            "crop_flip": torch.tensor([view.flip for view in views]),
        }

    def _listen(self, video: FrameSource, clip: Clip, audio: Audio) -> list[Any] | None:
        table = video.table
        if not table.has_audio:
            return None
        end = segment_of(clip, table)[1].end_pts * table.time_base
        spans = []
        for frames in next(iter(clip.frames(table).values())):
            start = int(table.frame_pts[min(frames)]) * table.time_base
            spans.append(
                (start, min(end, start + clip.seconds(table, frames), start + Fraction(audio.duration or 0)))
            )
        try:
            return read_audio(video.reader, spans, audio.sample_rate, audio.channels)
        except VideoError as error:  # Asking for sound never changes which frames are delivered.
            warn(f"no sound from {error}")
            return None

    def _sound(self, sounds: list[Any] | None, views: int) -> dict[str, Any]:
        if self.audio is None:
            return {}
        length = round((self.audio.duration or 0) * self.audio.sample_rate)
        out = np.zeros((views, self.audio.channels, length), np.float32)
        for view in range(views if sounds else 0):
            sound = sounds[view * len(sounds) // views][:, :length]  # type: ignore[index, arg-type]
            out[view, :, : sound.shape[1]] = sound
        return {"audio": torch.from_numpy(out), "has_audio": sounds is not None}


def _check_clip_counts(clips: list[Clip], indexed: FrameTable, table: FrameTable) -> None:
    """The epoch was planned from the index, so with another count some clips would repeat or be missed."""
    for clip in (clip for clip in clips if clip.sampler.count(None) is None):
        planned, found = (clip.sampler.count(segment_of(clip, own)[1]) for own in (indexed, table))
        if planned != found:
            raise DatasetError(
                f"{clip.path} has changed since it was indexed, and has {found} clips where the index gave "
                f"{planned}; run `clippipes index` again"
            )
