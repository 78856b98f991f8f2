"""Prefetch the bytes of upcoming clips concurrently, and yield the batches in order."""

import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from itertools import chain, islice
from typing import NamedTuple

from clippipes.clips.clip import Clip
from clippipes.clips.files import Files, distinct, read_together
from clippipes.clips.plan import sample_frames
from clippipes.core.ahead import look_ahead
from clippipes.core.facts import ReadAhead
from clippipes.errors import BAD_FILE, FileChangedError
from clippipes.sources.videos.video import ExampleFile
from clippipes.stats import Stats
from clippipes.storage import urls

_PROMPT_SECONDS = 0.0005
LEFT_TO_DECODING = (*BAD_FILE, FileChangedError)
"""Errors ignored until decoding, which hits them again and applies `on_error` or reads the new version."""


class Fetched(NamedTuple):
    """A batch's clips, with the slots and files of each group that is read together. Owns their bytes."""

    clips: list[Clip]
    groups: list[tuple[list[int], Files]]

    @classmethod
    def nothing_of(cls, clips: list[Clip]) -> "Fetched":
        return cls(clips, [(slots, Files(clips[slots[0]].origin)) for slots in read_together(clips)])


def is_local(clip: Clip) -> bool:
    return all(urls.is_local(file.location.url) for file in clip.files)


class _Allowance:
    """The byte budget for batches that are prefetched but not yet consumed."""

    def __init__(self, limit: int) -> None:
        self.left, self._lock = limit, threading.Lock()

    def take(self, count: int) -> bool:
        with self._lock:
            granted = count <= self.left
            self.left -= count if granted else 0
            return granted


class LocalReads:
    """Tracks whether local files are worth prefetching.

    Passing a file between threads costs more than reading it from the page cache or a fast disk. So decode
    threads read local files themselves, unless most of those reads prove slow.
    """

    def __init__(self) -> None:
        self.are_slow, self._slow, self._files = False, 0, 0

    def note(self, stats: Stats) -> None:
        """Record the statistics from reading one file."""
        self._files += 1
        self._slow += stats.get("read_seconds", 0) > _PROMPT_SECONDS * stats.get("requests", 0)
        self.are_slow |= self._files >= 8 and 2 * self._slow > self._files


class _Started(NamedTuple):
    batch: Fetched
    requests: dict[int, Future[tuple[Files, int]]]


def fetch_ahead(
    batches: Iterator[list[Clip]],
    limits: ReadAhead,
    local: LocalReads,
    pool: ThreadPoolExecutor,
    stats: Stats,
) -> Iterator[Fetched]:
    allowance = _Allowance(limits.max_bytes)

    def start(clips: list[Clip]) -> _Started:
        batch = Fetched.nothing_of(clips)
        requests = {
            at: pool.submit(_fetch, [clips[slot] for slot in slots], allowance)
            for at, (slots, _) in enumerate(batch.groups)
            if local.are_slow or not is_local(clips[slots[0]])
        }
        return _Started(batch, requests)

    def is_enough(waiting: deque[_Started]) -> bool:
        ahead = sum(max(1, len(started.batch.groups)) for started in islice(waiting, 1, None))
        return ahead >= limits.concurrency or allowance.left < limits.max_bytes // 2

    for batch, requests in look_ahead(map(start, batches), is_enough):
        taken = 0
        with stats.timing("read_wait_seconds"):
            for at, request in requests.items():
                files, size = request.result()
                batch.groups[at], taken = (batch.groups[at][0], files), taken + size
        yield batch
        allowance.take(-taken)


def _fetch(clips: list[Clip], allowance: _Allowance) -> tuple[Files, int]:
    """Fetch the clips' files. Return them, and how many bytes of the allowance they used."""
    files, taken = Files(clips[0].origin), 0

    def may_hold(size: int) -> bool:
        nonlocal taken
        taken += size * (granted := allowance.take(size))
        return granted

    parts = [part for clip in clips for part in clip.apart()]
    sampled = cache(lambda at: sample_frames(parts[at], files.table).values())

    def frames_in(file: ExampleFile) -> Iterator[Iterator[int]]:
        for at, part in enumerate(parts):
            if any(own.location == file.location for own in part.files):
                yield chain(*chain(*(clips for own, clips in sampled(at) if own.location == file.location)))

    try:
        for file in distinct(clips[0].files):
            files[file].fetch(partial(frames_in, file), may_hold)
    except LEFT_TO_DECODING:
        return Files(clips[0].origin), taken
    return files, taken
