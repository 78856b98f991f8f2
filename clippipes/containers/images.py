"""Which images are the frames of one video, and how that is written in a `Location.entry`."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from fractions import Fraction
from itertools import pairwise
from typing import Any

from clippipes.containers import series
from clippipes.containers.members import is_video
from clippipes.errors import DatasetError, warn
from clippipes.storage import urls

ENTRY = "images:"
NUMBERS = r"\|(\[[-+0-9.,e]*\])$"
"""What `with_numbers` adds to an entry."""
STILLS = "stills"

Choice = str | tuple[str, ...] | None
"""`STILLS`, or a glob for the names of frames; or the first of several that every folder must match."""

_IMAGE = re.compile(r"\.(?:jpe?g|png)$", re.I)
_NUMBERED = re.compile(r"(.*?)([0-9]{1,18})([^0-9]*)")


class OpticalFlow(DatasetError):
    """A folder with only the two series of optical flow, which `patterns` pick out."""

    def __init__(self, message: str = "", patterns: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.patterns = patterns or {}


def is_image(name: str) -> bool:
    return _IMAGE.search(urls.without_query(name)[-5:]) is not None


def find_frames(
    names: Iterable[str],
    where: str,
    alone: Iterable[str] = (),
    choice: Choice = None,
    report: Callable[[str], None] = warn,
) -> dict[str, list[str]]:
    """The frames of each video among relative `names`: a folder's in order, and none for a lone image.

    The images in `alone` are never frames.
    """
    found: dict[str, list[str]] = {name: [] for name in alone}
    folders, videos, strays = defaultdict(list), Counter[str](), []
    for name in names:
        folder, _, base = name.rpartition("/")
        if is_image(base) and name not in found:
            folders[folder].append(base)
        elif is_video(base):
            videos[folder] += 1
    for folder, images in folders.items():
        shown = f"{where}/{folder}".removesuffix("/")
        if choice == STILLS:
            frames = []
        elif isinstance(choice, tuple):
            if not (frames := _first_stream(images, choice, shown)):
                strays += [f"{shown}/{name}" for name in images]
                continue
        elif choice and (chosen := series.matching(images, choice)):
            frames = _chosen_frames(chosen, choice, shown)
        else:
            frames, left_out = _proven_frames(images, videos[folder], shown)
            strays += [f"{shown}/{name}" for name in left_out]
        found |= {folder: frames} if frames else {f"{folder}/{base}".removeprefix("/"): [] for base in images}
    if strays:
        report(f"{len(strays)} image(s) beside the frames of videos are left out, such as {strays[0]}")
    return found


def _first_stream(images: list[str], patterns: tuple[str, ...], folder: str) -> list[str]:
    chosen = [series.matching(images, pattern) for pattern in patterns]
    if any(chosen) and not all(chosen):
        raise DatasetError(
            f"{folder}: no image matches {patterns[chosen.index([])]!r}, though others match another stream; "
            "add the missing images, or remove the folder"
        )
    return chosen[0] and _chosen_frames(chosen[0], patterns[0], folder)


def _chosen_frames(chosen: list[str], choice: str, folder: str) -> list[str]:
    if not (frames := series.in_order(chosen)):
        raise DatasetError(
            f"{folder}: the images that match frame_folders={choice!r} have no unambiguous order; pass a "
            "narrower pattern, or rename them so that each frame has a unique integer in its name"
        )
    return frames


def _proven_frames(images: list[str], videos: int, folder: str) -> tuple[list[str], list[str]]:
    """A folder's frames and the numbered images beside them; nothing for separate pictures."""
    groups = series.group_series(images)
    main, unnumbered = series.main_series(groups), sum(not re.search("[0-9]", name) for name in images)
    are_posters = videos > 1 and len(images) < series.FEW * videos
    if are_posters or 2 * (len(images) - unnumbered) <= unnumbered:  # Or most are named pictures.
        return [], []
    if len(main) == 1:
        return main if not videos and _is_first(main[0]) else [], []
    if not videos and not series.is_from_camera(main) and (frames := series.evenly_numbered(main)):
        return frames, [name for group in groups[1:] for name in group]
    if len(doubtful := series.may_be_frames(groups)) < (series.FEW if videos else 1):
        return [], []
    patterns = series.patterns_for(doubtful, images)
    choices = " or ".join(
        f"frame_folders={pattern!r} for {count} frames" for pattern, count in patterns.items()
    )
    fix = f"pass {choices}, or another pattern" if patterns else "give each a unique frame number"
    message = (
        f"{folder}: the names of its images, such as {doubtful[0]!r} and {doubtful[-1]!r}, do not prove that "
        f"they are one video's frames. If they are, {fix}; for separate pictures, pass "
        f"frame_folders={STILLS!r}"
    )
    flow = None if videos else series.flow_patterns(groups)
    raise OpticalFlow(message, flow) if flow else DatasetError(message)


def _is_first(name: str) -> bool:
    return re.search(r"(^|_|0)0*[01]\.\w+$", name) is not None


def frames_among(images: list[str]) -> list[str]:
    """The frames of a folder that is known to be a video, in order; nothing where they are in doubt."""
    groups = series.group_series(images)
    names = series.main_series(groups) or [name for group in groups for name in group]
    has_cameras = len(groups) == 1 and len(names) > 1 and not series.has_one_number(names)
    return series.evenly_numbered(names) if has_cameras else series.in_order(names)


def images_entry(frames: list[Any] | None, rate: Fraction | None = None) -> str:
    """`frames` are names in a folder, or places in an archive. None leaves them to be listed."""
    if frames and isinstance(frames[0], str) and (match := _NUMBERED.fullmatch(frames[0])):
        run = {"head": match[1], "first": match[2], "tail": match[3], "count": len(frames)}
        if _spelled_out(**run) == frames:
            return f"{ENTRY}{rate}:{json.dumps(run)}"
    return f"{ENTRY}{rate}:{json.dumps(frames, separators=(',', ':'))}"


def numbers_in(frames: list[str]) -> list[Any] | None:
    """The one number that varies in the frames' names; just the first, if they go up by 1."""
    numbers = series.counter_of(frames) if len(frames) > 1 else None
    if not numbers:
        return None
    numbers = [number if isinstance(number, int) else float(number) for number in numbers]
    return numbers[:1] if all(b - a == 1 for a, b in pairwise(numbers)) else numbers


def with_numbers(entry: str, numbers: list[Any] | None) -> str:
    """For frames in an archive, whose entry has their places and not their names."""
    return entry if numbers is None else f"{entry}|{json.dumps(numbers, separators=(',', ':'))}"


def numbers_of(entry: str) -> list[Any] | None:
    return json.loads(match[1]) if (match := re.search(NUMBERS, entry)) else None


def at_rate(entry: str, rate: Fraction | None) -> str:
    return f"{ENTRY}{rate}:{entry.split(':', 2)[2]}"


def is_images(entry: str | None) -> bool:
    return entry is not None and entry.startswith(ENTRY)


def read_images_entry(entry: str) -> tuple[list[Any] | None, Fraction]:
    _, rate, text = entry.split(":", 2)
    frames = json.JSONDecoder().raw_decode(text)[0]
    return _spelled_out(**frames) if isinstance(frames, dict) else frames, Fraction(rate)


def _spelled_out(head: Any, first: Any, tail: Any, count: Any) -> list[str]:
    return [head + str(n).zfill(len(first)) + tail for n in range(int(first), int(first) + count)]
