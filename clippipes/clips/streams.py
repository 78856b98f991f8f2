"""Map the frames of an example's first stream to the frames that its other streams display at the time."""

from collections.abc import Callable, Sequence
from fractions import Fraction

from clippipes.clips.clip import segment_of
from clippipes.errors import VideoError
from clippipes.media.video.read import timeline_of
from clippipes.media.video.table import FrameTable
from clippipes.sampling.timeline import Timeline, exact
from clippipes.sources.videos.video import ExampleFile, Video

TableOf = Callable[[ExampleFile], FrameTable]
Follow = Callable[[Sequence[int]], list[int]]


def followers(video: Video, table_of: TableOf) -> dict[str, Follow]:
    """Return, for each stream, a function that maps the first stream's frame numbers to that stream's.

    Raises `VideoError` if a stream does not cover the example's whole segment, whichever clip is requested.
    """
    (name, first), *others = (video.streams or {}).items()
    table = table_of(first)
    start, segment = _counted(first, video, table)
    ends = start, start + segment.num_frames - 1
    found: dict[str, Follow] = {name: list}
    for name, other in others:
        found[name] = (_by_frame if other.by_frame else _by_time)(first, table, ends, other, table_of(other))
    return found


def _counted(file: ExampleFile, bounds: ExampleFile | Video, table: FrameTable) -> tuple[int, Timeline]:
    start, segment = segment_of(bounds, table)
    if file.num_frames not in (None, segment.num_frames):
        raise VideoError(
            f"{file.path}: it has {segment.num_frames} frames for an episode of {file.num_frames} steps, "
            f"counting from frame {start}"
        )
    return start, segment


def _by_frame(
    first: ExampleFile, leading: FrameTable, ends: tuple[int, int], other: ExampleFile, table: FrameTable
) -> Follow:
    start, segment = _counted(other, other, table)
    shift = start - segment_of(first, leading)[0] if has_start(other) else 0
    if ends[0] + shift < 0 or ends[1] + shift >= start + segment.num_frames:
        have = f"frames {start} to {start + segment.num_frames - 1}"
        raise _too_short(other, first, have, f"{ends[0] + shift} to {ends[1] + shift}")
    return lambda frames: [frame + shift for frame in frames]


def _by_time(
    first: ExampleFile, leading: FrameTable, ends: tuple[int, int], other: ExampleFile, table: FrameTable
) -> Follow:
    lead, own = timeline_of(leading), timeline_of(table)
    # Two time bases round the same instant differently.
    shift, end = lead.clock_error + own.clock_error / 2, own.duration
    if has_start(other):
        shift += _start_of(other, table) - _start_of(first, leading)
    if other.end_seconds is not None or other.end_frame is not None:
        start, segment = segment_of(other, table)
        end = own.seconds_at(start) + segment.duration
    earliest, latest = (lead.seconds_at(frame) + shift for frame in ends)
    if earliest < -lead.duration / lead.num_frames or latest + own.clock_error / 2 >= end:
        need = f"{float(earliest):.3f} to {float(latest):.3f} s"
        raise _too_short(other, first, f"0 to {float(end):.3f} s", need)
    return lambda frames: own.frames_on_show(lead.seconds_at(frame) + shift for frame in frames)


def has_start(file: ExampleFile) -> bool:
    return file.start_seconds is not None or file.start_frame is not None


def _start_of(file: ExampleFile, table: FrameTable) -> Fraction:
    timeline = timeline_of(table)
    if file.start_seconds is None:
        return timeline.seconds_at(segment_of(file, table)[0])
    return timeline.snapped(exact(file.start_seconds))


def _too_short(other: ExampleFile, first: ExampleFile, have: str, need: str) -> VideoError:
    return VideoError(
        f"{other.path}: too short: it covers {have}, but {first.path} needs {need}; end the example's "
        "segment earlier, or list the shorter stream first"
    )
