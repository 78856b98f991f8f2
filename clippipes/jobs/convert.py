"""One source's work in `prepare`: copy it, re-encode it, or cut it into its segments."""

import uuid
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from clippipes.clips.clip import segment_of
from clippipes.errors import BAD_FILE, VideoError, cause_of
from clippipes.formats.index_rows import Row
from clippipes.jobs.index import describe_video
from clippipes.jobs.replaced import stamp_of
from clippipes.jobs.shards import Piece
from clippipes.media.request import PixelKind
from clippipes.media.source import FrameSource, open_location
from clippipes.media.video.encode import Encoding, Part, encode
from clippipes.sources.videos.video import Video
from clippipes.storage import urls
from clippipes.storage.reader import Location, Reader
from clippipes.storage.store import Storage


class Target(NamedTuple):
    """One video to write."""

    row: Row
    label: int | None
    segment: Row
    """Its bounds in the source, as a `Video` has them; none for the whole."""


class Task(NamedTuple):
    location: Location
    version: str | None
    targets: list[Target]
    pixels: PixelKind | None = None
    extracted: Path | None = None
    """A copy of a compressed tar's member."""


def convert(
    storage: Storage, encoding: Encoding | None, scratch: Path, root: str | None, task: Task
) -> list[Piece]:
    """Make the task's videos in `scratch`, and given a `root` move them there."""
    stamp = stamp_of(storage, task.location, task.version)
    video = open_location(storage, Location(str(task.extracted)) if task.extracted else task.location)
    targets = {scratch / uuid.uuid4().hex: target for target in task.targets}
    parts: dict[Path, Part] = {
        path: partial(segment_of, Video(video.reader.name, 0, -1, task.location, **target.segment))
        for path, target in targets.items()
    }
    counts = _together(video, parts, encoding, task.pixels) if encoding and len(parts) > 1 else {}
    pieces = []
    for path, target in targets.items():
        try:
            if encoding is None:
                with path.open("wb") as file:
                    file.writelines(video.reader.chunks())
            elif path not in counts:
                counts |= encode(video, {path: parts[path]}, encoding, task.pixels)
            row = describe_video(Reader.at(storage, Location(str(path))))
            if "error" in row or counts.get(path) not in (None, row["num_frames"]):
                raise VideoError(
                    row.get("error") or f"re-encoding gave {row['num_frames']} of its {counts[path]} frames"
                )
        except BAD_FILE as error:
            row = {"error": cause_of(error, video.reader.name)}
        if root is not None and "error" not in row:
            storage.write(url := urls.join(root, target.row["name"]), path)
            row |= {
                "file_size": row["size"],
                "file_version": storage.info(url).version if urls.is_local(url) else None,
            }
        if root is not None or "error" in row:
            path.unlink(missing_ok=True)
        pieces.append(Piece(path, row | target.row | {"origin": target.row["origin"] + stamp}, target.label))
    if task.extracted:
        task.extracted.unlink()
    return pieces


def _together(
    video: FrameSource, parts: dict[Path, Part], encoding: Encoding, pixels: PixelKind | None
) -> dict[Path, int]:
    """The parts that one pass can write. Where it meets damage, none: each is then tried alone."""
    with suppress(*BAD_FILE):
        table, inside = video.table, {}
        for path, part in parts.items():
            with suppress(VideoError):  # It starts past the end.
                part(table)
                inside[path] = part
        return encode(video, inside, encoding, pixels) if inside else {}
    return {}
