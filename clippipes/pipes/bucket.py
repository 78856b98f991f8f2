"""Exact P×K batches from a stream, in a bounded buffer."""

import heapq
import warnings
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from clippipes.errors import ClipPipesWarning, DatasetError, check_choice, check_int
from clippipes.pipes.balance import is_unlabelled
from clippipes.pipes.items import Key, field_of
from clippipes.pipes.shard import require_one_rank
from clippipes.pipes.stage import Run, Stage, Stream, replay

WhenFull = Literal["raise", "drop"]


@dataclass(eq=False, repr=False)
class BucketByClass(Stage):
    name = "bucket_by_class"
    classes_per_batch: int
    examples_per_class: int
    key: Key
    buffer_size: int
    when_full: WhenFull

    def __post_init__(self) -> None:
        check_int("classes_per_batch", self.classes_per_batch)
        check_int("examples_per_class", self.examples_per_class)
        check_int("buffer_size", self.buffer_size, minimum=self.step_samples)
        check_choice("when_full", self.when_full, get_args(WhenFull))
        require_one_rank(self, "bucket_by_class after shard()", "bucket before shard()")

    def length(self, start: int = 0) -> None:
        return None

    @property
    def step_samples(self) -> int:
        return self.classes_per_batch * self.examples_per_class

    @property
    def has_gaps(self) -> bool:
        return False

    def identity(self) -> dict[str, Any]:
        return {
            name: int(getattr(self, name))
            for name in ("classes_per_batch", "examples_per_class", "buffer_size")
        }

    def stream(self, run: Run) -> Stream:
        self.__post_init__()  # The process group may have been made since.
        with closing(self.source.remaining(replace(run, start=0))) as items:
            yield from run.own(replay(self._batches(items, run), run, self))

    def _batches(self, items: Iterator[Any], run: Run) -> Iterator[list[Any]]:
        buckets: defaultdict[Any, deque[Any]] = defaultdict(deque)
        ready: dict[Any, None] = {}
        held = batches = dropped = dropped_in_a_row = 0
        counts = run.worker == 0  # Every worker sees the whole stream.
        for item in items:
            value = field_of(item, self.key)
            if is_unlabelled(value, self.key):
                raise DatasetError(
                    f"bucket_by_class met an unlabelled example under key={self.key!r}: filter it out"
                )
            buckets[value].append(item)
            held += 1
            if len(buckets[value]) >= self.examples_per_class:
                ready[value] = None
            if len(ready) >= self.classes_per_batch:
                chosen = heapq.nlargest(self.classes_per_batch, ready, key=lambda c: len(buckets[c]))
                held, batches, dropped_in_a_row = held - self.step_samples, batches + 1, 0
                yield [
                    item for c in chosen for item in self._take(buckets, ready, c, self.examples_per_class)
                ]
            elif held >= self.buffer_size:
                if self.when_full == "raise" or dropped_in_a_row >= self.buffer_size:
                    raise self._no_batch(f"its buffer of {self.buffer_size} is full", len(ready))
                self._take(buckets, ready, max(buckets, key=lambda c: len(buckets[c])), 1)
                held, dropped, dropped_in_a_row = held - 1, dropped + 1, dropped_in_a_row + 1
                run.stats["bucket_dropped"] += counts
                if counts and dropped == 1:
                    _warn("its buffer is full, and it is dropping examples of the largest class")
        if not batches:
            raise self._no_batch(f"its input ended after {held + dropped} examples", len(ready))
        if counts and held + dropped:
            run.stats["bucket_left_over"] += held
            _warn(f"{held} examples were left over at the end, and {dropped} dropped from a full buffer")

    def _take(
        self, buckets: dict[Any, deque[Any]], ready: dict[Any, None], value: Any, count: int
    ) -> list[Any]:
        taken = [buckets[value].popleft() for _ in range(count)]
        if len(buckets[value]) < self.examples_per_class:
            ready.pop(value, None)
        if not buckets[value]:
            del buckets[value]
        return taken

    def _no_batch(self, state: str, ready: int) -> DatasetError:
        return DatasetError(
            f"bucket_by_class cannot make a batch: {state}, and only {ready} of {self.classes_per_batch} classes "
            f"have {self.examples_per_class} examples. For input that is sorted by class, use batch_by_class, "
            "which needs no buffer. For an uneven stream, raise buffer_size or pass when_full='drop'"
        )


def _warn(message: str) -> None:
    warnings.warn(f"bucket_by_class: {message}; batch_by_class loses none", ClipPipesWarning, stacklevel=1)
