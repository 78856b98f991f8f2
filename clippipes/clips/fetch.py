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

_LEFT_TO_DECODING = (*BAD_FILE, FileChangedError)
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


_Started = tuple[list[Clip], dict[Hashable, Future[tuple[FrameSource | None, int]]]]


def fetch_ahead(batches: Iterator[list[Clip]], limits: ReadAhead, run: Run) -> Iterator[Fetched]:
    allowance, pool = _Allowance(limits.max_bytes), run.threads("read", limits.concurrency)

    def start(clips: list[Clip]) -> _Started:
        groups = {key: [clips[slot] for slot in slots] for key, slots in slots_by_file(clips).items()}
        return clips, {key: pool.submit(_fetch, group, allowance) for key, group in groups.items()}

    def is_enough(waiting: deque[_Started]) -> bool:
        ahead = sum(max(1, len(requests)) for _, requests in waiting) - max(1, len(waiting[0][1]))
        return ahead >= limits.concurrency or allowance.left < limits.max_bytes // 2

    for clips, requests in look_ahead(map(start, batches), is_enough):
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
    except _LEFT_TO_DECODING:
        return None, taken
    return video, taken
