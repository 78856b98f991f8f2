"""When a video's frames are shown, in integer ticks, and what that gives at another rate."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from fractions import Fraction
from functools import lru_cache

import numpy as np

from clippipes.sampling.hashing import Ints


def exact(number: float | Fraction) -> Fraction:
    """The ratio that a typed number stands for: 0.1 is 1/10, and 30000 / 1001 is just that."""
    return number if isinstance(number, Fraction) else _ratio_of(float(number))


@lru_cache(1024)
def _ratio_of(number: float) -> Fraction:
    return Fraction(number).limit_denominator(1_000_000)


@dataclass(frozen=True, eq=False)
class Timeline:
    """The display times of the frames of a video or segment, as a `ClipSampler` receives them.

    Frames are numbered from 0. Times are integer ticks and fractions, so that arithmetic on them is exact.
    The arguments are also attributes.

    Args:
        pts: An integer array of each frame's presentation time, ascending, in ticks.
        end_pts: The tick at which the last frame stops being displayed.
        time_base: The length of a tick, in seconds.
        keyframes: An array of the frame numbers at which decoding can begin, ascending. By default, frame 0.
        skipped: For a segment, the ticks from the video's first frame to the segment's first frame.

    Example:
        >>> from fractions import Fraction
        >>> timeline = cp.Timeline(np.arange(60), 60, Fraction(1, 30))
        >>> timeline.duration, timeline.frames_on_show([0.5, 1])
        (Fraction(2, 1), [15, 30])
    """

    pts: Ints
    end_pts: int
    time_base: Fraction
    keyframes: Ints = field(default_factory=lambda: np.zeros(1, np.int64))
    skipped: int = 0

    @property
    def num_frames(self) -> int:
        """The number of frames."""
        return len(self.pts)

    @property
    def duration(self) -> Fraction:
        """The seconds from the start of the first frame to the end of the last."""
        return (self.end_pts - int(self.pts[0])) * self.time_base

    @property
    def fps(self) -> Fraction:
        """The average frame rate, snapped to a standard rate if that fits the rounded timestamps."""
        average = self.num_frames / self.duration
        standard = (Fraction(round(average)), Fraction(round(average * Fraction(1001, 1000)) * 1000, 1001))
        slack = self._rounding * self.time_base
        return next((r for r in standard if r and abs(self.num_frames / r - self.duration) <= slack), average)

    def length_at(self, fps: Fraction | None) -> int:
        """The number of frames after resampling to `fps`. None is the video's own rate."""
        if fps is None:
            return self.num_frames
        return max(1, math.ceil((self.duration - self._rounding * self.time_base) * fps))

    def frames_at(self, positions: list[int], fps: Fraction | None) -> list[int]:
        """The frame on show at each time `position / fps`."""
        if fps is None:
            return positions
        return self.frames_on_show(position / fps for position in positions)

    def frames_on_show(self, seconds: Iterable[float | Fraction]) -> list[int]:
        """Find the frame that is displayed at each of several times.

        Args:
            seconds: Times, counted from the first frame.

        Returns:
            A frame number for each time. Times outside the timeline map to its first or last frame.
        """
        start = int(self.pts[0]) + Fraction(self._rounding, 2)
        ticks = [
            min(math.floor(start + max(exact(time), Fraction()) / self.time_base), self.end_pts)
            for time in seconds
        ]
        return list((np.searchsorted(self.pts, ticks, "right") - 1).tolist())

    def frames_before(self, seconds: Fraction) -> int:
        """How many frames begin less than `seconds` after the first."""
        # The ticks less half the rounding, rounded up. Fractions would take ten times as long.
        top, bottom = (
            seconds.numerator * self.time_base.denominator,
            seconds.denominator * self.time_base.numerator,
        )
        ticks, first = -((self._rounding * bottom - 2 * top) // (2 * bottom)), int(self.pts[0])
        return int(self.pts.searchsorted(max(first, min(first + ticks, self.end_pts))))

    def part(self, first: int, stop: int) -> "Timeline":
        """Frames [first, stop), numbered from 0."""
        end = int(self.pts[stop]) if stop < self.num_frames else self.end_pts
        keys = self.keyframes[slice(*self.keyframes.searchsorted((first, stop)))] - first
        skipped = self.skipped + int(self.pts[first] - self.pts[0])
        return Timeline(self.pts[first:stop], end, self.time_base, keys, skipped)

    def seconds_at(self, frame: int) -> Fraction:
        """When that frame begins, counted from the first."""
        return int(self.pts[frame] - self.pts[0]) * self.time_base

    def snapped(self, seconds: Fraction) -> Fraction:
        """The time of the frame that `seconds` is a rounding of, to a millisecond; or else `seconds`."""
        near = min(Fraction(1, 1000) + self.clock_error, self.duration / self.num_frames / 4)
        time = self.seconds_at(self.frames_on_show([seconds + near])[0])
        return time if abs(time - seconds) <= near else seconds

    @property
    def clock_error(self) -> Fraction:
        """The seconds by which the time between two frames may be off."""
        return self._rounding * self.time_base

    @property
    def _rounding(self) -> int:
        """The ticks by which a time may be off. A clock that ticks about once a frame is not rounded."""
        is_fine = 500 * self.time_base.numerator <= self.time_base.denominator
        return int(is_fine and self.end_pts - int(self.pts[0]) > 4 * len(self.pts))
