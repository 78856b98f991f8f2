"""Clip samplers: which frames of a video make each clip."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from fractions import Fraction
from numbers import Integral
from typing import Any, ClassVar, Literal, Protocol, get_args

import numpy as np

from clippipes.errors import (
    DatasetError,
    UsageError,
    VideoError,
    check_choice,
    check_int,
    check_type,
    is_number,
)
from clippipes.limits import MAX_CLIP_FRAMES
from clippipes.sampling.hashing import fraction_of
from clippipes.sampling.timeline import Timeline, exact

Short = Literal["repeat", "loop", "drop", "raise"]


class ClipSampler(Protocol):
    """What `sample_clips` needs. Any picklable object with these members will do; a dataclass is best."""

    @property
    def num_frames(self) -> int | None:
        """The frames in every clip, or None where that varies."""

    def count(self, timeline: Timeline | None) -> int | None:
        """The number of clips in a video.

        Args:
            timeline: The video's, or its segment's. It is first None, which spares opening every video:
                answer None to that if the number depends on the video.
        """

    def frames(self, timeline: Timeline, clip_index: int, fraction: float) -> Sequence[int]:
        """The clip's `num_frames` frame numbers.

        Args:
            timeline: The video's, or its segment's.
            clip_index: Which of its clips.
            fraction: In [0, 1), and new each epoch. It must be the only randomness.

        If it has a fourth parameter, called `video`, that gets the `cp.Video`, with its row's `extras`.
        """


@dataclass(frozen=True)
class _Sampler(ABC):
    num_frames: int
    _: KW_ONLY
    short: Short = "repeat"
    """For a video shorter than a clip: repeat its last frame, loop it, drop it, or raise."""

    def __post_init__(self) -> None:
        check_int("num_frames", self.num_frames)
        check_choice("short", self.short, get_args(Short))

    def count(self, timeline: Timeline | None) -> int | None:
        if timeline is None:
            return None if self.short == "drop" else self._count(None)
        length = timeline.length_at(self.rate)
        return 0 if length < self.span and self.short == "drop" else self._count(length)

    def frames(self, timeline: Timeline, clip_index: int, fraction: float) -> list[int]:
        length = timeline.length_at(self.rate)
        if length < self.span and self.short == "raise":
            raise UsageError(
                f"a clip spans {self.span} frames and the video has {length}; "
                "pass short='repeat', 'loop' or 'drop' to the sampler"
            )
        positions = self._positions(timeline, length, clip_index, fraction)
        if self.short == "loop":
            return timeline.frames_at([position % length for position in positions], self.rate)
        frames = timeline.frames_at(positions, self.rate)
        return [f if p < length else timeline.num_frames - 1 for p, f in zip(positions, frames, strict=True)]

    @property
    def rate(self) -> Fraction | None:
        """The rate that the video is resampled to, or None for its own."""
        return None

    @property
    def span(self) -> int:
        """The frames, at that rate, that a video needs for one clip."""
        return self.num_frames

    def _count(self, length: int | None) -> int | None:
        return 1

    @abstractmethod
    def _positions(self, timeline: Timeline, length: int, clip_index: int, fraction: float) -> list[int]: ...


@dataclass(frozen=True, kw_only=True)
class Strided(_Sampler):
    """Clips of evenly spaced frames. Its subclasses say where each clip starts."""

    stride: int = 1
    """Counted after resampling to `fps`."""
    fps: float | Fraction | None = None
    duration: float | Fraction | None = None
    """The seconds that a clip covers, in place of `stride` and `fps`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_int("stride", self.stride)
        for name, value in (("fps", self.fps), ("duration", self.duration)):
            if value is not None:
                _check_positive(name, value)
        if self.duration is not None and (self.fps is not None or self.stride != 1):
            raise UsageError(f"duration={self.duration!r} sets the spacing itself: leave out stride and fps")

    @property
    def rate(self) -> Fraction | None:
        if self.duration is not None:
            return self.num_frames / exact(self.duration)
        return None if self.fps is None else exact(self.fps)

    @property
    def span(self) -> int:
        return (self.num_frames - 1) * self.stride + 1

    def _positions(self, timeline: Timeline, length: int, clip_index: int, fraction: float) -> list[int]:
        start = self._start(timeline, max(0, length - self.span), clip_index, fraction)
        return list(range(start, start + self.span, self.stride))

    @abstractmethod
    def _start(self, timeline: Timeline, latest: int, clip_index: int, fraction: float) -> int: ...


@dataclass(frozen=True, kw_only=True)
class _Counted(Strided):
    clips_per_video: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_int("clips_per_video", self.clips_per_video)

    def _count(self, length: int | None) -> int:
        return self.clips_per_video


