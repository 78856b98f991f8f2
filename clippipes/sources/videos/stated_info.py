"""What a table states of a video's file, and the check of that once the file is opened."""

from typing import NamedTuple, NoReturn

from clippipes.errors import UsageError, VideoError
from clippipes.media.video.read import VideoInfo

_FPS_TOLERANCE, _SECONDS_TOLERANCE = 1.0, 1.0  # Tables often round both to whole numbers.
_UNSTATED = (
    "video.info has no codec or has_audio where columns= states the sizes: filter by a column of your own, "
    "or leave the size, rate and length out of columns="
)


class StatedInfo(NamedTuple):
    """It serves as a `VideoInfo`."""

    num_frames: int
    width: int
    height: int
    fps: float
    is_whole: bool
    """False where the length only reaches the end of the row's segment."""

    @property
    def duration(self) -> float:
        return self.num_frames / self.fps if self.fps else 0.0

    @property
    def codec(self) -> NoReturn:
        raise UsageError(_UNSTATED)

    @property
    def has_audio(self) -> NoReturn:
        raise UsageError(_UNSTATED)

    def check(self, found: VideoInfo, path: str) -> None:
        slack = _SECONDS_TOLERANCE + self.duration / max(1, self.fps)  # What a rounded rate can add.
        is_length = self.duration - slack <= found.duration and (
            found.duration <= self.duration + slack or not self.is_whole
        )
        is_size = (self.width, self.height) == (found.width, found.height)
        if self.num_frames and not (is_size and is_length and abs(self.fps - found.fps) <= _FPS_TOLERANCE):
            raise VideoError(
                f"{path}: the video is {_shown(found)} upright, but its row states {_shown(self)}"
            )


def _shown(info: VideoInfo | StatedInfo) -> str:
    return f"{info.width}x{info.height} for {info.duration:.2f} s at {info.fps:.2f} fps"
