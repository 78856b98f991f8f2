"""A clip's own span of sound."""

from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from clippipes.errors import UsageError, check_choice, check_int, is_number
from clippipes.media.video.container import demux, only, open_container
from clippipes.storage.reader import Reader

Samples = NDArray[np.float32]

_LEAD_IN = Fraction(1, 2)  # Lossy decoders need some packets before their output is right.
_MARGIN = Fraction(1, 25)  # Real sound on each side of the span, for the resampling filter.


@dataclass(frozen=True, kw_only=True)
class Audio:
    """Options for each clip's sound, which samples hold in `audio` as float32 `(channels, samples)`.

    Pass it as `audio=`, or pass True for the defaults. The sound runs from the time of the clip's first frame
    to the end of its last stride, and never changes which frames are delivered. A video with no audio track
    yields silence, with `has_audio` False. So does sound that cannot be decoded within the clip's span, with
    a warning.

    Args:
        sample_rate: The rate to resample to, in Hz.
        channels: 1 or 2.
        duration: Cut every clip's sound, or pad it with silence, to this many seconds. None uses the length
            of a clip. If that depends on each video's frame rate, the first readable video decides, so for a
            dataset of mixed rates set `duration` or the sampler's `fps`.

    Raises:
        UsageError: An argument is out of range.

    Example:
        >>> clips = cp.list_videos("videos").sample_clips(cp.RandomClips(15))
        >>> sample = clips.decode_clips(audio=cp.Audio(sample_rate=8000))[0]
        >>> sample["audio"].shape, bool(sample["has_audio"])
        (torch.Size([1, 4000]), False)
    """

    sample_rate: int = 16000
    channels: int = 1
    duration: float | None = None

    def __post_init__(self) -> None:
        check_int("sample_rate", self.sample_rate)
        check_int("channels", self.channels)
        check_choice("channels", self.channels, (1, 2))
        if self.duration is not None and not (is_number(self.duration) and self.duration > 0):
            raise UsageError(f"duration={self.duration!r} is not valid: pass a positive number")


def as_audio(audio: Audio | bool | None) -> Audio | None:
    return Audio() if audio is True else audio or None


def read_audio(
    reader: Reader, spans: list[tuple[Fraction, Fraction]], sample_rate: int | None, channels: int | None
) -> list[Samples] | None:
    """The sound in each [start, end) of the file's clock, or None if there is no track.

    Silence stands where the track has no samples. A rate or channel count of None keeps the track's own.
    """
    with open_container(reader) as container:
        stream: Any = container.streams.best("audio")
        if stream is None or stream.codec_context is None or not stream.codec_context.sample_rate:
            return None
        only(container, stream)
        stream.codec_context.thread_count = 1
        # Matroska indexes only its video, and would reach a place in the sound by reading all before it.
        guide: Any = ("matroska" in container.format.name and container.streams.best("video")) or stream
        native = stream.codec_context.sample_rate
        own = stream.codec_context.layout.name
        layout = av.AudioLayout({1: "mono", 2: "stereo"}[channels] if channels else own)
        rate, sounds, fresh = sample_rate or native, [], True
        for start, end in spans:
            from_start = start - _LEAD_IN <= (stream.start_time or 0) * stream.time_base
            if from_start and not fresh:  # Only a new demuxer trims the codec's priming samples reliably.
                sounds += read_audio(reader, [(start, end)], sample_rate, channels) or []
                continue
            if not from_start:
                with suppress(av.FFmpegError):  # A file that cannot seek is read on from where it is.
                    container.seek(int((start - _LEAD_IN) / guide.time_base), stream=guide)
            fresh = False
            sound = _gather(container, stream, start - _MARGIN, end + _MARGIN, layout)
            skip, length = round(_MARGIN * rate), round((end - start) * rate)
            sound = _resample(sound, layout, native, rate)[:, skip : skip + length]
            sounds.append(np.pad(sound, ((0, 0), (0, length - sound.shape[1]))))
        return sounds


def _gather(container: Any, stream: Any, start: Fraction, end: Fraction, layout: av.AudioLayout) -> Samples:
    """The samples of [start, end) at the track's own rate, each placed by its timestamp."""
    rate = stream.codec_context.sample_rate
    sound = np.zeros((layout.nb_channels, round((end - start) * rate)), np.float32)
    mixer, source, at = None, None, None
    for number, packet in enumerate(demux(container, stream)):
        try:
            frames = stream.codec_context.decode(packet)
        except av.InvalidDataError:
            # A seek may land inside the first packet. Any other that is lost must lie outside the span.
            if number and packet.pts is not None:
                begins = packet.pts * stream.time_base
                if start - (packet.duration or 0) * stream.time_base < begins < end:
                    raise
            continue
        for frame in frames:
            if frame.pts is not None:
                stamped = round((frame.pts * stream.time_base - start) * rate)
                # Timestamps are rounded, often to milliseconds: only a real gap overrules the count.
                at = stamped if at is None or abs(stamped - at) > rate // 200 else at
            if at is None:
                continue
            if mixer is None or source != (frame.format.name, frame.layout.name, frame.sample_rate):
                source = (frame.format.name, frame.layout.name, frame.sample_rate)
                mixer = av.AudioResampler("fltp", layout, rate)
            frame.pts = None
            for mixed in mixer.resample(frame):
                samples = mixed.to_ndarray()[:, max(0, -at) : max(0, sound.shape[1] - at)]
                sound[:, max(0, at) : max(0, at) + samples.shape[1]] = samples
                at += mixed.samples
            if at >= sound.shape[1]:
                return sound
    return sound


def _resample(sound: Samples, layout: av.AudioLayout, native: int, rate: int) -> Samples:
    if rate == native:
        return sound
    frame = av.AudioFrame.from_ndarray(sound, "fltp", layout.name)
    frame.sample_rate = native
    resampler = av.AudioResampler("fltp", layout, rate)
    parts = [part.to_ndarray() for part in resampler.resample(frame) + resampler.resample(None)]
    return np.concatenate(parts, axis=1, dtype=np.float32)
