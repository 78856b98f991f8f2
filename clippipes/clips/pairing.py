"""Check that a stream of images is aligned with an example's first stream.

Images have no timestamps, so a missing image would pair every later image with the wrong frame. Only the
numbers in the file names, and the number of images, can reveal that.
"""

from typing import Any

import numpy as np

from clippipes.clips.clip import segment_of
from clippipes.clips.files import Files
from clippipes.clips.streams import has_start
from clippipes.containers.images import is_images
from clippipes.errors import VideoError
from clippipes.sources.videos.video import ExampleFile, Video


def check_image_streams(video: Video, files: Files) -> None:
    (leader, first), *others = (video.streams or {}).items()
    for name, other in others:
        has_images = is_images(first.location.entry) or is_images(other.location.entry)
        if has_images and (problem := _problem(first, other, files)):
            raise VideoError(
                f"{other.path}: `{name}` is out of step with `{leader}` in {first.path}: {problem}"
            )


def _problem(first: ExampleFile, other: ExampleFile, files: Files) -> str | None:
    leading, own = files[first].numbering, files[other].numbering
    counts = files.table(first).num_frames, files.table(other).num_frames
    if leading is not None and own is not None:
        if has_start(other):
            leading = leading[segment_of(first, files.table(first))[0] :]
            own = own[segment_of(other, files.table(other))[0] :]
        # One tool may count from 0 and another from 1.
        may_shift = has_start(other) or (counts[0] == counts[1] and {leading[0], own[0]} == {0, 1})
        return _first_difference(leading, own, own[0] - leading[0] if may_shift else 0)
    numbers = own if leading is None else leading
    if numbers is not None and len(gaps := np.flatnonzero(np.diff(numbers) > 1.5 * _step(numbers))):
        return f"an image is missing after number {numbers[gaps[0]]:.15g}"
    if other.by_frame and not has_start(other) and counts[0] != counts[1]:
        return (
            f"it has {counts[1]} frames, but the first stream has {counts[0]}; if no frame is missing, give "
            "each stream a start_frame, or pass frame_rate= for images that accompany a video"
        )
    return None


def _first_difference(leading: Any, own: Any, shift: float) -> str | None:
    """Describe the first mismatch. Numbers may be timestamps, so they may differ by under half a frame."""
    count, slack = min(len(leading), len(own)), min(_step(leading), _step(own)) / 2
    for at in np.flatnonzero(abs(own[:count] - shift - leading[:count]) >= slack)[:1]:
        return (
            f"image {own[at]:.15g} would be paired with image {leading[at]:.15g}; add the missing images, or "
            "select the same numbers in both streams with a pattern in frame_folders="
        )
    return None


def _step(numbers: Any) -> float:
    """Return the median difference between consecutive numbers."""
    return float(np.quantile(np.diff(numbers), 0.5, method="lower")) if len(numbers) > 1 else 1.0
