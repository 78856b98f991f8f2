"""Open a video container safely: nothing but the given bytes is read, and every failure is one of ours."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import av
from av.container import InputContainer

from clippipes.errors import VideoError
from clippipes.limits import MAX_FRAME_PIXELS
from clippipes.media.video.decoder import check_frame_size
from clippipes.process import pause
from clippipes.storage.reader import Reader

# Playlist formats (HLS, DASH, concat) are absent, since they open other files and URLs. Audio formats are
# present so that such a file is reported as having no video.
_FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,flv,ogg,asf,mxf,nut,ivf,obu,h264,hevc,m4v,mpegvideo,gif,yuv4mpegpipe,rm,dv,"
    "mjpeg,jpeg_pipe,png_pipe,apng,"
    "wav,mp3,flac,aac"
)
_OPTIONS = {"format_whitelist": _FORMATS, "protocol_whitelist": "none", "max_pixels": str(MAX_FRAME_PIXELS)}
_NO_TRIAL = {"probesize": "32", "codec_whitelist": "none"}
_NO_PARSING = {"fflags": "+noparse+nofillin"}

LENIENT_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
"""For `av.open`: PyAV 18 raises on tags that are not UTF-8, as in HMDB51. Later ones lack the option."""


class _Feed:
    """The file that FFmpeg reads. FFmpeg takes a failed read for damage, so the true failure is kept here."""

    def __init__(self, reader: Reader) -> None:
        self._file = reader.open()
        self.seek, self.tell = self._file.seek, self._file.tell
        self.failure: BaseException | None = None

    def read(self, size: int) -> bytes:
        try:
            return b"" if self.failure else self._file.read_some(size)
        except BaseException as error:
            self.failure = error
            return b""


@contextmanager
def open_container(
    reader: Reader, format: str | None = None, *, trial_decoding: bool = True, parsing: bool = True
) -> Iterator[InputContainer]:
    """Open `reader`, and close it whatever happens.

    A known `format` spares FFmpeg from trying each. Its closer looks at the packets can be left out.
    """
    if reader.size == 0:
        raise VideoError(f"{reader.name}: the file is empty")
    feed = _Feed(reader)
    options = _OPTIONS | ({} if trial_decoding else _NO_TRIAL) | ({} if parsing else _NO_PARSING)
    problem = "not a video that can be opened"
    try:
        with av.open(feed, "r", format, options=options, **LENIENT_TAGS) as container:
            problem = "damaged"
            yield container
    except av.FFmpegError as error:
        raise VideoError(f"{reader.name}: {problem} ({error.strerror})") from None
    finally:
        if feed.failure is not None:
            raise feed.failure from None


def video_stream(container: InputContainer, name: str, index: int | None = None) -> av.VideoStream:
    """The best video stream, or the one at `index`, with the demuxer told to pass over the others."""
    stream: Any = container.streams.best("video") if index is None else container.streams[index]
    if stream is None or stream.disposition & av.stream.Disposition.attached_pic:
        raise VideoError(f"{name}: no video stream" + (", only audio" if container.streams.audio else ""))
    if stream.codec_context is None:
        raise VideoError(f"{name}: the video's codec is unknown, or the header is truncated")
    check_frame_size(name, stream.codec_context.width, stream.codec_context.height)
    only(container, stream)
    return stream  # type: ignore[no-any-return]


def only(container: InputContainer, stream: av.stream.Stream) -> None:
    for other in container.streams:
        if other.index != stream.index:
            other.discard = av.stream.Discard.all


def demux(container: InputContainer, stream: av.stream.Stream) -> Iterator[av.Packet[Any]]:
    """The stream's packets, without empty ones, which would end a decode."""
    try:
        for packet in container.demux(stream):
            pause()  # A scan of a long file stops when its loop is left.
            if packet.size:
                yield packet
    except IndexError:  # PyAV trips, after the last packet, over streams that appeared in mid-file.
        return
