"""The files of a clip, and which clips of a batch are read together."""

from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

from clippipes.clips.clip import Clip
from clippipes.errors import MissingFileError, StorageError, VideoError
from clippipes.masking import shown
from clippipes.media.source import FrameSource, open_location
from clippipes.media.video.table import FrameTable
from clippipes.sources.origin import Origin
from clippipes.sources.videos.video import ExampleFile, Video
from clippipes.stats import Stats
from clippipes.storage import urls
from clippipes.storage.reader import Location
from clippipes.storage.store import Storage

_SEGMENTS_TOGETHER = 8


class Files:
    """Opens a dataset's files on first access. Not thread-safe."""

    def __init__(self, origin: Origin) -> None:
        self._origin = origin
        self._open: dict[Location, FrameSource] = {}

    def __getitem__(self, file: ExampleFile | Video) -> FrameSource:
        """Open the file, with its frame table from the index if there is one. No bytes are read yet."""
        if (source := self._open.get(file.location)) is None:
            index, row = self._origin.index, file.index_row
            try:
                table = None if index is None or row is None else index.frame_table(row)
            except VideoError as error:
                raise VideoError(f"{file.path}: {error}") from None
            stated = isinstance(file, ExampleFile) and file.num_frames is not None
            source = open_location(self._origin.storage, file.location, file.path, table, has_episodes=stated)
            self._open[file.location] = source
        return source

    def table(self, file: ExampleFile) -> FrameTable:
        return self[file].table

    def finish(self) -> Stats:
        """Release the buffered bytes, and return and reset the read statistics."""
        stats = Stats()
        for source in self._open.values():
            source.release()
            stats.add(source.reader.stats.drain())
        return stats


def open_video(video: Video) -> FrameSource:
    """Open the example's first or only file."""
    return Files(video.origin)[video]


def blamed(video: Video, error: Exception) -> ExampleFile:
    """Return the file that caused `error`, which is the first one that its message names."""

    def place(file: ExampleFile) -> tuple[int, ...]:
        found = (str(error).find(shown(name)) for name in (f"{file.path}: ", file.location.url))
        return *(at if at >= 0 else 1 << 30 for at in found), -len(file.path)  # Archive members share a URL.

    return min(video.files, key=place)


def distinct(files: Iterable[ExampleFile]) -> list[ExampleFile]:
    """Return one file for each location, in order."""
    return list({file.location: file for file in files}.values())


def watch_files(clips: Iterable[Clip], pool: ThreadPoolExecutor) -> Callable[[bool], bool]:
    """Return a function that checks whether the clips' files are provably unchanged.

    Local files are compared with their version at this call, and remote files with their listed version. With
    `trusts_remote`, the function skips remote files and so sends no request.
    """

    def version(storage: Storage, url: str) -> str | None:
        try:
            info = storage.info(url)
        except StorageError as error:
            return "missing" if isinstance(error, MissingFileError) else None
        # A folder's version does not change when its images do.
        return None if info.is_folder else info.version

    places = {
        (clip.origin.storage, file.location.url): file.location for clip in clips for file in clip.files
    }
    before = {
        place: version(*place) if urls.is_local(at.url) else at.file and at.file.version
        for place, at in places.items()
    }

    def is_current(trusts_remote: bool) -> bool:
        asked = [place for place in before if urls.is_local(place[1]) or not trusts_remote]
        known = [before[place] for place in asked]
        return None not in known and list(pool.map(lambda place: version(*place), asked)) == known

    return is_current


def read_together(clips: list[Clip]) -> list[list[int]]:
    """Group the slots of clips that have the same files. A group shares a request and a decoding pass.

    One long file may hold most of a batch, as with robot episodes. Its segments are split into small groups,
    so that the batch still has work for every thread.
    """
    by_files: dict[Hashable, list[int]] = {}
    for slot, clip in enumerate(clips):
        by_files.setdefault((clip.origin.storage.token, *(f.location for f in clip.files)), []).append(slot)

    def start(slot: int) -> float:
        return clips[slot].start_seconds or clips[slot].start_frame or 0

    groups = []
    for slots in by_files.values():
        segments = [list(same) for _, same in groupby(sorted(slots, key=start), start)]
        for first in range(0, len(segments), _SEGMENTS_TOGETHER):
            groups.append([slot for same in segments[first : first + _SEGMENTS_TOGETHER] for slot in same])
    return groups
