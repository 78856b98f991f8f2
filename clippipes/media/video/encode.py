"""Re-encode a video so that strided clips of it decode fast."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from fractions import Fraction
from numbers import Real
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from clippipes.errors import UsageError, VideoError, check_choice, check_int
from clippipes.media.audio import Audio, read_audio
from clippipes.media.grey import GreyPainter
from clippipes.media.pixels import refuse_deep_grey, rows_of
from clippipes.media.request import PixelKind
from clippipes.media.source import FrameSource
from clippipes.media.video.table import FrameTable
from clippipes.sampling.timeline import Timeline, exact

GOP, CRF = 24, 23

Part = Callable[[FrameTable], tuple[int, Timeline]]
"""Gives the first frame of a part of a video, and the part's timeline."""

# Runs of seven B-frames that nothing refers to. No bits go to tricks that only please an eye.
_X264 = "scenecut=0:open-gop=0:bframes=7:b-adapt=0:b-pyramid=none:ref=1:psy=0:aq-mode=0"
_X265 = "lossless=1:bframes=0:scenecut=0:open-gop=0:pools=none:frame-threads=1:log-level=none"
_SOUND_SECONDS = 30  # Sound is read this much at a time, which bounds the memory for a long video.
_BT601, _LIMITED_RANGE, _FULL_RANGE = 5, 1, 2
_KEPT_MATRICES = (1, 4, 5, 6, 7, 9)  # FFmpeg's numbers for those that its scaler knows.


@dataclass(frozen=True, kw_only=True)
class Encoding:
    """H.264 in MP4, with closed GOPs, and B-frames that nothing refers to, which a decoder can skip."""

    short_side: int | None = 256
    gop: int = GOP
    crf: int = CRF
    fps: float | Fraction | None = None
    audio: Audio | None = None

    def __post_init__(self) -> None:
        if self.short_side is not None:
            check_int("short_side", self.short_side, 2)
        check_int("gop", self.gop)
        check_int("crf", self.crf)
        if self.crf > 51:
            raise UsageError(f"crf={self.crf} is not valid: pass a number from 1 (best) to 51 (smallest)")
        if self.fps is not None and not (isinstance(self.fps, Real) and 0.001 <= float(self.fps) <= 1000):
            raise UsageError(f"fps={self.fps!r} is not valid: pass a rate from 0.001 to 1000, or None")
        if self.audio is not None:
            if not isinstance(self.audio, Audio) or self.audio.duration is not None:
                raise UsageError(
                    f"audio={self.audio!r} is not valid: pass True, or an Audio without duration"
                )
            check_choice("sample_rate", self.audio.sample_rate, av.Codec("aac", "w").audio_rates or ())

    def size(self, *source: int) -> tuple[int, int]:
        """Height and width: even, as the codec needs, and never above the source's."""
        scale = min(Fraction(1), Fraction(self.short_side or min(source), min(source)))
        height, width = (max(2, min(2 * round(side * scale / 2), side & ~1)) for side in source)
        return height, width


def encode(
    video: FrameSource, parts: Mapping[Path, Part], encoding: Encoding, pixels: PixelKind | None = None
) -> dict[Path, int]:
    """Write each part of the video to its path, upright, and return their numbers of frames.

    The video is decoded once, however the parts overlap. Frame i of a part stays frame i, at the same time
    after the first. With `fps`, the frames are those that a sampler with that `fps` picks from the part.
    "raw" and "index" pixels are scaled by nearest neighbour, and stored without loss.
    """
    return video.read(lambda table: _write(video, table, parts, encoding, pixels), renumber=True)


