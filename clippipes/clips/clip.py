"""A planned clip, and how it becomes frame numbers once its video is open."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from fractions import Fraction
from functools import lru_cache
from inspect import signature
from typing import Any

from clippipes.errors import UsageError, VideoError
from clippipes.media.video.read import timeline_of
from clippipes.media.video.table import FrameTable
from clippipes.sampling.clips import AroundFrames, ClipSampler, NamedSamplers, Strided
from clippipes.sampling.hashing import fraction_of, key_of
from clippipes.sampling.spatial import Spatial
from clippipes.sampling.timeline import Timeline, exact
from clippipes.sources.videos.video import ExampleFile, Video

_GOLDEN = 0.6180339887498949  # Steps of this size keep a video's repeats as far apart as can be.
_video_fields = operator.attrgetter(*(field.name for field in fields(Video)))
_EXTRAS = [field.name for field in fields(Video)].index("extras")

Name = str
"""A view's name. A sample with no named views has one, which is empty."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Clip(Video):
    """One planned sample: a clip of a video, or all its clips as views. It has the attributes of a `Video`.

    Attributes:
        clip_index: Its number among its video's clips.
        views: The number of clips, where they stay together in one sample.
    """

    sampler: ClipSampler | NamedSamplers = field(repr=False)
    clip_index: int
    views: int | None = None
    key: int = field(repr=False)
    """The hash of seed, epoch and video from which all its randomness comes."""
    spatial: Spatial | None = field(default=None, repr=False)
    """Its bucket's crop, after `batch_by_shape`."""

    @classmethod
    def of(cls, video: Video, extras: Mapping[str, Any] | None = None, /, **own: Any) -> "Clip":
        values = list(_video_fields(video))
        values[_EXTRAS] = video.extras if extras is None else extras
        return cls(*values, **own)

    def stand_in_key(self, epoch: int) -> int:
        """With a clip at every frame, one stand-in for all of them would be seen far too often."""
        return self.seed("stand-in") if self.has_mask else Video.stand_in_key(self, epoch)

    def seed(self, *purpose: int | str) -> int:
        return key_of(self.key, self.clip_index, self.repeat, *purpose)

    @property
    def samplers(self) -> dict[Name, ClipSampler]:
        return dict(self.sampler.samplers) if isinstance(self.sampler, NamedSamplers) else {"": self.sampler}

    def sampler_of(self, name: Name) -> ClipSampler:
        return dict(self.sampler.samplers)[name] if isinstance(self.sampler, NamedSamplers) else self.sampler

    @property
    def form(self) -> tuple[Any, ...]:
        """What another clip must share to stand in for it."""
        lengths = (sampler.num_frames for sampler in self.samplers.values())
        return self.views, frozenset(self.streams or ()), self.parts is None, *lengths

    def apart(self) -> list["Clip"]:
        """A clip with randomness of its own for each video of a list; or else just this one."""
        if self.parts is None:
            return [self]
        return [
            replace(
                self,
                path=part.path,
                location=part.location,
                index_row=part.index_row,
                parts=None,
                key=key_of(self.key, "part", place),
            )
            for place, part in enumerate(self.parts)
        ]

    def frames(self, table: FrameTable) -> dict[Name, list[list[int]]]:
        """For each of its samplers, the frame numbers of each clip, validated against `num_frames`."""
        self.check_row(table)
        first, timeline = segment_of(self, table)
        bucket: Any = self.stated and self.spatial and self.sampler
        if bucket and (length := timeline.length_at(bucket.rate)) < bucket.span:
            raise VideoError(
                f"{self.path}: it has {length} frames, and its row's length promises {bucket.span}"
            )
        numbers = range(self.clip_index, self.clip_index + (self.views or 1))
        return {
            name: [[first + frame for frame in self._sampled(sampler, timeline, n, name)] for n in numbers]
            for name, sampler in self.samplers.items()
        }

    @property
    def has_mask(self) -> bool:
        return any(isinstance(sampler, AroundFrames) for sampler in self.samplers.values())

    def mask(self, table: FrameTable, name: Name, length: int) -> list[bool]:
        """For each frame of that sampler's clips in turn, whether it is the one that was asked for."""
        sampler, timeline = self.sampler_of(name), segment_of(self, table)[1]
        numbers = range(self.clip_index, self.clip_index + (self.views or 1))
        if isinstance(sampler, AroundFrames):
            return [is_real for number in numbers for is_real in sampler.mask(timeline, number, self)]
        return [True] * length * len(numbers)

    def _sampled(self, sampler: ClipSampler, timeline: Timeline, number: int, name: Name) -> list[int]:
        fraction = (fraction_of(self.key, f"clip{name}", number) + self.repeat * _GOLDEN) % 1
        row = {"video": self} if _takes_video(getattr(sampler.frames, "__func__", sampler.frames)) else {}
        try:
            frames = [operator.index(frame) for frame in sampler.frames(timeline, number, fraction, **row)]
        except (UsageError, VideoError) as error:
            raise type(error)(f"{self.path}: {error}") from None
        if (
            not frames
            or sampler.num_frames not in (None, len(frames))
            or not 0 <= min(frames) <= max(frames) < timeline.num_frames
        ):
            raise UsageError(
                f"{self.path}: the sampler gave frames {frames}; it must give "
                f"{sampler.num_frames or 'some'} numbers from 0 to {timeline.num_frames - 1}"
            )
        return frames

    def seconds(self, table: FrameTable, frames: list[int]) -> Fraction:
        """How long one of its first sampler's clips lasts, with the last frame's full stride."""
        timeline, sampler = timeline_of(table), next(iter(self.samplers.values()))
        if isinstance(sampler, Strided):
            return sampler.num_frames * sampler.stride / (sampler.rate or timeline.fps)
        return timeline.part(min(frames), max(frames) + 1).duration


@lru_cache(64)
def _takes_video(frames: Callable[..., Any]) -> bool:
    return "video" in signature(frames).parameters


def segment_of(video: Video | ExampleFile, table: FrameTable) -> tuple[int, Timeline]:
    """The first frame of the example's segment, and the segment's timeline."""
    in_seconds, in_frames = (video.start_seconds, video.end_seconds), (video.start_frame, video.end_frame)
    if in_seconds != (None, None):
        return _between_times(table, video.path, *in_seconds)
    timeline = timeline_of(table)
    if in_frames == (None, None):
        return 0, timeline
    first, count = video.start_frame or 0, timeline.num_frames
    if first >= count:
        raise VideoError(f"{video.path}: its segment starts at frame {first}, and it has {count}")
    return first, timeline.part(first, min(video.end_frame or count, count))


@lru_cache(4)  # Planning one clip asks several times.
def _between_times(
    table: FrameTable, path: str, start: float | None, end: float | None
) -> tuple[int, Timeline]:
    timeline, seconds = timeline_of(table), exact(start or 0)
    if seconds >= timeline.duration:
        raise VideoError(
            f"{path}: its segment starts at {float(seconds):g} s, "
            f"and it ends at {float(timeline.duration):g} s"
        )
    first = timeline.frames_before(seconds)
    stop = timeline.num_frames if end is None else timeline.frames_before(exact(end))
    if stop <= first:  # No frame begins within it, so take the one on show.
        first, stop = max(0, first - 1), max(1, first)
    return first, timeline.part(first, stop)
