"""Which images are the frames of one video, and how that is written in a `Location.entry`."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from fractions import Fraction
from itertools import pairwise
from typing import Any

from clippipes.containers.members import is_video
from clippipes.errors import warn
from clippipes.storage import urls

ENTRY = "images:"

_IMAGE = re.compile(r"\.(?:jpe?g|png)$", re.I)
_NUMBERED = re.compile(r"(.*?)([0-9]{1,18})([^0-9]*)")
_FLOW = re.compile(r"(?:flow_?)?[xyuv]_|flow_?[xyuv]?", re.I)


def is_image(name: str) -> bool:
    return _IMAGE.search(urls.without_query(name)[-5:]) is not None


def find_frames(names: Iterable[str], where: str, alone: Iterable[str] = ()) -> dict[str, list[str]]:
    """The frames of each video among relative `names`: a folder's in order, and none for a lone image.

    A folder is a video if its images are one numbered series, and it holds no video file. Optical flow and
    unnumbered pictures beside the series are passed over. The images in `alone` are never frames.
    """
    folders, mixed, found = defaultdict(list), set(), {name: [] for name in alone}  # type: ignore[var-annotated]
    for name in names:
        folder, _, base = name.rpartition("/")
        if is_image(base) and name not in found:
            folders[folder].append(base)
        elif is_video(base):
            mixed.add(folder)
    gapped = []
    for folder, images in folders.items():
        if folder not in mixed and (series := frames_among(images)):
            found[folder] = series
            numbers = [_number(name) for name in series]
            gapped += [folder] * (len({b - a for a, b in pairwise(numbers)}) > 1)
        else:
            found |= {f"{folder}/{base}".removeprefix("/"): [] for base in images}
    if gapped:
        warn(
            f"{where}: the images' numbers have gaps in {len(gapped)} folder(s), such as {gapped[0]!r}, and "
            "they are taken as consecutive frames. For separate pictures, name them by a pattern such as "
            "`*/*.jpg`, without frame_folders"
        )
    return found


def frames_among(images: list[str]) -> list[str]:
    """The one series of a folder's images, in numeric order, or nothing."""
    series = defaultdict(list)
    for name in images:
        if match := _NUMBERED.fullmatch(name):
            series[match[1], match[3].rpartition(".")[0]].append((int(match[2]), name))
    pictures = [frames for (head, _), frames in series.items() if not _FLOW.fullmatch(head)] or list(
        series.values()
    )
    if len(pictures) != 1:
        return []
    frames = [name for _, name in sorted(pictures[0])]
    is_lone = len(frames) == 1 and not re.search(r"(^|_|0)0*[01]\.\w+$", frames[0])
    return [] if is_lone or 2 * len(frames) <= len(images) - sum(map(len, series.values())) else frames


def images_entry(frames: list[Any] | None, rate: Fraction | None = None) -> str:
    """`frames` are names in a folder, or (offset, size) in an archive. None leaves them to be listed."""
    if frames and isinstance(frames[0], str) and (match := _NUMBERED.fullmatch(frames[0])):
        run = {"head": match[1], "first": match[2], "tail": match[3], "count": len(frames)}
        if _spelled_out(**run) == frames:
            return f"{ENTRY}{rate}:{json.dumps(run)}"
    return f"{ENTRY}{rate}:{json.dumps(frames, separators=(',', ':'))}"


def at_rate(entry: str, rate: Fraction | None) -> str:
    return f"{ENTRY}{rate}:{entry.split(':', 2)[2]}"


def is_images(entry: str | None) -> bool:
    return entry is not None and entry.startswith(ENTRY)


def read_images_entry(entry: str) -> tuple[list[Any] | None, Fraction]:
    _, rate, text = entry.split(":", 2)
    frames = json.loads(text)
    return _spelled_out(**frames) if isinstance(frames, dict) else frames, Fraction(rate)


def _spelled_out(head: Any, first: Any, tail: Any, count: Any) -> list[str]:
    return [head + str(n).zfill(len(first)) + tail for n in range(int(first), int(first) + count)]


def _number(name: str) -> int:
    return int(re.findall("[0-9]{1,18}", name)[-1])