def _write(
    video: FrameSource,
    table: FrameTable,
    parts: Mapping[Path, Part],
    encoding: Encoding,
    pixels: PixelKind | None,
) -> dict[Path, int]:
    writers = [_Writer(video, path, *part(table), encoding) for path, part in parts.items()]
    counts = {writer.path: int(writer.copies.sum()) for writer in writers}
    numbers = np.zeros(table.num_frames, bool)
    for writer in writers:
        numbers[writer.first : writer.stop] = True
    waiting, active = sorted(writers, key=lambda writer: -writer.first), []
    scaler, size = VideoReformatter(), encoding.size(table.height, table.width)
    grey = GreyPainter(table, video.reader.name, pixels) if pixels in ("raw", "index") else None
    with ExitStack() as stack:
        for number, frame in _in_order(video, np.flatnonzero(numbers).tolist()):
            while waiting and waiting[-1].first <= number:
                active.append(waiting.pop())
                stack.callback(active[-1].close)
            if takers := [writer for writer in active if writer.copies[number - writer.first]]:
                if pixels is None:
                    refuse_deep_grey(frame, video.reader.name)
                picture = (
                    _picture(frame, table.orientation, size, scaler)
                    if grey is None
                    else _grey_picture(grey.scaled(frame, size), frame.format.name)
                )
                for writer in takers:
                    writer.add(picture, number)
            active = [writer for writer in active if writer.stop > number + 1]
    return counts


