"""A decoder that runs on bare packets, with no container."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import av
from av.codec.hwaccel import HWAccel

from clippipes.errors import VideoError, is_disk_full
from clippipes.limits import MAX_FRAME_PIXELS
from clippipes.media.video.mpeg4_bugs import workarounds
from clippipes.media.video.table import StreamFormat


def describe_stream(stream: av.VideoStream) -> StreamFormat:
    context = stream.codec_context
    try:
        tag = context.codec_tag
    except UnicodeDecodeError:
        tag = ""
    return StreamFormat(
        stream_index=stream.index,
        codec=context.codec.canonical_name,
        extradata=context.extradata or b"",
        codec_tag=tag,
        coded_width=context.width,
        coded_height=context.height,
        pixel_format=context.pix_fmt or "",
        bits_per_sample=context.bits_per_coded_sample,
        colorspace=context.colorspace,
        color_range=context.color_range,
        reorder_depth=context.reorder_depth,
    )


def new_decoder(
    format: StreamFormat, device: HWAccel | None = None, *, strict: bool = False
) -> av.VideoCodecContext:
    """A single-threaded decoder. One that served another file would carry its encoder's workarounds over.

    A `strict` one reports, even just after a seek, any damage that a start-to-end decode would report.
    """
    codec = _software_codec(format.codec) if device is None else av.Codec(format.codec, "r")
    decoder: Any = av.CodecContext.create(codec, "r", device)
    if device is not None and not decoder.is_hwaccel:  # PyAV would decode on the CPU, and say nothing.
        raise ValueError("the GPU has no decoder for it")
    decoder.thread_count = 1
    decoder.options = {"max_pixels": str(MAX_FRAME_PIXELS)}
    if strict and format.codec == "mpeg4":
        decoder.options["bug"] = workarounds(format)
    decoder.extradata = format.extradata or None
    decoder.width, decoder.height = format.coded_width, format.coded_height
    decoder.colorspace, decoder.color_range = format.colorspace, format.color_range
    decoder.bits_per_coded_sample = format.bits_per_sample
    decoder.reorder_depth = format.reorder_depth
    if format.pixel_format and device is None:
        decoder.pix_fmt = format.pixel_format
    with suppress(ValueError):
        decoder.codec_tag = format.codec_tag
    return decoder  # type: ignore[no-any-return]


@cache
def _software_codec(name: str) -> av.Codec:
    try:
        return av.Codec("libdav1d" if name == "av1" else name, "r")
    except ValueError:  # An index may come from a machine with another FFmpeg.
        raise av.error.DecoderNotFoundError(0, f"this FFmpeg has no {name} decoder") from None


@contextmanager
def ffmpeg_errors_of(name: str) -> Iterator[None]:
    """Raise FFmpeg's errors as the `VideoError` of the file with that name."""
    try:
        yield
    except av.FFmpegError as error:
        if is_disk_full(error):
            raise
        raise VideoError(f"{name}: its frames cannot be decoded or converted ({error.strerror})") from None


def check_frame_size(name: str, width: int, height: int) -> None:
    if width * height > MAX_FRAME_PIXELS:
        raise VideoError(f"{name}: {width}x{height} frames are past the limit of {MAX_FRAME_PIXELS:,} pixels")


def bare_packet(data: bytes | memoryview) -> av.Packet[Any]:
    """A packet that owns a padded copy of `data`. Wrapping `data` itself would leave out the padding."""
    packet: av.Packet[Any] = av.Packet(len(data))
    packet.update(data)  # type: ignore[arg-type]
    return packet
