"""A planned clip, and how it becomes frame numbers once its video is open."""

import operator
from dataclasses import dataclass, field
from fractions import Fraction

from clippipes.errors import UsageError, VideoError
from clippipes.media.source import FrameSource, open_location
from clippipes.media.video.read import timeline_of
from clippipes.media.video.table import FrameTable
from clippipes.sampling.clips import ClipSampler, Strided
from clippipes.sampling.hashing import fraction_of, key_of
from clippipes.sampling.timeline import Timeline, exact
from clippipes.sources.videos.catalog import Video

_GOLDEN = 0.6180339887498949  # Steps of this size keep a video's repeats as far apart as can be.


@dataclass(frozen=True, slots=True, kw_only=True)
class Clip(Video):
    """One planned sample: a clip of a video, or all its clips as views. It has the attributes of a `Video`.

    Attributes:
        clip_index: Its number among its video's clips.
        views: The number of clips, where they stay together in one sample.
    """

    sampler: ClipSampler = field(repr=False)
    clip_index: int
    views: int | None = None
    key: int = field(repr=False)
    """The hash of seed, epoch and video from which all its randomness comes."""

    def seed(self, *purpose: int | str) -> int:
        return key_of(self.key, self.clip_index, self.repeat, *purpose)

    def frames(self, table: FrameTable) -> list[list[int]]:
        """The frame numbers of each of its clips, checked against the sampler's promise."""
        first, timeline = segment_of(self, table)
        clips = []
        for number in range(self.clip_index, self.clip_index + (self.views or 1)):
            fraction = (fraction_of(self.key, "clip", number) + self.repeat * _GOLDEN) % 1
            try:
                frames = [operator.index(frame) for frame in self.sampler.frames(timeline, number, fraction)]
            except UsageError as error:
                raise UsageError(f"{self.path}: {error}") from None
            if (
                len(frames) != self.sampler.num_frames
                or not 0 <= min(frames) <= max(frames) < timeline.num_frames
            ):
                raise UsageError(
                    f"{self.path}: the sampler gave frames {frames}; it must give "
                    f"{self.sampler.num_frames} numbers from 0 to {timeline.num_frames - 1}"
                )
            clips.append([first + frame for frame in frames])
        return clips

    def seconds(self, table: FrameTable, frames: list[int]) -> Fraction:
        """How long one of its clips lasts, with the last frame's full stride."""
        timeline, sampler = timeline_of(table), self.sampler
        if isinstance(sampler, Strided):
            return sampler.num_frames * sampler.stride / (sampler.rate or timeline.fps)
        return timeline.part(min(frames), max(frames) + 1).duration


def segment_of(video: Video, table: FrameTable) -> tuple[int, Timeline]:
    """The first frame of the example's segment, and the segment's timeline."""
    timeline = timeline_of(table)
    if video.start_seconds is None and video.end_seconds is None:
        if video.start_frame is None and video.end_frame is None:
            return 0, timeline
        first, count = video.start_frame or 0, timeline.num_frames
        if first >= count:
            raise VideoError(f"{video.path}: its segment starts at frame {first}, and it has {count}")
        return first, timeline.part(first, min(video.end_frame or count, count))
    start = exact(video.start_seconds or 0)
    if start >= timeline.duration:
        raise VideoError(
            f"{video.path}: its segment starts at {float(start):g} s, "
            f"and it ends at {float(timeline.duration):g} s"
        )
    first = timeline.frames_before(start)
    stop = (
        timeline.num_frames if video.end_seconds is None else timeline.frames_before(exact(video.end_seconds))
    )
    if stop <= first:  # No frame begins within it, so take the one on show.
        first, stop = max(0, first - 1), max(1, first)
    return first, timeline.part(first, stop)


def open_video(video: Video) -> FrameSource:
    """The example's video, with its table from the index if there is one. No bytes are read yet."""
    try:
        table = None if video.indexed is None else video.indexed[0].frame_table(video.indexed[1])
    except VideoError as error:
        raise VideoError(f"{video.path}: {error}") from None
    return open_location(video.origin.storage, video.location, video.path, table)
