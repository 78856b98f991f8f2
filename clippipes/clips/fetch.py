"""Fetch the bytes that coming clips need, concurrently, and hand them over in order."""

import threading
from collections import deque
from collections.abc import Hashable, Iterator
from concurrent.futures import Future
from itertools import chain
from typing import NamedTuple

from clippipes.clips.clip import Clip, open_video
from clippipes.core.ahead import look_ahead
from clippipes.core.facts import ReadAhead
from clippipes.core.run import Run
from clippipes.errors import BAD_FILE, FileChangedError
from clippipes.media.source import FrameSource
from clippipes.stats import Stats
from clippipes.storage import urls

_PROMPT_SECONDS = 0.0005
LEFT_TO_DECODING = (*BAD_FILE, FileChangedError)
"""Decoding meets these again, and applies `on_error` or reads the new version."""


class Fetched(NamedTuple):
    """A batch's clips, and their videos by `file_key`. Whoever takes it owns the bytes that those hold."""

    clips: list[Clip]
    videos: dict[Hashable, FrameSource | None]


def slots_by_file(clips: list[Clip]) -> dict[Hashable, list[int]]:
    slots: dict[Hashable, list[int]] = {}
    for slot, clip in enumerate(clips):
        slots.setdefault(clip.file_key, []).append(slot)
    return slots


class _Allowance:
    """The bytes that may be held for batches not yet handed over."""

    def __init__(self, limit: int) -> None:
        self.left, self._lock = limit, threading.Lock()

    def take(self, count: int) -> bool:
        with self._lock:
            granted = count <= self.left
            self.left -= count if granted else 0
            return granted


class LocalReads:
    """Whether local files are worth fetching ahead.

    Handing a file from one thread to another costs more than reading it from memory or a fast disk. So the
    decoding threads read such files themselves, until they have had to wait for most of them.
    """

    def __init__(self) -> None:
        self.are_slow, self._slow, self._files = False, 0, 0

    def note(self, stats: Stats) -> None:
        """Take in what the reading of one file counted."""
        self._files += 1
        self._slow += stats.get("read_seconds", 0) > _PROMPT_SECONDS * stats.get("requests", 0)
        self.are_slow |= self._files >= 8 and 2 * self._slow > self._files


class _Started(NamedTuple):
    clips: list[Clip]
    files: int
    requests: dict[Hashable, Future[tuple[FrameSource | None, int]]]


def fetch_ahead(
    batches: Iterator[list[Clip]], limits: ReadAhead, local: LocalReads, run: Run
) -> Iterator[Fetched]:
    allowance, pool = _Allowance(limits.max_bytes), run.threads("read", limits.concurrency)

    def start(clips: list[Clip]) -> _Started:
        groups = {key: [clips[slot] for slot in slots] for key, slots in slots_by_file(clips).items()}
        requests = {
            key: pool.submit(_fetch, group, allowance)
            for key, group in groups.items()
            if local.are_slow or not urls.is_local(group[0].location.url)
        }
        return _Started(clips, max(1, len(groups)), requests)

    def is_enough(waiting: deque[_Started]) -> bool:
        ahead = sum(started.files for started in waiting) - waiting[0].files
        return ahead >= limits.concurrency or allowance.left < limits.max_bytes // 2

    for clips, _, requests in look_ahead(map(start, batches), is_enough):
        with run.stats.timing("read_wait_seconds"):
            done = {key: request.result() for key, request in requests.items()}
        yield Fetched(clips, {key: video for key, (video, _) in done.items()})
        allowance.take(-sum(size for _, size in done.values()))


def _fetch(clips: list[Clip], allowance: _Allowance) -> tuple[FrameSource | None, int]:
    """The clips' video, and how much of the allowance it took."""
    taken = 0

    def may_hold(size: int) -> bool:
        nonlocal taken
        taken = size * (granted := allowance.take(size))
        return granted

    try:
        video = open_video(clips[0])
        video.fetch(
            lambda table: (n for clip in clips for own in clip.frames(table).values() for n in chain(*own)),
            may_hold,
        )
    except LEFT_TO_DECODING:
        return None, taken
    return video, taken
