"""Fetch the bytes that coming items need, concurrently, and pass the items on in order."""

import bisect
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any

from clippipes.errors import BAD_FILE, StorageError, UsageError, check_int
from clippipes.pipes.ahead import look_ahead
from clippipes.pipes.clip import Clip, open_video
from clippipes.pipes.stage import GAP, Run, Work
from clippipes.process import thread_pool
from clippipes.stats import Stats
from clippipes.storage import urls
from clippipes.storage.reader import Location, Reader, merge_ranges
from clippipes.storage.store import Storage
from clippipes.video.engine import VideoFile

_RANGES_PLANNED_TOGETHER = 256


class _Allowance:
    """The bytes that may be held for items not yet passed on."""

    def __init__(self, limit: int) -> None:
        self.left, self._lock = limit, threading.Lock()

    def take(self, count: int, *, anyway: bool = False) -> bool:
        with self._lock:
            granted = anyway or count <= self.left
            self.left -= count if granted else 0
            return granted


@dataclass
class _Fetch:
    """Some consecutive items, and the requests under way for their samples."""

    items: list[Any]
    requests: int = 0
    held: list[int] = field(default_factory=list)
    results: list[Callable[[Stats], Any]] = field(default_factory=list)
    """For each sample, waits for its bytes and gives what is passed on."""


@dataclass(eq=False, repr=False)
class ReadRanges(Work):
    name = "read_ranges"
    concurrency: int
    max_bytes: int
    own_storage: Storage | None = field(repr=False)

    def __post_init__(self) -> None:
        check_int("concurrency", self.concurrency)
        check_int("max_bytes", self.max_bytes)

    @property
    def storage(self) -> Storage:
        return self.own_storage or super().storage

    def process(self, items: Iterator[Any], run: Run) -> Iterator[Any]:
        allowance, storage, share = _Allowance(self.max_bytes), self.storage, self.max_bytes // 4

        def is_enough(waiting: deque[_Fetch]) -> bool:
            ahead = sum(max(1, fetch.requests) for fetch in waiting) - max(1, waiting[0].requests)
            return ahead >= self.concurrency or allowance.left < 2 * share

        with thread_pool(self.concurrency, "read") as pool:
            started = (_start(group, storage, pool, allowance, share) for group in _grouped(items, share))
            for fetch in look_ahead(started, is_enough):
                results = iter(fetch.results)
                for item in fetch.items:
                    with run.stats.timing("read_wait_seconds"):
                        done = [next(results)(run.stats) for _ in _samples(item)]
                    yield done if isinstance(item, list) else done[0] if done else GAP
                allowance.take(-sum(fetch.held), anyway=True)


def _samples(item: Any) -> list[Any]:
    return [] if item is GAP else item if isinstance(item, list) else [item]


def _grouped(items: Iterator[Any], most_bytes: int) -> Iterator[list[Any]]:
    """Runs of items to plan together, so that near ranges merge even across batches."""
    group: list[Any] = []
    count = size = 0
    for item in items:
        samples = _samples(item)
        if samples and isinstance(samples[0], Clip):
            yield [*group, item]
            group = []
            continue
        more = sum(_location(sample).size or 0 for sample in samples)
        if group and (count >= _RANGES_PLANNED_TOGETHER or size + more > most_bytes):
            yield group
            group, count, size = [], 0, 0
        group.append(item)
        count, size = count + max(1, len(samples)), size + more
    if group:
        yield group


def _location(sample: Any) -> Location:
    if isinstance(sample, tuple) and len(sample) == 3:
        url, start, end = sample
        check_int("start", start, minimum=0)
        check_int("end", end, minimum=start)
        return Location(urls.normalize(url), offset=start, size=end - start)
    if hasattr(sample, "location") and hasattr(sample, "data"):
        return sample.location  # type: ignore[no-any-return]
    raise UsageError(
        f"read_ranges got a {type(sample).__name__}: give it clips (after sample_clips), records, "
        "or (url, start, end) tuples"
    )


