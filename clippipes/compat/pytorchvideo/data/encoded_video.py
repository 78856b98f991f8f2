"""One video, cut by seconds."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

import torch

from clippipes.compat.pytorchvideo.data.clip_sampling import Seconds
from clippipes.errors import VideoError, check_choice, warn
from clippipes.media.audio import read_audio
from clippipes.media.video.read import VideoSource, open_source, timeline_of, whole_frames
from clippipes.media.video.table import FrameTable
from clippipes.sampling.timeline import exact
from clippipes.storage import urls

DECODERS = ("pyav", "torchvision", "decord", "frame")
"""Every name selects the clippipes engine, which knows a folder of frames by its path."""

# Callers pass times such as 0.4 or 1 - 1e-6, which must not gain or lose a frame by their last digits.
_SAME_TIME = Fraction(1, 10_000)


class LoadError(VideoError, RuntimeError):
    """Code that was written for pytorchvideo catches a bad video as a `RuntimeError`."""


class EncodedVideo:
    """A video in a file object or bytes, or at a path or URL. It holds nothing open."""

    def __init__(
        self,
        file: VideoSource,
        video_name: str | None = None,
        decode_audio: bool = True,
        *,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self._name, self._decode_audio = video_name, decode_audio
        self._last: tuple[range, torch.Tensor] | None = None
        with as_load_error():
            self._video = open_source(file, storage_options)
            self._video.table  # noqa: B018 - a bad file is refused now.

    @classmethod
    def from_path(
        cls,
        file_path: urls.StrPath,
        decode_audio: bool = True,
        decoder: str = "pyav",
        *,
        storage_options: Mapping[str, Any] | None = None,
    ) -> "EncodedVideo":
        check_choice("decoder", decoder, DECODERS)
        url = urls.normalize(file_path)
        name = urls.without_query(url).rpartition("/")[2]
        return cls(url, name, decode_audio, storage_options=storage_options)

    @property
    def name(self) -> str | None:
        return self._name

    @property
    def duration(self) -> Fraction:
        """In seconds, from the first frame to the end of the last."""
        table = self._video.table
        return table.num_frames / timeline_of(table).fps

    def get_clip(self, start_sec: Seconds, end_sec: Seconds) -> dict[str, torch.Tensor | None]:
        """The frames that begin in [start_sec, end_sec), and that span's sound. Either may be None.

        `video` is float32 (C, T, H, W) from 0 to 255, and `audio` float32 (samples,) at the track's own rate.
        """
        # Clamped before conversion, since an infinite end is a common way to ask for everything.
        start, end = (exact(max(0, min(time, self.duration + 1))) for time in (start_sec, end_sec))
        with as_load_error():
            pixels = self._video.read(lambda table: self._pixels(table, start, end))
        return {"video": None if pixels is None else pixels.float(), "audio": self._sound(start, end)}

    def close(self) -> None:
        """Let go of any fetched bytes and decoded frames."""
        self._video.reader.keep_only([])
        self._last = None

    def _pixels(self, table: FrameTable, start: Fraction, end: Fraction) -> torch.Tensor | None:
        frames = range(*(timeline_of(table).frames_before(time - _SAME_TIME) for time in (start, end)))
        if not frames:
            return None
        if self._last is None or self._last[0] != frames:  # Each crop of a clip asks for it again.
            self._last = frames, whole_frames(self._video, table, frames).transpose(0, 1).contiguous()
        return self._last[1]

    def _sound(self, start: Fraction, end: Fraction) -> torch.Tensor | None:
        table, end = self._video.table, min(end, self.duration)
        if not (self._decode_audio and table.has_audio and start < end):
            return None
        first = int(table.frame_pts[0]) * table.time_base
        try:
            sounds = read_audio(self._video.reader, [(first + start, first + end)], None, None)
        except VideoError as error:
            warn(f"no sound from {error}")
            return None
        return torch.from_numpy(sounds[0]).mean(0) if sounds else None


@contextmanager
def as_load_error() -> Iterator[None]:
    try:
        yield
    except VideoError as error:
        raise LoadError(str(error)) from None
