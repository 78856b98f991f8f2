"""Decoding on an NVIDIA GPU. It has not run on one."""

import os
import re
import threading
from collections.abc import Hashable
from dataclasses import replace

import av
import torch
from av.codec.hwaccel import HWAccel, hwdevices_available

from clippipes.errors import UsageError
from clippipes.media.video.bitstream import in_band_header
from clippipes.media.video.decoder import new_decoder
from clippipes.media.video.table import StreamFormat

_KEPT = 4


class _Decoders(threading.local):
    def __init__(self) -> None:
        self.kept: dict[Hashable, av.VideoCodecContext] = {}


_decoders = _Decoders()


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


def gpu_number(hwaccel: str) -> int:
    """The GPU that is named, or else that of this rank."""
    named = hwaccel.partition(":")[2]
    local_rank = os.environ.get("LOCAL_RANK") or os.environ.get("SLURM_LOCALID") or 0
    return int(named) if named else int(local_rank) % max(1, torch.cuda.device_count())


def gpu_decoder(format: StreamFormat, hwaccel: str) -> tuple[av.VideoCodecContext, bytes]:
    """This thread's decoder, and what to put before the first packet.

    Each decoder makes a CUDA context, so one serves all the files whose parameters can travel in the stream.
    """
    header, gpu = in_band_header(format), gpu_number(hwaccel)
    if header is not None:  # An H.264 decoder would crop later files to a size that it was opened with.
        format = replace(format, coded_width=0, coded_height=0)
    key, kept = (gpu, format if header is None else replace(format, extradata=header[0])), _decoders.kept
    if (decoder := kept.pop(key, None)) is None:
        try:
            decoder = new_decoder(format, HWAccel("cuda", str(gpu), allow_software_fallback=False))
        except (av.FFmpegError, RuntimeError, ValueError) as error:
            raise UsageError(
                f"hwaccel={hwaccel!r} cannot decode {format.codec} here ({error}); leave it out"
            ) from None
    decoder.colorspace, decoder.color_range = format.colorspace, format.color_range
    kept[key] = decoder
    if len(kept) > _KEPT:
        del kept[next(iter(kept))]
    return decoder, b"" if header is None else header[1]
