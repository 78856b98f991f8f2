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
    """The protocol of a clip sampler, which chooses the frames of each clip.

    `Pipe.sample_clips` accepts any picklable object with these three members, preferably a dataclass. To test
    a sampler without a video, call it with a `Timeline` that you construct.

    Example:
        >>> class LastFrame:
        ...     num_frames = 1
        ...     def count(self, timeline): return 1
        ...     def frames(self, timeline, clip_index, fraction): return [timeline.num_frames - 1]
        >>> cp.list_videos("videos").sample_clips(LastFrame()).decode_clips()[0]["frame_indices"]
        tensor([29])
    """

    @property
    def num_frames(self) -> int | None:
        """The number of frames in every clip, or None if clips vary in length."""

    def count(self, timeline: Timeline | None) -> int | None:
        """Count the clips in a video.

        Args:
            timeline: The timeline of the video or its segment. The first call passes None, so that a
                sampler with a fixed count need not open any video.

        Returns:
            The number of clips, or None if `timeline` is None and the number depends on the video.
        """

    def frames(self, timeline: Timeline, clip_index: int, fraction: float) -> Sequence[int]:
        """Choose the frames of one clip.

        If the method has a fourth parameter called `video`, that receives the `Video`, with its `extras`.

        Args:
            timeline: The timeline of the video or its segment.
            clip_index: The clip's number within the video, from 0.
            fraction: A random number in [0, 1) that changes each epoch. Use no other randomness.

        Returns:
            `num_frames` frame numbers, counted from the start of the timeline.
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
            raise UsageError(
                f"duration={self.duration!r} already sets the frame spacing: omit stride and fps"
            )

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
    """Sample clips at random places, which change each epoch.

    Args:
        num_frames: The number of frames in a clip.
        stride: Take every Nth frame, counted after resampling to `fps`.
        fps: Resample to this rate, so that step k is the frame displayed `k / fps` seconds after the first.
            The arithmetic is exact, and `30000 / 1001` is read as that ratio. None keeps each video's rate.
        duration: The seconds that a clip covers, instead of `stride` and `fps`.
        short: What to do with a video that is shorter than a clip: "repeat" its last frame, "loop" it,
            "drop" it, or "raise". "drop" needs every video's length, so it opens each file when the pipe is
            built, unless there is an index.
        clips_per_video: The number of clips from each video.
        on_keyframes: Start clips only on keyframes, which decodes less but leaves few places to start.

    Raises:
        UsageError: An argument is out of range, or `duration` is combined with `stride` or `fps`. With
            `short="raise"`, also during iteration, for a short video.

    Example:
        >>> clips = cp.list_videos("videos").sample_clips(cp.RandomClips(4, stride=2))
        >>> clips.decode_clips()[0]["frame_indices"].diff().tolist()
        [2, 2, 2]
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
    """Sample every clip that fits, from the start of the video.

    It needs every video's length, so it opens each file when the pipe is built, unless there is an index.

    Args:
        num_frames, stride, fps, duration, short: As in `RandomClips`.
        step: The frames from one clip's start to the next, counted after resampling. With None, clips are
            back to back.
        cover_end: Add a clip that ends at the last frame, if the others stop short of it.

    Raises:
        UsageError: As in `RandomClips`.

    Example:
        >>> clips = cp.list_videos("videos").take(1).sample_clips(cp.UniformClips(8, cover_end=True))
        >>> [int(sample["frame_indices"][0]) for sample in clips.decode_clips()]
        [0, 8, 16, 22]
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
    """Sample clips evenly spaced from the first frame to the last. A single clip is centred.

    Args:
        num_frames, stride, fps, duration, short, clips_per_video: As in `RandomClips`.

    Raises:
        UsageError: As in `RandomClips`.

    Example:
        >>> clips = cp.list_videos("videos").sample_clips(cp.SpacedClips(2, clips_per_video=3), as_views=True)
        >>> clips.decode_clips()[0]["frame_indices"].tolist()
        [[0, 1], [14, 15], [28, 29]]
    """

    def _start(self, timeline: Timeline, latest: int, clip_index: int, fraction: float) -> int:
        return latest // 2 if self.clips_per_video == 1 else clip_index * latest // (self.clips_per_video - 1)


@dataclass(frozen=True, kw_only=True)
class SegmentFrames(_Sampler):
    """Sample one frame from each of several equal parts of the video, as in TSN.

    Args:
        num_frames: The number of parts.
        random: Take a random frame of each part. False takes the middle frame.
        short: As in `RandomClips`.

    Raises:
        UsageError: As in `RandomClips`.

    Example:
        >>> clips = cp.list_videos("videos").sample_clips(cp.SegmentFrames(3, random=False))
        >>> clips.decode_clips()[0]["frame_indices"].tolist()
        [5, 15, 25]
    """

    random: bool = True

    def _positions(self, timeline: Timeline, length: int, clip_index: int, fraction: float) -> list[int]:
        parts = self.num_frames
        edges = [part * max(length, parts) // parts for part in range(parts + 1)]
        within = [fraction_of(fraction.hex(), part) if self.random else 0.5 for part in range(parts)]
        return [edges[part] + int(within[part] * (edges[part + 1] - edges[part])) for part in range(parts)]


@dataclass(frozen=True)
class WholeVideo(_Sampler):
    """Sample evenly spaced frames of the whole video, including the first and the last.

    Args:
        num_frames: The number of frames. A single frame is the middle one.
        short: As in `RandomClips`, except that "repeat" stretches a short video, repeating frames evenly.

    Raises:
        UsageError: As in `RandomClips`.

    Example:
        >>> clips = cp.list_videos("videos").sample_clips(cp.WholeVideo(4))
        >>> clips.decode_clips()[0]["frame_indices"].tolist()
        [0, 10, 19, 29]
    """

    def _positions(self, timeline: Timeline, length: int, clip_index: int, fraction: float) -> list[int]:
        gaps = self.num_frames - 1
        last = (max(length, self.num_frames) if self.short == "loop" else length) - 1
        return [(2 * step * last + gaps) // (2 * gaps) for step in range(gaps + 1)] if gaps else [last // 2]


@dataclass(frozen=True, init=False)
class FrameNumbers(_Sampler):
    """Sample the same frame numbers from every video, in the order given.

    Args:
        numbers: Frame numbers, from 0. Repeats are allowed.
        short: As in `RandomClips`.

    Raises:
        UsageError: `numbers` is empty, or holds anything but non-negative integers. With `short="raise"`,
            also during iteration, for a short video.

    Example:
        >>> clips = cp.list_videos("videos").sample_clips(cp.FrameNumbers([20, 3, 99]))
        >>> clips.decode_clips()[0]["frame_indices"].tolist()
        [20, 3, 29]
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
    """Sample the whole video or segment at a fixed rate, so that a longer video yields more frames.

    If a limit changes the number of frames, they are spread evenly from the first frame to the last. To batch
    clips of different lengths, pass `uneven` to `Pipe.collate_clips`.

    Args:
        fps: Frames per second, as in `RandomClips`.
        max_frames: The maximum number of frames, or None for no maximum.
        min_frames: The minimum number of frames. A very short video repeats frames.
        multiple_of: Round the number down to a multiple of this, such as a model's temporal patch size.

    Raises:
        UsageError: An argument is out of range.
        VideoError: During iteration, if a clip would have over 1,000,000 frames.

    Example:
        >>> clips = cp.list_videos("videos").sample_clips(cp.FramesAtRate(5))
        >>> clips.decode_clips()[0]["frame_indices"].tolist()
        [0, 6, 12, 18, 24]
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
            raise VideoError(f"the clip would have {count:,} frames at fps={self.fps}; pass max_frames=")
        if count == length:
            return timeline.frames_at(list(range(count)), rate)
        span = int(timeline.pts[-1] - timeline.pts[0]) * timeline.time_base  # Evenly in time, at any rate.
        return timeline.frames_on_show(
            [span * step / (count - 1) for step in range(count)] if count > 1 else [span / 2]
        )


@dataclass(frozen=True)
class AroundFrames:
    """Sample a clip around every frame, or one clip around the time in a column.

    Offsets are clamped to the video or segment. Samples get a `frame_mask`, which is False for clamped
    offsets.

    Args:
        offsets: Offsets from the central frame, in frames.
        at: A column of seconds, counted from the video's first frame. Each example then has one clip, around
            the frame displayed at that time. With None, there is a clip at every frame, whose number in the
            video or segment is the `clip_index`.

    Raises:
        UsageError: `offsets` is not a list of integers, or `at` is not a string. During iteration, if there
            is no such column. `Pipe.sample_clips` rejects `at` on the result of `prepare(cut=True)`, whose
            times still refer to the uncut videos.
        DatasetError: During iteration, if a cell of the column is not a number.
        VideoError: During iteration, if the time is outside the video or segment.

    Example:
        >>> sample = cp.list_videos("videos").sample_clips(cp.AroundFrames([-2, -1, 0])).decode_clips()[1]
        >>> sample["frame_indices"].tolist(), sample["frame_mask"].tolist()
        ([0, 0, 1], [False, True, True])
    """

    offsets: Sequence[int]
    at: str | None = None

    def __post_init__(self) -> None:
        offsets = list(self.offsets) if np.iterable(self.offsets) else []
        if not offsets or not all(isinstance(n, Integral) and not isinstance(n, bool) for n in offsets):
            raise UsageError(f"offsets={self.offsets!r} is not valid: pass integers, such as [-2, -1, 0]")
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
                f"at={self.at!r} is not among the example's columns, {list(video.extras)}: pass one of them"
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
            raise UsageError(
                f"the named samplers yield different numbers of clips from one video, {counts}: "
                "give them the same number"
            )
        return counts.pop()


def _check_positive(name: str, value: object) -> None:
    if not (isinstance(value, int | float | Fraction) and 1e-6 <= value < math.inf):
        raise UsageError(f"{name}={value!r} is not valid: pass a positive number")
