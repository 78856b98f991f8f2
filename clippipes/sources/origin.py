"""What a listed item knows of its dataset, so that items of several datasets can share a batch."""

from dataclasses import dataclass
from typing import Any, Protocol

from clippipes.media.video.table import FrameTable
from clippipes.process import is_spawning
from clippipes.storage.cache import DiskCache
from clippipes.storage.clients.hub import Commits
from clippipes.storage.store import Storage


class FrameTables(Protocol):
    """Stored frame tables, by row. It pickles without its content."""

    def frame_table(self, row: int) -> FrameTable:
        """Raises `VideoError` for a video that was recorded as unreadable."""


@dataclass(frozen=True, eq=False)
class Origin:
    storage: Storage
    classes: list[str] | None
    index: FrameTables | None = None
    catalog: Any = None
    """For the sizes of its videos. It stays behind when an item is pickled."""

    def __reduce__(self) -> tuple[Any, ...]:
        if is_spawning():
            return Origin, (self.storage, self.classes, self.index)
        # Users may save items, so the credentials stay behind.
        storage = self.storage
        return _restored, (storage.token, storage.cache, self.classes, self.index, storage.commits)


def _restored(
    token: str,
    cache: DiskCache | None,
    classes: list[str] | None,
    index: FrameTables | None,
    commits: Commits | None = None,
) -> Origin:
    return Origin(Storage.of_token(token, cache, commits), classes, index)
