"""Samplers that choose clips by seconds. Each call gives one video's next clip."""

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

from clippipes.errors import UsageError, check_choice, check_int

Seconds = float | Fraction

_FLOAT_ERROR = Fraction(1, 10**10)  # The float 0.4 is a little over 2/5, yet five such clips fit in 2 s.


class ClipInfo(NamedTuple):
    clip_start_sec: Seconds
    clip_end_sec: Seconds
    clip_index: int
    aug_index: int
    is_last_clip: bool


class ClipInfoList(NamedTuple):
    """Several clips that make one sample."""

    clip_start_sec: list[Seconds]
    clip_end_sec: list[Seconds]
    clip_index: list[int]
    aug_index: list[int]
    is_last_clip: list[bool]


class ClipSampler(ABC):
    """The base for a sampler of your own, which may rely on the three attributes that are set here."""

    def __init__(self, clip_duration: Seconds) -> None:
        self._clip_duration = _positive("clip_duration", clip_duration)
        self._current_clip_index = self._current_aug_index = 0

    @abstractmethod
    def __call__(
        self, last_clip_time: Seconds, video_duration: Seconds, annotation: dict[str, Any]
    ) -> ClipInfo | ClipInfoList:
        """`last_clip_time` is the end of the video's previous clip, or 0 before its first."""

    def reset(self) -> None:
        """Called between videos."""
        self._current_clip_index = self._current_aug_index = 0

    def _clip(self, start: Fraction, is_last: bool) -> ClipInfo:
        end = start + self._clip_duration
        return ClipInfo(start, end, self._current_clip_index, self._current_aug_index, is_last)

    def _slack(self, video_duration: Seconds) -> Fraction:
        """The latest start of a clip that fits."""
        return max(Fraction(video_duration) - self._clip_duration, Fraction(0))


class UniformClipSampler(ClipSampler):
    """A clip every `stride` seconds, by default back to back. `backpad_last` adds one for the rest."""

    def __init__(
        self,
        clip_duration: Seconds,
        stride: Seconds | None = None,
        backpad_last: bool = False,
        eps: float = 1e-6,
    ) -> None:
        super().__init__(clip_duration)
        self._stride = self._clip_duration if stride is None else _positive("stride", stride)
        self._backpad_last, self._eps = backpad_last, eps

    def __call__(
        self, last_clip_time: Seconds, video_duration: Seconds, annotation: dict[str, Any]
    ) -> ClipInfo:
        start = (
            Fraction(last_clip_time) - self._clip_duration + self._stride if last_clip_time else Fraction(0)
        )
        start, latest = max(start, Fraction(0)), self._slack(video_duration)
        if self._backpad_last:
            clip = self._clip(min(start, latest), latest - start < self._eps)
        else:
            clip = self._clip(start, start + self._stride > latest + _FLOAT_ERROR)
        self._current_clip_index = 0 if clip.is_last_clip else clip.clip_index + 1
        return clip


class RandomClipSampler(ClipSampler):
    """One clip a video, placed by Python's global `random`."""

    def __call__(
        self, last_clip_time: Seconds, video_duration: Seconds, annotation: dict[str, Any]
    ) -> ClipInfo:
        return self._clip(Fraction(random.uniform(0, float(self._slack(video_duration)))), True)


class RandomMultiClipSampler(ClipSampler):
    """`num_clips` random clips a video, as lists in one sample."""

    def __init__(self, clip_duration: Seconds, num_clips: int) -> None:
        super().__init__(clip_duration)
        check_int("num_clips", num_clips)
        self._single, self._num_clips = RandomClipSampler(clip_duration), num_clips

    def __call__(
        self, last_clip_time: Seconds, video_duration: Seconds, annotation: dict[str, Any]
    ) -> ClipInfoList:
        clips = [self._single(last_clip_time, video_duration, annotation) for _ in range(self._num_clips)]
        return ClipInfoList(*map(list, zip(*clips, strict=True)))


class ConstantClipsPerVideoSampler(ClipSampler):
    """Clip i of N starts at i * (duration - clip_duration) / N, and is given `augs_per_clip` times."""

    def __init__(self, clip_duration: Seconds, clips_per_video: int, augs_per_clip: int = 1) -> None:
        super().__init__(clip_duration)
        check_int("clips_per_video", clips_per_video)
        check_int("augs_per_clip", augs_per_clip)
        self._clips_per_video, self._augs_per_clip = clips_per_video, augs_per_clip

    def __call__(
        self, last_clip_time: Seconds, video_duration: Seconds, annotation: dict[str, Any]
    ) -> ClipInfo:
        given = self._current_clip_index * self._augs_per_clip + self._current_aug_index + 1
        left = given % (self._clips_per_video * self._augs_per_clip)
        clip = self._clip(
            self._current_clip_index * self._slack(video_duration) / self._clips_per_video, not left
        )
        self._current_clip_index, self._current_aug_index = divmod(left, self._augs_per_clip)
        return clip


_SAMPLERS: dict[str, Callable[..., ClipSampler]] = {
    "uniform": UniformClipSampler,
    "random": RandomClipSampler,
    "constant_clips_per_video": ConstantClipsPerVideoSampler,
    "random_multi": RandomMultiClipSampler,
}


def make_clip_sampler(sampling_type: str, *args: Any) -> ClipSampler:
    """The sampler of that name, made with `args`."""
    check_choice("sampling_type", sampling_type, _SAMPLERS)
    return _SAMPLERS[sampling_type](*args)


def _positive(name: str, seconds: Seconds) -> Fraction:
    if not 0 < seconds < math.inf:
        raise UsageError(f"{name}={seconds!r} is not valid: pass a positive number of seconds")
    return seconds if isinstance(seconds, Fraction) else Fraction(float(seconds))