def _start(
    items: list[Any], storage: Storage, pool: ThreadPoolExecutor, allowance: _Allowance, share: int
) -> _Fetch:
    fetch, samples = _Fetch(items), list(chain.from_iterable(map(_samples, items)))
    if samples and isinstance(samples[0], Clip):
        _start_clips(fetch, samples, storage, pool, allowance)
    else:
        _start_ranges(fetch, samples, storage, pool, allowance, share)
    return fetch


def _start_clips(
    fetch: _Fetch, clips: list[Clip], storage: Storage, pool: ThreadPoolExecutor, allowance: _Allowance
) -> None:
    def prefetch(group: list[Clip]) -> VideoFile | None:
        try:
            video = open_video(group[0], storage)
            reader = video.reader
            if video.is_best_read_whole:  # The decode thread parses it, which spares the interpreter a rival.
                ranges = [(0, reader.size)]
            else:
                ranges = video.ranges(
                    n for clip in group for frames in clip.frames(video.table) for n in frames
                )
            reader.keep_only(ranges)
            missing = [(start, end) for start, end in ranges if len(reader.held_from(start)) < end - start]
            size = reader.held_bytes + sum(end - start for start, end in missing)
            if allowance.take(size):
                fetch.held.append(size)
                for start, end in missing:
                    reader.hold(start, end)
            else:  # The decoder reads it as it goes.
                reader.keep_only([])
        except BAD_FILE:  # The decode stage meets it again, and applies `on_error`.
            return None
        return video

    def result(clip: Clip, _: Stats) -> Clip:
        return replace(clip, file=opened[clip.location].result())

    groups: dict[Location, list[Clip]] = {}
    for clip in clips:
        groups.setdefault(clip.location, []).append(clip)
    opened = {location: pool.submit(prefetch, group) for location, group in groups.items()}
    fetch.requests = len(opened)
    fetch.results = [partial(result, clip) for clip in clips]


def _start_ranges(
    fetch: _Fetch,
    samples: list[Any],
    storage: Storage,
    pool: ThreadPoolExecutor,
    allowance: _Allowance,
    share: int,
) -> None:
    def request(location: Location, start: int, end: int) -> tuple[memoryview, Stats]:
        reader = Reader.at(storage, Location(location.url, location.file))
        return reader.read(start, end), reader.stats

    locations = [_location(sample) for sample in samples]
    by_url: dict[str, list[Location]] = {}
    for location in locations:
        by_url.setdefault(location.url, []).append(location)
    requests: dict[str, list[tuple[int, int, Future[tuple[memoryview, Stats]]]]] = {}
    for url, found in by_url.items():
        wanted = [(at.offset, at.offset + (at.size or 0)) for at in found]
        # Gaps count against the allowance too, so together they may take no more than one share.
        merged = merge_ranges(
            wanted, gap=min(4 << 10 if urls.is_local(url) else 256 << 10, share // len(locations))
        )
        requests[url] = [(start, end, pool.submit(request, found[0], start, end)) for start, end in merged]
        fetch.requests += len(merged)
        fetch.held += [end - start for start, end in merged]
    allowance.take(sum(fetch.held), anyway=True)

    def result(sample: Any, location: Location, stats: Stats) -> Any:
        candidates, size = requests[location.url], location.size or 0
        start, _, future = candidates[
            bisect.bisect_right(candidates, location.offset, key=lambda r: r[0]) - 1
        ]
        block, spent = future.result()
        stats.add(spent.drain())
        data = bytes(block[location.offset - start :][:size])
        if len(data) < size:
            raise StorageError(
                f"{urls.redact(location.url)}: bytes {location.offset} to {location.offset + size} "
                "were asked for, and the file ends before that; was it changed or cut short?"
            )
        return data if isinstance(sample, tuple) else replace(sample, data=data)

    fetch.results = [
        partial(result, sample, location) for sample, location in zip(samples, locations, strict=True)
    ]