@dataclass(frozen=True, kw_only=True)
class RandomClips(_Counted):
    """Clips at random places, new each epoch.

    Args:
        num_frames: Frames in a clip.
        stride: Take every Nth frame, counted after resampling to `fps`.
        fps: Resample to this rate. By default, each video's own.
        duration: The seconds that a clip covers, in place of `stride` and `fps`.
        short: A video shorter than a clip repeats its last frame, loops, is dropped, or raises.
        clips_per_video: How many.
        on_keyframes: Start only on keyframes, which decodes less but leaves few places to start.
    """

    on_keyframes: bool = False

    def _start(self, timeline: Timeline, latest: int, clip_index: int, fraction: float) -> int:
        if not self.on_keyframes:
            return int(fraction * (latest + 1))
        starts = timeline.keyframes[timeline.keyframes < timeline.num_frames].tolist()
        if self.rate is not None:
            per_tick = self.rate * timeline.time_base
            starts = [math.ceil(int(timeline.pts[key] - timeline.pts[0]) * per_tick) for key in starts]
        starts = [start for start in starts if start <= latest] or [0]
        return int(starts[int(fraction * len(starts))])


@dataclass(frozen=True, kw_only=True)
class UniformClips(Strided):
    """Every clip that fits.

    Args:
        num_frames: With `stride`, `fps`, `duration` and `short`, as in `RandomClips`.
        step: Frames from one clip's start to the next. By default, clips are back to back.
        cover_end: Add one that ends at the last frame, where the others fall short of it.
    """

    step: int | None = None
    cover_end: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.step is not None:
            check_int("step", self.step)

    def _count(self, length: int | None) -> int | None:
        if length is None:
            return None
        whole, left = divmod(max(0, length - self.span), self.step or self.num_frames * self.stride)
        return whole + 1 + (self.cover_end and left > 0)

    def _start(self, timeline: Timeline, latest: int, clip_index: int, fraction: float) -> int:
        return min(clip_index * (self.step or self.num_frames * self.stride), latest)


@dataclass(frozen=True, kw_only=True)
class SpacedClips(_Counted):
    """Clips evenly spaced from the first frame to the last. A single one is centred.

    Args:
        num_frames: With `stride`, `fps`, `duration` and `short`, as in `RandomClips`.
        clips_per_video: How many.
    """

    def _start(self, timeline: Timeline, latest: int, clip_index: int, fraction: float) -> int:
        return latest // 2 if self.clips_per_video == 1 else clip_index * latest // (self.clips_per_video - 1)