class _Writer:
    """One output file. It is open, and its encoder takes memory, only from its first frame to its last."""

    def __init__(
        self, video: FrameSource, path: Path, first: int, source: Timeline, encoding: Encoding
    ) -> None:
        self.path, self.first, self.stop = path, first, first + source.num_frames
        fps = None if encoding.fps is None else exact(encoding.fps)
        count = source.length_at(fps)
        self.copies = np.bincount(source.frames_at(list(range(count)), fps), minlength=source.num_frames)
        self._timeline = timeline = source if fps is None else Timeline(np.arange(count), count, 1 / fps)
        self._clock = Fraction(1, timeline.time_base.denominator)
        self._ticks = (
            np.append(timeline.pts, timeline.end_pts) - timeline.pts[0]
        ) * timeline.time_base.numerator
        self._video, self._encoding, self._written = video, encoding, 0
        self._output: Any = None
        self._stream: Any = None
        self._sound: _Sound | None = None

    def add(self, picture: av.VideoFrame, number: int) -> None:
        if not self._written:
            self._open(picture)
        if picture.format.name != self._stream.codec_context.pix_fmt:  # The encoder would convert the values.
            raise VideoError(f"{self._video.reader.name}: its bit depth changes at frame {number}")
        for _ in range(self.copies[number - self.first]):
            picture.pts, picture.time_base, picture.pict_type = (
                int(self._ticks[self._written]),
                self._clock,
                0,
            )
            self._mux(picture)
            self._written += 1
        if self._sound is not None:
            self._sound.reach(int(self._ticks[self._written]) * self._clock, self._timeline.duration)
        if self._written == self._timeline.num_frames:
            self._mux(None)
            if self._sound is not None:
                self._output.mux(self._sound.stream.encode(None))
            self.close()

    def close(self) -> None:
        if self._output is not None:
            self._output.close()
        self._output = self._stream = self._sound = None

    def _open(self, picture: av.VideoFrame) -> None:
        # A finer clock than the source's would pass rounded times off as exact.
        scale = str(self._clock.denominator)
        options = {"movflags": "+faststart", "fflags": "+bitexact", "video_track_timescale": scale}
        self._output = av.open(str(self.path), "w", format="mp4", options=options)
        audio = self._encoding.audio
        self._stream = _add_video(self._output, self._encoding, picture, self._timeline.fps, self._clock)
        for name in ("colorspace", "color_range", "color_primaries", "color_trc"):
            setattr(self._stream.codec_context, name, getattr(picture, name))
        if audio is not None and self._video.table.has_audio:
            self._sound = _Sound(self._output, self._video, audio, self.first)

    def _mux(self, picture: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(picture):
            at = np.searchsorted(self._ticks, packet.pts, "right")
            packet.duration = int(self._ticks[at] - packet.pts)
            self._output.mux(packet)


def _add_video(output: Any, encoding: Encoding, like: av.VideoFrame, fps: Fraction, clock: Fraction) -> Any:
    codec, options = "png", {"pred": "paeth"}
    if like.format.name == "yuv420p":
        codec, options = "libx264", {"preset": "medium", "tune": "fastdecode", "crf": str(encoding.crf)}
        options["x264-params"] = f"keyint={encoding.gop}:{_X264}"
    elif like.format.name == "gray12le":  # As LeRobot stores depth.
        codec, options = "libx265", {"x265-params": f"keyint={encoding.gop}:{_X265}"}
    stream = output.add_stream(codec, fps.limit_denominator(1001) or 1)
    context, stream.time_base = stream.codec_context, clock
    context.height, context.width = like.height, like.width
    context.pix_fmt, context.time_base, context.thread_count = like.format.name, clock, 1
    context.options = options
    return stream


def _grey_picture(values: Any, stored_as: str) -> av.VideoFrame:
    format = "gray" if values.itemsize == 1 else stored_as if stored_as == "gray12le" else "gray16be"
    picture = av.VideoFrame(values.shape[1], values.shape[0], format)
    rows_of(picture.planes[0], ">u2" if format == "gray16be" else values.dtype)[...] = values
    picture.color_range = _FULL_RANGE
    return picture


def _in_order(video: FrameSource, numbers: list[int]) -> Iterator[tuple[int, av.VideoFrame]]:
    """Each of those frames once. Equal frames from one packet are each given more than once by the engine."""
    due = 0
    for number, frame in video.decode(numbers):
        if due < len(numbers) and number == numbers[due]:
            yield number, frame
            due += 1
    if due < len(numbers):
        raise VideoError(f"{video.reader.name}: damaged at frame {numbers[due]}")


def _picture(
    frame: av.VideoFrame, orientation: int, size: tuple[int, int], scaler: VideoReformatter
) -> av.VideoFrame:
    """`frame` as upright 8-bit 4:2:0, with tags that lead back to the same RGB."""
    height, width = size[::-1] if orientation & 1 else size
    is_yuv = not (frame.format.is_rgb or frame.format.has_palette)
    matrix = frame.colorspace if is_yuv and frame.colorspace in _KEPT_MATRICES else _BT601
    if not is_yuv or frame.colorspace not in (*_KEPT_MATRICES, 2) or "yuv" not in frame.format.name:
        frame = av.VideoFrame.from_ndarray(frame.to_ndarray(format="rgb24", threads=1), "rgb24")
    full = frame.color_range == _FULL_RANGE or "yuvj" in frame.format.name or frame.format.is_rgb
    scaled = scaler.reformat(
        frame,
        width,
        height,
        "yuv420p",
        interpolation="BICUBIC",
        src_color_range=_FULL_RANGE if full else _LIMITED_RANGE,
        dst_color_range=_LIMITED_RANGE,
        threads=1,
        **({"dst_colorspace": "ITU601"} if frame.format.is_rgb else {}),  # type: ignore[arg-type]
    )
    # A new frame also leaves behind the display matrix, which the encoder would write into the stream.
    picture = av.VideoFrame(size[1], size[0], "yuv420p")
    for source, target in zip(scaled.planes, picture.planes, strict=True):
        rows = rows_of(source).T if orientation & 1 else rows_of(source)
        rows_of(target)[...] = rows[:: -1 if orientation & 2 else 1, :: -1 if orientation & 4 else 1]
    picture.colorspace, picture.color_range = matrix, _LIMITED_RANGE
    picture.color_primaries, picture.color_trc = frame.color_primaries, frame.color_trc
    return picture


class _Sound:
    """The source's sound as AAC, on a clock that starts at the frame `first`."""

    def __init__(self, output: Any, video: FrameSource, audio: Audio, first: int) -> None:
        self._output, self._video, self._audio, self._first, self._written = output, video, audio, first, 0
        self._layout = "mono" if audio.channels == 1 else "stereo"
        self.stream = output.add_stream("aac", audio.sample_rate, layout=self._layout)

    def reach(self, seconds: Fraction, duration: Fraction) -> None:
        """Write on until `seconds`, and not past `duration`."""
        table, rate = self._video.table, self._audio.sample_rate
        start = int(table.frame_pts[self._first]) * table.time_base
        while self._written < int(seconds * rate):
            end = min(self._written + _SOUND_SECONDS * rate, int(duration * rate))
            span = (start + Fraction(self._written, rate), start + Fraction(end, rate))
            for samples in read_audio(self._video.reader, [span], rate, self._audio.channels) or ():
                frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples), "fltp", self._layout)
                frame.sample_rate, frame.time_base, frame.pts = rate, Fraction(1, rate), self._written
                self._output.mux(self.stream.encode(frame))
            self._written = end
