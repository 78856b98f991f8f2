"""A decoder that runs on bare packets, with no container."""

from __future__ import annotations

import re
from contextlib import suppress
from functools import cache
from typing import Any

import av
import torch
from av.codec.hwaccel import HWAccel, hwdevices_available

from clippipes.errors import UsageError
from clippipes.limits import MAX_FRAME_PIXELS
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


def check_hwaccel(hwaccel: str | None) -> None:
    """Refuse hardware decoding that cannot work, without making a CUDA context, which `fork` would break."""
    if hwaccel is None:
        return
    if not re.fullmatch(r"cuda(:\d+)?", str(hwaccel)):
        raise UsageError(f"hwaccel={hwaccel!r} is not valid: pass 'cuda', 'cuda:N' or None")
    if "cuda" not in hwdevices_available() or not torch.cuda.device_count():
        raise UsageError(
            f"hwaccel={hwaccel!r} needs an NVIDIA GPU, and builds of torch and PyAV with CUDA; "
            "leave it out to decode on the CPU"
        )


def new_decoder(format: StreamFormat, hwaccel: str | None = None) -> av.VideoCodecContext:
    """A single-threaded decoder. Each run gets a new one.

    That costs 0.04 ms, and a reused one would carry encoder workarounds over from another file.
    """
    decoder: Any
    if hwaccel is None:
        decoder = av.CodecContext.create(_software_codec(format.codec))
    else:
        try:
            device = HWAccel(hwaccel.partition(":")[0], hwaccel.partition(":")[2] or None, True)
            decoder = av.CodecContext.create(format.codec, "r", device)
        except (av.FFmpegError, RuntimeError, ValueError) as error:
            raise UsageError(f"hwaccel={hwaccel!r} is not available here ({error}); leave it out") from None
    decoder.thread_count = 1
    decoder.options = {"max_pixels": str(MAX_FRAME_PIXELS)}
    decoder.extradata = format.extradata or None
    decoder.width, decoder.height = format.coded_width, format.coded_height
    decoder.colorspace, decoder.color_range = format.colorspace, format.color_range
    decoder.bits_per_coded_sample = format.bits_per_sample
    decoder.reorder_depth = format.reorder_depth
    if format.pixel_format and hwaccel is None:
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


def bare_packet(data: bytes | memoryview) -> av.Packet[Any]:
    """A packet that owns a padded copy of `data`. Wrapping `data` itself would leave out the padding."""
    packet: av.Packet[Any] = av.Packet(len(data))
    packet.update(data)  # type: ignore[arg-type]
    return packet