@dataclass(frozen=True, kw_only=True)
class SegmentFrames(_Sampler):
    """One frame from each of several equal parts of the video, as in TSN.

    Args:
        num_frames: The number of parts.
        random: A random frame of each part, or else its middle one.
        short: As in `RandomClips`.
    """

    random: bool = True

    def _positions(self, timeline: Timeline, length: int, clip_index: int, fraction: float) -> list[int]:
        parts = self.num_frames
        edges = [part * max(length, parts) // parts for part in range(parts + 1)]
        within = [fraction_of(fraction.hex(), part) if self.random else 0.5 for part in range(parts)]
        return [edges[part] + int(within[part] * (edges[part + 1] - edges[part])) for part in range(parts)]


@dataclass(frozen=True)
class WholeVideo(_Sampler):
    """Evenly spaced frames of the whole video, the first and the last among them.

    Args:
        num_frames: How many.
        short: As in `RandomClips`, but by default a shorter video is stretched.
    """

    def _positions(self, timeline: Timeline, length: int, clip_index: int, fraction: float) -> list[int]:
        gaps = self.num_frames - 1
        last = (max(length, self.num_frames) if self.short == "loop" else length) - 1
        return [(2 * step * last + gaps) // (2 * gaps) for step in range(gaps + 1)] if gaps else [last // 2]


@dataclass(frozen=True, init=False)
class FrameNumbers(_Sampler):
    """The same numbered frames of every video, in the order given.

    Args:
        numbers: From 0. Repeats are allowed.
        short: As in `RandomClips`.
    """

    numbers: tuple[int, ...] = ()

    def __init__(self, numbers: Sequence[int], *, short: Short = "repeat") -> None:
        if not np.iterable(numbers) or not (numbers := list(numbers)):
            raise UsageError(
                f"numbers={numbers!r} is not valid: pass a list of frame numbers, such as [0, 8, 16]"
            )
        for number in numbers:
            check_int("numbers", number, minimum=0)
        object.__setattr__(self, "numbers", tuple(map(int, numbers)))
        super().__init__(len(self.numbers), short=short)

    @property
    def span(self) -> int:
        return max(self.numbers) + 1

    def _positions(self, timeline: Timeline, length: int, clip_index: int, fraction: float) -> list[int]:
        return list(self.numbers)


@dataclass(frozen=True)
class FramesAtRate:
    """The whole video or segment at a rate, so that a longer one gives more frames.

    Where the limits change their number, the frames are spread evenly from the first to the last.

    Args:
        fps: Frames a second.
        max_frames: The most.
        min_frames: The fewest. A very short video repeats frames.
        multiple_of: The number is rounded down to a multiple of this, such as a model's temporal patch.
    """

    fps: float | Fraction
    max_frames: int | None = None
    _: KW_ONLY
    min_frames: int = 1
    multiple_of: int = 1
    num_frames: ClassVar[None] = None

    def __post_init__(self) -> None:
        _check_positive("fps", self.fps)
        check_int("min_frames", self.min_frames)
        check_int("multiple_of", self.multiple_of)
        if self.max_frames is not None:
            check_int("max_frames", self.max_frames, minimum=self._fewest)

    @property
    def _fewest(self) -> int:
        return self.min_frames + -self.min_frames % self.multiple_of

    def count(self, timeline: Timeline | None) -> int:
        return 1

    def frames(self, timeline: Timeline, clip_index: int, fraction: float) -> list[int]:
        length = timeline.length_at(rate := exact(self.fps))
        count = max(
            self._fewest, min(length, self.max_frames or length) // self.multiple_of * self.multiple_of
        )
        if count > MAX_CLIP_FRAMES:
            raise VideoError(f"its times span {count:,} frames at fps={self.fps}; pass max_frames=")
        if count == length:
            return timeline.frames_at(list(range(count)), rate)
        span = int(timeline.pts[-1] - timeline.pts[0]) * timeline.time_base  # Evenly in time, at any rate.
        return timeline.frames_on_show(
            [span * step / (count - 1) for step in range(count)] if count > 1 else [span / 2]
        )


@dataclass(frozen=True)
class AroundFrames:
    """A clip around every frame, or around the time in a column. Samples get a `frame_mask`.

    An offset that falls outside the video or segment gives its first or last frame, and False in the mask.

    Args:
        offsets: In frames, such as [-2, -1, 0].
        at: A column of seconds, counted from the video's first frame. Each example then has one clip.
    """

    offsets: Sequence[int]
    at: str | None = None

    def __post_init__(self) -> None:
        offsets = list(self.offsets) if np.iterable(self.offsets) else []
        if not offsets or not all(isinstance(n, Integral) and not isinstance(n, bool) for n in offsets):
            raise UsageError(f"offsets={self.offsets!r} is not valid: pass whole frames, such as [-2, -1, 0]")
        check_type("at", self.at, str | None, "the name of a column of seconds")
        object.__setattr__(self, "offsets", tuple(map(int, offsets)))

    @property
    def num_frames(self) -> int:
        return len(self.offsets)

    def count(self, timeline: Timeline | None) -> int | None:
        return 1 if self.at is not None else None if timeline is None else timeline.num_frames

    def frames(self, timeline: Timeline, clip_index: int, fraction: float, video: Any = None) -> list[int]:
        centre = self._centre(timeline, clip_index, video)
        return [min(max(centre + offset, 0), timeline.num_frames - 1) for offset in self.offsets]

    def mask(self, timeline: Timeline, clip_index: int, video: Any) -> list[bool]:
        centre = self._centre(timeline, clip_index, video)
        return [0 <= centre + offset < timeline.num_frames for offset in self.offsets]

    def _centre(self, timeline: Timeline, clip_index: int, video: Any) -> int:
        if self.at is None:
            return clip_index
        if self.at not in video.extras:
            raise UsageError(
                f"at={self.at!r} is not among its columns, {list(video.extras)}: pass one of them"
            )
        cell = video.extras[self.at]
        with suppress(ValueError):  # A table keeps `0902`, as AVA writes its times, as text.
            cell = float(cell) if isinstance(cell, str) else cell
        if not is_number(cell):
            raise DatasetError(f"{video.path}: `{self.at}` is {cell!r}; give each row a number of seconds")
        start = timeline.skipped * timeline.time_base
        seconds = timeline.snapped(exact(cell) - start)
        # A segment's first frame may begin up to a frame after its start.
        earliest = start if video.start_seconds is None else min(start, exact(video.start_seconds))
        if not earliest - start <= seconds <= timeline.duration + timeline.clock_error:
            raise VideoError(
                f"`{self.at}` is {cell:g} s, outside its frames from {float(start):g} to "
                f"{float(start + timeline.duration):g} s; times count from the video's first frame"
            )
        return timeline.frames_on_show([seconds])[0]


@dataclass(frozen=True)
class NamedSamplers:
    """A sampler for each named view. They must agree on the number of clips."""

    samplers: tuple[tuple[str, ClipSampler], ...]

    def count(self, timeline: Timeline | None) -> int | None:
        counts = {sampler.count(timeline) for _, sampler in self.samplers}
        if None in counts or 0 in counts:
            return None if None in counts else 0
        if len(counts) > 1:
            raise UsageError(f"the named samplers give {counts} clips of one video: make them agree")
        return counts.pop()


def _check_positive(name: str, value: object) -> None:
    if not (isinstance(value, int | float | Fraction) and 1e-6 <= value < math.inf):
        raise UsageError(f"{name}={value!r} is not valid: pass a positive number")
