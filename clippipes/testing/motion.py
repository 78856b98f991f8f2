"""A toy action dataset: the class is the direction of motion, which no single frame shows."""

import colorsys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clippipes.errors import check_int
from clippipes.storage import urls
from clippipes.storage.store import Storage
from clippipes.testing.videos import WrittenVideo, write_pictures

_DIRECTIONS = {"down": (1, 0), "left": (0, -1), "right": (0, 1), "up": (-1, 0)}


def write_motion_dataset(
    root: urls.StrPath,
    *,
    videos_per_class: int = 8,
    num_frames: int = 64,
    size: tuple[int, int] = (96, 128),
    seed: int = 0,
    storage_options: Mapping[str, Any] | None = None,
) -> list[WrittenVideo]:
    """Write a toy action dataset for a model to learn, in which a video's class is its direction of motion.

    The class folders `down`, `left`, `right` and `up` hold videos of drifting coloured discs. Colours and
    places are random and wrap around the edges, so no single frame shows the class. Frames have no stamps.

    Args:
        root: The folder's path or URL.
        videos_per_class: The number of videos in each class.
        num_frames: The number of frames in each video.
        size: `(height, width)`.
        seed: Seeds the colours and places.
        storage_options: Options for fsspec.

    Returns:
        A `WrittenVideo` for each video, in listing order.

    Raises:
        UsageError: A count is less than 1.
        StorageError: A file cannot be written.

    Example:
        >>> from clippipes.testing import write_motion_dataset
        >>> videos = write_motion_dataset("toy-motion", videos_per_class=1, num_frames=8)
        >>> [video.class_name for video in videos]
        ['down', 'left', 'right', 'up']
    """
    check_int("videos_per_class", videos_per_class)
    check_int("num_frames", num_frames)
    storage = Storage(storage_options)
    videos: list[WrittenVideo] = []
    for label, (name, direction) in enumerate(_DIRECTIONS.items()):
        for _ in range(videos_per_class):
            video_id = len(videos)
            pictures = _drift(np.random.default_rng([seed, video_id]), direction, num_frames, size)
            url = urls.join(urls.normalize(root), f"{name}/video_{video_id:06d}.mp4")
            write_pictures(url, pictures, size, 30, "h264", 16, storage)
            videos.append(WrittenVideo(url, name, label, video_id, num_frames))
    return videos


def _drift(
    random: np.random.Generator, direction: tuple[int, int], num_frames: int, size: tuple[int, int]
) -> Iterator[NDArray[np.uint8]]:
    scene = _scene(random, size)
    pixels_per_frame = min(size) * random.uniform(0.008, 0.014)
    for number in range(num_frames):
        shift = round(number * pixels_per_frame)
        yield np.roll(scene, (shift * direction[0], shift * direction[1]), axis=(0, 1))


def _scene(random: np.random.Generator, size: tuple[int, int]) -> NDArray[np.uint8]:
    """Bright discs on a dark wash, in a picture that tiles without a seam."""
    height, width = size
    y, x = np.mgrid[:height, :width]
    hue = random.random()

    def colour(turn: float, saturation: float, value: float) -> NDArray[np.float64]:
        return np.array(colorsys.hsv_to_rgb((hue + turn) % 1, saturation, 255 * value))

    wash = (np.sin(2 * np.pi * (y / height + random.random())) + np.sin(2 * np.pi * x / width + hue * 50)) / 4
    picture = colour(0, 0.7, 0.22) * (0.5 - wash[..., None]) + colour(0.12, 0.7, 0.45) * (
        0.5 + wash[..., None]
    )
    for radius in sorted(random.uniform(0.05, 0.16, 12) * min(size), reverse=True):
        down = (y - random.uniform(0, height)) % height - height / 2
        across = (x - random.uniform(0, width)) % width - width / 2
        cover = 0.92 * np.clip(radius - np.hypot(down, across), 0, 1)[..., None]
        picture += cover * (colour(random.uniform(0.25, 0.75), random.uniform(0.4, 0.8), 1) - picture)
    return np.asarray(picture, dtype=np.uint8)
