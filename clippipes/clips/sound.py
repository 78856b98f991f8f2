"""Read a clip's audio from its first file."""

from fractions import Fraction
from typing import Any

import numpy as np
import torch

from clippipes.clips.clip import Clip, segment_of
from clippipes.errors import VideoError, warn
from clippipes.media.audio import Audio, read_audio
from clippipes.media.source import FrameSource
from clippipes.media.video.table import FrameTable


def listen(video: FrameSource, table: FrameTable, clip: Clip, audio: Audio) -> list[Any] | None:
    """Return the audio samples for each clip of the first sampler, or None if there is no readable audio."""
    if not table.has_audio:
        return None
    end = segment_of(clip, table)[1].end_pts * table.time_base
    spans = []
    for frames in next(iter(clip.frames(table).values())):
        start = int(table.frame_pts[min(frames)]) * table.time_base
        length = min(clip.seconds(table, frames), Fraction(audio.duration or 0))
        spans.append((start, min(end, start + length)))
    try:
        return read_audio(video.reader, spans, audio.sample_rate, audio.channels)
    except VideoError as error:  # Requesting audio must not change which frames are delivered.
        warn(f"no sound from {error}")
        return None


def sound_keys(sounds: list[Any] | None, views: int, audio: Audio | None) -> dict[str, Any]:
    """Return `audio` for each view, trimmed or zero-padded to a fixed length, and `has_audio`."""
    if audio is None:
        return {}
    length = round((audio.duration or 0) * audio.sample_rate)
    out = np.zeros((views, audio.channels, length), np.float32)
    for view in range(views if sounds else 0):
        sound = sounds[view * len(sounds) // views][:, :length]  # type: ignore[index, arg-type]
        out[view, :, : sound.shape[1]] = sound
    return {"audio": torch.from_numpy(out), "has_audio": sounds is not None}
