"""Prefetch the bytes of files, records and ranges concurrently, and yield them in order."""

import bisect
from collections import deque
from collections.abc import Hashable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from clippipes.clips.clip import Clip
from clippipes.containers.zip import read_entry
from clippipes.core.ahead import look_ahead
from clippipes.core.facts import ReadAhead
from clippipes.core.map import BatchMap
from clippipes.core.run import Run
from clippipes.errors import (
    FileChangedError,
    StorageError,
    UsageError,
    check_int,
)
from clippipes.sources.any_files import File
from clippipes.stats import Stats
from clippipes.storage import urls
from clippipes.storage.cache import DiskCache
from clippipes.storage.reader import Location, Reader, changed_error, merge_ranges
from clippipes.storage.store import Storage

_RANGES_PLANNED_TOGETHER = 256


class _Request(NamedTuple):
    start: int
    end: int
    answer: Future[tuple[memoryview, Stats]]


class Group(NamedTuple):
    """Consecutive batches, and the in-flight requests for each file in them."""

    batches: list[list[Any]]
    requests: dict[Hashable, list[_Request]]
    num_requests: int
    size: int


@dataclass(eq=False, repr=False)
class ReadRanges(BatchMap):
    """Clips pass through unread. `decode_clips` fetches their bytes, within the limits declared here."""

    NAME = "read_ranges"
    concurrency: int
    max_bytes: int
    storage_options: Mapping[str, Any] | None = field(repr=False)
    cache: DiskCache | urls.StrPath | None = field(repr=False)

    def setup(self) -> None:
        check_int("concurrency", self.concurrency)
        check_int("max_bytes", self.max_bytes)
        self._storages: dict[tuple[Any, ...], Storage] = {}
        self._default = self._changed(self.facts.storage or Storage())
        self.declare(read_ahead=ReadAhead(self.concurrency, self.max_bytes), storage=self._default)

    def process_batches(self, batches: Iterator[list[Any]], run: Run) -> Iterator[list[Any]]:
        def is_enough(waiting: deque[Group]) -> bool:
            ahead = sum(max(1, group.num_requests) for group in waiting) - max(1, waiting[0].num_requests)
            held = sum(group.size for group in waiting)
            return not held or ahead >= self.concurrency or held > self.max_bytes // 2

        started = (self._start(group, run) for group in _grouped(batches, self.max_bytes // 4))
        for group in look_ahead(started, is_enough):
            for batch in group.batches:
                with run.stats.timing("read_wait_seconds"):
                    done = list(self._results(batch, group, run))
                yield done

    def _results(self, batch: list[Any], group: Group, run: Run) -> Iterator[Any]:
        return (self._result(sample, group, run.stats) for sample in batch)

    def _with_storage(self, clip: Clip) -> Clip:
        same = (storage := self._storage(clip)) is clip.origin.storage
        return clip if same else replace(clip, origin=replace(clip.origin, storage=storage))

    def _changed(self, storage: Storage) -> Storage:
        if self.storage_options is None and self.cache is None:
            return storage
        if (key := (storage.token, storage.cache, *storage.commits.values())) not in self._storages:
            self._storages[key] = storage.changed(self.storage_options, self.cache)
        return self._storages[key]

    def _storage(self, sample: Any) -> Storage:
        return self._changed(sample.origin.storage) if hasattr(sample, "origin") else self._default

    def _start(self, batches: list[list[Any]], run: Run) -> Group:
        samples = [sample for sample in chain.from_iterable(batches) if not isinstance(sample, Clip)]
        files: dict[tuple[str, str, bool], tuple[Storage, list[Location]]] = {}
        requests: dict[Hashable, list[_Request]] = {}
        pool = run.threads("read", self.concurrency)
        for sample in samples:
            storage, location = self._storage(sample), _location(sample)
            if _is_read_whole(location):
                requests[storage.token, location] = [
                    _Request(0, sample.size, pool.submit(_read_whole, storage, location))
                ]
            else:
                key = storage.token, location.url, isinstance(sample, File)
                files.setdefault(key, (storage, []))[1].append(location)
        for (token, url, is_member), (storage, found) in files.items():
            # The bytes between merged ranges count towards `max_bytes`, so cap them at a quarter of it.
            gap = min(4 << 10 if urls.is_local(url) else 256 << 10, self.max_bytes // 4 // len(samples))
            ranges = merge_ranges(((at.offset, at.offset + (at.size or 0)) for at in found), gap)
            requests[token, url] = [
                _Request(*r, pool.submit(_read, storage, found[0], *r, is_member)) for r in ranges
            ]
        every = list(chain.from_iterable(requests.values()))
        return Group(batches, requests, len(every), sum(end - start for start, end, _ in every))

    def _result(self, sample: Any, group: Group, stats: Stats) -> Any:
        if isinstance(sample, Clip):
            return self._with_storage(sample)
        storage, location = self._storage(sample), _location(sample)
        if _is_read_whole(location):
            content, spent = group.requests[storage.token, location][0].answer.result()
            stats.add(spent.drain())
            return replace(sample, data=bytes(content))
        requests, size = group.requests[storage.token, location.url], location.size or 0
        start, _, answer = requests[bisect.bisect_right(requests, location.offset, key=lambda r: r.start) - 1]
        block, spent = answer.result()
        stats.add(spent.drain())
        data = bytes(block[location.offset - start :][:size])
        if len(data) < size:
            raise StorageError(
                f"{location.url}: bytes {location.offset} to {location.offset + size} "
                "were requested, but the file ends before that; was it changed or truncated?"
            )
        return data if isinstance(sample, tuple) else replace(sample, data=data)


def _grouped(batches: Iterator[list[Any]], most_bytes: int) -> Iterator[list[list[Any]]]:
    """Group consecutive batches for planning, so that nearby ranges merge even across batches."""
    group: list[list[Any]] = []
    count = size = 0
    for samples in batches:
        if samples and isinstance(samples[0], Clip):
            yield [*group, samples]
            group = []
            continue
        more = sum(
            sample.size if isinstance(sample, File) else _location(sample).size or 0 for sample in samples
        )
        if group and (count >= _RANGES_PLANNED_TOGETHER or size + more > most_bytes):
            yield group
            group, count, size = [], 0, 0
        group.append(samples)
        count, size = count + max(1, len(samples)), size + more
    if group:
        yield group


def _read(
    storage: Storage, file: Location, start: int, end: int, is_member: bool
) -> tuple[memoryview, Stats]:
    verify = partial(_refuse_changed, storage, file) if is_member else lambda: None
    reader = Reader.at(storage, Location.pinned(file.url, file.file), verify=verify)
    return reader.read(start, end), reader.stats


def _is_read_whole(location: Location) -> bool:
    """Whether `location` is a loose file or a deflated member, which needs a separate request."""
    return location.size is None or location.entry is not None


def _read_whole(storage: Storage, location: Location) -> tuple[memoryview, Stats]:
    """Read a whole file or member. A loose file that has changed is read again in its current version."""
    verify = partial(_refuse_changed, storage, location) if location.entry else lambda: None
    reader = Reader.at(storage, location, read_entry=read_entry, verify=verify)
    try:
        return reader.read(0, reader.size), reader.stats
    except FileChangedError:
        reader.refresh()
        return reader.read(0, reader.size), reader.stats


def _refuse_changed(storage: Storage, archive: Location) -> None:
    """Raise if a local archive's stamp has changed: no checksum can show that a member is intact."""
    if urls.is_local(archive.url) and storage.info(archive.url) != archive.file:
        raise changed_error(archive.url)


def _location(sample: Any) -> Location:
    if isinstance(sample, tuple) and len(sample) == 3:
        url, start, end = sample
        check_int("start", start, minimum=0)
        check_int("end", end, minimum=start)
        return Location(urls.normalize(url), offset=start, size=end - start)
    if hasattr(sample, "location") and hasattr(sample, "data"):
        return sample.location  # type: ignore[no-any-return]
    raise UsageError(
        f"read_ranges got a {type(sample).__name__}: give it clips (after sample_clips), files, records, "
        "or (url, start, end) tuples"
    )
