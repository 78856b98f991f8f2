"""`probe` and `read_frames`: one video, with no pipeline."""

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import IO, Any, get_args

import torch

from clippipes.containers.archives import locate, open_member
from clippipes.errors import UsageError, check_choice
from clippipes.media.cpu import CpuBackend
from clippipes.media.request import Cut, PixelKind, Request
from clippipes.media.source import FrameSource
from clippipes.media.video.engine import VideoFile
from clippipes.media.video.table import FrameTable
from clippipes.sampling.spatial import View
from clippipes.sampling.timeline import Timeline, exact
from clippipes.storage import urls
from clippipes.storage.reader import Reader
from clippipes.storage.store import Storage

VideoSource = urls.StrPath | bytes | bytearray | memoryview | IO[bytes]


@dataclass(frozen=True, kw_only=True)
class VideoInfo:
    """A video's properties as clippipes decodes it, from `probe` or `Video.info`.

    Attributes:
        num_frames: The number of frames in a start-to-end decode.
        width: The width in pixels, after any rotation is applied.
        height: The height in pixels, after any rotation is applied.
        fps: The average frame rate.
        duration: The length in seconds.
        codec: FFmpeg's name for the video codec.
        has_audio: Whether the file has an audio track.
    """

    num_frames: int
    width: int
    height: int
    fps: float
    duration: float
    codec: str
    has_audio: bool


def probe(source: VideoSource, *, storage_options: Mapping[str, Any] | None = None) -> VideoInfo:
    """Read one video's length, size, frame rate and codec.

    Args:
        source: A path or URL, bytes, or a binary file. The path may name an archive's member, as paths in a
            batch do, such as `shard.tar/cat/1.mp4`.
        storage_options: Options for fsspec.

    Returns:
        A `VideoInfo`.

    Raises:
        UsageError: `source` is of another type.
        VideoError: The file is empty, truncated, damaged or not a video.
        StorageError: The file cannot be fetched. This is a `MissingFileError` if it does not exist.

    Example:
        >>> cp.probe("videos/cat/video_000000.mp4")
        VideoInfo(num_frames=30, width=64, height=64, fps=30.0, duration=1.0, codec='h264', has_audio=False)
    """
    return describe(open_source(source, storage_options).table)


def read_frames(
    source: VideoSource,
    frames: Iterable[int] | None = None,
    *,
    seconds: Iterable[float | Fraction] | None = None,
    pixels: PixelKind | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> torch.Tensor:
    """Decode frames of one video, pixel-identical to those of a start-to-end decode.

    Args:
        source, storage_options: As in `probe`.
        frames: Frame numbers from 0, in any order. Repeats are allowed.
        seconds: Instead of `frames`, times counted from the first frame. Each selects the frame that is
            displayed at that time.
        pixels: As in `Pipe.decode_clips`.

    Returns:
        A `(T, C, H, W)` tensor of uint8 RGB, or of int32 with one channel for "raw" and "index" pixels.

    Raises:
        UsageError: Not exactly one of `frames` and `seconds` is given, or a frame or time is out of range.
        VideoError: A requested frame cannot be decoded.
        StorageError: As in `probe`.

    Example:
        >>> cp.read_frames("videos/cat/video_000000.mp4", [20, 3, 3]).shape
        torch.Size([3, 3, 64, 64])
        >>> cp.read_frames("videos/cat/video_000000.mp4", seconds=[0.5]).shape
        torch.Size([1, 3, 64, 64])
    """
    if (frames is None) == (seconds is None):
        raise UsageError("read_frames takes either frames or seconds=: pass one")
    check_choice("pixels", pixels, (None, *get_args(PixelKind)))
    video = open_source(source, storage_options)
    if frames is None:
        try:
            times = [exact(time) for time in seconds]  # type: ignore[union-attr]
        except (TypeError, ValueError, OverflowError):
            raise UsageError(f"seconds={seconds!r} is not valid: pass a list of numbers") from None
        return video.read(
            lambda table: whole_frames(video, table, _on_show(table, times, video.reader.name), pixels)
        )
    try:
        numbers = [operator.index(frame) for frame in frames]
    except TypeError:
        raise UsageError(f"frames={frames!r} is not valid: pass a list of whole frame numbers") from None
    return video.read(lambda table: whole_frames(video, table, numbers, pixels))


def _on_show(table: FrameTable, times: list[Fraction], name: str) -> list[int]:
    timeline = timeline_of(table)
    end = max(timeline.duration, table.num_frames / timeline.fps)
    if (outside := next((time for time in times if not 0 <= time <= end), None)) is not None:
        raise UsageError(
            f"{name}: {float(outside):g} s is out of range; the video runs from 0 to {float(end):g} s"
        )
    return timeline.frames_on_show(times)


def whole_frames(
    video: FrameSource, table: FrameTable, numbers: Sequence[int], pixels: PixelKind | None = "rgb"
) -> torch.Tensor:
    """The work of `read_frames`, to be run within `video.read`."""
    for number in numbers:
        if not 0 <= number < table.num_frames:
            raise UsageError(
                f"{video.reader.name}: frame {number} is out of range; "
                f"the video has {table.num_frames} frames, numbered from 0"
            )
    request = Request([Cut(numbers, View.whole(table.height, table.width))], pixels)
    return CpuBackend(frames_first=True).prepare(video, [request])()[0][0]


def open_source(source: VideoSource, storage_options: Mapping[str, Any] | None) -> VideoFile:
    if isinstance(source, str | os.PathLike):
        storage, url = Storage(storage_options), urls.normalize(source)
        return VideoFile(open_member(storage, locate(storage, url), url))
    if not isinstance(source, bytes | bytearray | memoryview) and not hasattr(source, "read"):
        raise UsageError(
            f"cannot read a video from a {type(source).__name__}: pass a path or URL, bytes or a binary file"
        )
    return VideoFile(Reader.of(source))


def timeline_of(table: FrameTable) -> Timeline:
    return Timeline(table.frame_pts, table.end_pts, table.time_base, table.key_frame)


def describe(table: FrameTable) -> VideoInfo:
    timeline = timeline_of(table)
    return VideoInfo(
        num_frames=table.num_frames,
        width=table.width,
        height=table.height,
        fps=float(timeline.fps),
        duration=float(table.num_frames / timeline.fps),
        codec=table.format.codec,
        has_audio=table.has_audio,
    )
