"""The work of one decode thread: all the clips and crops of one video, in a single pass."""

import time
from dataclasses import dataclass
from fractions import Fraction
from random import Random
from typing import Any

import numpy as np
import torch

from clippipes.clips.clip import Clip, segment_of
from clippipes.errors import VideoError, warn
from clippipes.media.audio import Audio, read_audio
from clippipes.media.pixels import Painter, Pixels, check_clip_size
from clippipes.media.source import FrameSource
from clippipes.media.video.table import FrameTable
from clippipes.sampling.spatial import Spatial, View

Rendered = dict[str, Any]


@dataclass(frozen=True)
class Renderer:
    """Gives each clip's arrays, all with a leading axis of views. Pixels are (V, C, T, H, W)."""

    spatial: Spatial | None
    audio: Audio | None
    hwaccel: str | None

    def shape(self, clip: Clip, size: tuple[int, int]) -> tuple[int, ...]:
        views = (clip.views or 1) * (self.spatial.crops if self.spatial else 1)
        shape = (views, 3, clip.sampler.num_frames, *size)
        check_clip_size(shape, clip.path)
        return shape

    def render(
        self, video: FrameSource, clips: list[Clip], outs: list[torch.Tensor | None]
    ) -> list[Rendered]:
        """Pixels go straight into `outs`, where those are given. Only a lone clip may mend the table."""
        return video.read(lambda table: self._render(video, table, clips, outs), mend=len(clips) == 1)

    def blank(self, clip: Clip, size: tuple[int, int], out: torch.Tensor | None) -> Rendered:
        shape = self.shape(clip, size)
        rendered: Rendered = {
            "video": torch.zeros(shape, dtype=torch.uint8) if out is None else out.zero_(),
            "frame_indices": torch.full((shape[0], shape[2]), -1),
            "pts_seconds": torch.full((shape[0], shape[2]), -1.0, dtype=torch.float64),
        }
        return rendered | self._sound(None, shape[0])

    def _render(
        self, video: FrameSource, table: FrameTable, clips: list[Clip], outs: list[torch.Tensor | None]
    ) -> list[Rendered]:
        began, results = time.perf_counter(), []
        places: dict[int, list[tuple[View, Pixels]]] = {}
        for clip, out in zip(clips, outs, strict=True):
            views = [
                (frames, view)
                for number, frames in enumerate(clip.frames(table))
                for view in self._views(table, Random(clip.seed("crop", number)))
            ]
            if out is None:
                out = torch.empty(self.shape(clip, views[0][1].crop[2:]), dtype=torch.uint8)
            for (frames, view), pixels in zip(views, out.numpy(), strict=True):
                for step, frame in enumerate(frames):
                    places.setdefault(frame, []).append((view, pixels[:, step]))
            numbers = np.array([frames for frames, _ in views])
            seconds = (
                table.frame_pts[numbers] * float(table.time_base.numerator) / table.time_base.denominator
            )
            results.append(
                {
                    "video": out,
                    "frame_indices": torch.from_numpy(numbers),
                    "pts_seconds": torch.from_numpy(seconds),
                }
            )

        spatial, stats, painting = self.spatial, video.reader.stats, 0.0
        painter = Painter(table, spatial.interpolation, spatial.antialias) if spatial else Painter(table)
        for number, decoded in video.decode(places, self.hwaccel):
            painting -= time.perf_counter()
            painter.paint_all(decoded, places[number])
            painting += time.perf_counter()
        stats["convert_seconds"] += painting
        stats["decode_seconds"] += time.perf_counter() - began - painting
        stats["frames_delivered"] += sum(clip.sampler.num_frames * (clip.views or 1) for clip in clips)

        if self.audio is not None:
            with stats.timing("audio_seconds"):
                for clip, result in zip(clips, results, strict=True):
                    result |= self._sound(self._listen(video, clip, self.audio), len(result["video"]))
        return results

    def _views(self, table: FrameTable, random: Random) -> list[View]:
        if self.spatial is None:
            return [View.whole(table.height, table.width)]
        return self.spatial.views(table.height, table.width, random)

    def _listen(self, video: FrameSource, clip: Clip, audio: Audio) -> list[Any] | None:
        table = video.table
        if not table.has_audio:
            return None
        end = segment_of(clip, table)[1].end_pts * table.time_base
        spans = []
        for frames in clip.frames(table):
            start = int(table.frame_pts[min(frames)]) * table.time_base
            spans.append(
                (start, min(end, start + clip.seconds(table, frames), start + Fraction(audio.duration or 0)))
            )
        try:
            return read_audio(video.reader, spans, audio.sample_rate, audio.channels)
        except VideoError as error:  # Asking for sound never changes which frames are delivered.
            warn(f"no sound from {error}")
            return None

    def _sound(self, sounds: list[Any] | None, views: int) -> Rendered:
        if self.audio is None:
            return {}
        length = round((self.audio.duration or 0) * self.audio.sample_rate)
        out = np.zeros((views, self.audio.channels, length), np.float32)
        for view in range(views if sounds else 0):
            sound = sounds[view * len(sounds) // views][:, :length]  # type: ignore[index, arg-type]
            out[view, :, : sound.shape[1]] = sound
        return {"audio": torch.from_numpy(out), "has_audio": sounds is not None}
