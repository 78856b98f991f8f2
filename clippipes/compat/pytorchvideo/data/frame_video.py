"""A video whose frames are image files, cut by seconds."""

import math
import os
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch

from clippipes.compat.pytorchvideo.data.encoded_video import as_load_error
from clippipes.compat.pytorchvideo.data.labeled_video_paths import Options
from clippipes.containers.images import frames_among, images_entry, is_image
from clippipes.errors import UsageError, VideoError
from clippipes.media.source import open_location
from clippipes.media.video.read import whole_frames
from clippipes.sampling.timeline import exact
from clippipes.storage import urls
from clippipes.storage.listing import list_files
from clippipes.storage.reader import Location
from clippipes.storage.store import Storage


class FrameVideo:
    """Frames by a list of paths, or by a function of their number. `multithreaded_io` makes no difference."""

    def __init__(
        self,
        duration: float,
        fps: float,
        video_frame_to_path_fn: Callable[[int], str] | None = None,
        video_frame_paths: Sequence[urls.StrPath] | None = None,
        multithreaded_io: bool = False,
        *,
        storage_options: Options = None,
    ) -> None:
        if (video_frame_to_path_fn is None) == (not video_frame_paths):
            raise UsageError("pass either video_frame_to_path_fn or some video_frame_paths")
        self.duration, self._fps, self._storage = duration, exact(fps), Storage(storage_options)
        self._path_of = video_frame_to_path_fn or list(video_frame_paths or ()).__getitem__
        self.name = os.path.basename(os.path.dirname(self._path_of(0)))

    @classmethod
    def from_directory(
        cls,
        path: urls.StrPath,
        fps: float = 30.0,
        multithreaded_io: bool = False,
        path_order_cache: dict[Any, list[str]] | None = None,
        *,
        storage_options: Options = None,
    ) -> Self:
        known = {} if path_order_cache is None else path_order_cache
        if path not in known:
            names = list_files(Storage(storage_options), folder := urls.normalize(path))
            frames = frames_among([name for name in names if is_image(name) and "/" not in name])
            if not frames:
                raise VideoError(f"{folder}: the folder does not hold a single series of numbered images")
            known[path] = [urls.join(folder, name) for name in frames]
        return cls.from_frame_paths(known[path], fps, storage_options=storage_options)

    @classmethod
    def from_frame_paths(
        cls,
        video_frame_paths: Sequence[urls.StrPath],
        fps: float = 30.0,
        multithreaded_io: bool = False,
        *,
        storage_options: Options = None,
    ) -> Self:
        return cls(
            len(video_frame_paths) / fps, fps, None, video_frame_paths, storage_options=storage_options
        )

    def get_clip(
        self, start_sec: float, end_sec: float, frame_filter: Callable[[list[int]], list[int]] | None = None
    ) -> dict[str, Any] | None:
        """The frames that begin in [start_sec, end_sec), as float32 (C, T, H, W). None past the end."""
        if not 0 <= start_sec <= self.duration:
            return None
        numbers = list(
            range(*(math.ceil(self._fps * exact(float(min(t, self.duration)))) for t in (start_sec, end_sec)))
        )
        numbers = frame_filter(numbers) if frame_filter else numbers
        pixels = (
            self._pixels([urls.normalize(self._path_of(number)) for number in numbers]) if numbers else None
        )
        return {"video": pixels, "frame_indices": numbers, "audio": None}

    def close(self) -> None:
        """It holds nothing open."""

    def _pixels(self, paths: list[str]) -> torch.Tensor:
        video = open_location(
            self._storage, Location(urls.parent(paths[0]), entry=images_entry(paths, self._fps))
        )
        with as_load_error():
            pixels = video.read(lambda table: whole_frames(video, table, range(len(paths))))
        return pixels.transpose(0, 1).float()
