"""A planned clip, and how its frame numbers are resolved once its video is open."""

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

_GOLDEN = 0.6180339887498949  # Golden-ratio steps spread a video's repeats most evenly.
_video_fields = operator.attrgetter(*(field.name for field in fields(Video)))
_EXTRAS = [field.name for field in fields(Video)].index("extras")

Name = str
"""A view's name. A sample without named views has a single view, named ""."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Clip(Video):
    """A planned clip of a video, before any of its bytes are read.

    `Pipe.sample_clips` yields these, and `Pipe.decode_clips` turns each into one sample. A clip also has all
    the attributes of its `Video`.

    Attributes:
        clip_index: The clip's number among the clips of its video, from 0.
        views: With `as_views=True`, the number of clips that this sample holds as views. Otherwise None.
    """

    sampler: ClipSampler | NamedSamplers = field(repr=False)
    clip_index: int
    views: int | None = None
    key: int = field(repr=False)
    """The hash of the seed, epoch and video, from which all of the clip's randomness is derived."""
    spatial: Spatial | None = field(default=None, repr=False)
    """The crop of the clip's shape bucket. Set by `batch_by_shape`."""

    @classmethod
    def of(cls, video: Video, extras: Mapping[str, Any] | None = None, /, **own: Any) -> "Clip":
        values = list(_video_fields(video))
        values[_EXTRAS] = video.extras if extras is None else extras
        return cls(*values, **own)

    def stand_in_key(self, epoch: int) -> int:
        """Vary the stand-in by clip under `AroundFrames`.

        That sampler makes a clip at every frame, so a single stand-in for the video would be oversampled.
        """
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
        """The properties that a stand-in must share with this clip."""
        lengths = (sampler.num_frames for sampler in self.samplers.values())
        return self.views, frozenset(self.streams or ()), self.parts is None, *lengths

    def apart(self) -> list["Clip"]:
        """Split a list of videos into one independently seeded clip each. Otherwise return `[self]`."""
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
        """Return the frame numbers of each clip by sampler name, validated against `num_frames`."""
        self.check_row(table)
        first, timeline = segment_of(self, table)
        bucket: Any = self.stated and self.spatial and self.sampler
        if bucket and (length := timeline.length_at(bucket.rate)) < bucket.span:
            raise VideoError(
                f"{self.path}: it has {length} frames, but the length stated in its annotation row requires "
                f"{bucket.span}: correct that row"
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
        """Return the flattened `frame_mask` of the named sampler's clips. Clamped frames are False."""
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
                f"{self.path}: the sampler returned frames {frames}; it must return "
                f"{sampler.num_frames or 'some'} numbers from 0 to {timeline.num_frames - 1}"
            )
        return frames

    def seconds(self, table: FrameTable, frames: list[int]) -> Fraction:
        """Return the duration of a clip of the first sampler, including the last frame's full stride."""
        timeline, sampler = timeline_of(table), next(iter(self.samplers.values()))
        if isinstance(sampler, Strided):
            return sampler.num_frames * sampler.stride / (sampler.rate or timeline.fps)
        return timeline.part(min(frames), max(frames) + 1).duration


@lru_cache(64)
def _takes_video(frames: Callable[..., Any]) -> bool:
    return "video" in signature(frames).parameters


def segment_of(video: Video | ExampleFile, table: FrameTable) -> tuple[int, Timeline]:
    """Return the first frame number of the example's segment, and the segment's timeline."""
    in_seconds, in_frames = (video.start_seconds, video.end_seconds), (video.start_frame, video.end_frame)
    if in_seconds != (None, None):
        return _between_times(table, video.path, *in_seconds)
    timeline = timeline_of(table)
    if in_frames == (None, None):
        return 0, timeline
    first, count = video.start_frame or 0, timeline.num_frames
    if first >= count:
        raise VideoError(f"{video.path}: its segment starts at frame {first}, but it has only {count} frames")
    return first, timeline.part(first, min(video.end_frame or count, count))


@lru_cache(4)  # Called several times while one clip is planned.
def _between_times(
    table: FrameTable, path: str, start: float | None, end: float | None
) -> tuple[int, Timeline]:
    timeline, seconds = timeline_of(table), exact(start or 0)
    if seconds >= timeline.duration:
        raise VideoError(
            f"{path}: its segment starts at {float(seconds):g} s, "
            f"but the video ends at {float(timeline.duration):g} s"
        )
    first = timeline.frames_before(seconds)
    stop = timeline.num_frames if end is None else timeline.frames_before(exact(end))
    if stop <= first:  # No frame starts within the segment, so use the frame displayed during it.
        first, stop = max(0, first - 1), max(1, first)
    return first, timeline.part(first, stop)
