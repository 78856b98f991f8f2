"""Exact P×K batches from a stream, using a bounded buffer."""

from collections import OrderedDict, deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from clippipes.core.items import Key, as_class, field_of
from clippipes.core.run import Run, Start
from clippipes.core.runner import all_items, own_share, replay, warn_of_waste
from clippipes.core.stage import PassThrough
from clippipes.errors import (
    DatasetError,
    check_choice,
    check_int,
    warn,
)

WhenFull = Literal["raise", "drop"]


@dataclass(eq=False, repr=False)
class BucketByClass(PassThrough):
    NAME = "bucket_by_class"
    classes_per_batch: int
    examples_per_class: int
    key: Key
    buffer_size: int
    when_full: WhenFull

    def setup(self) -> None:
        check_int("classes_per_batch", self.classes_per_batch)
        check_int("examples_per_class", self.examples_per_class)
        size = int(self.classes_per_batch * self.examples_per_class)
        check_int("buffer_size", self.buffer_size, minimum=size)
        check_choice("when_full", self.when_full, get_args(WhenFull))
        stream = self.facts.stream or "bucket_by_class is a stream: move the call before bucket_by_class()"
        self.declare(stream=stream, gaps=False, batch_size=size, batched=True, balanced=True)
        self.declare(class_keys=(*self.facts.class_keys, self.key))
        self.before_pass(0)

    def before_pass(self, workers: int) -> None:
        self.facts.require_one_rank("bucket_by_class after shard()", "call bucket_by_class() before shard()")
        warn_of_waste(self, workers, "workers", "call bucket_by_class() before decode_clips()")

    def identity(self) -> dict[str, Any]:
        sizes = ("classes_per_batch", "examples_per_class", "buffer_size")
        key = None if callable(self.key) else str(self.key)
        return {**{name: int(getattr(self, name)) for name in sizes}, "key": key}

    def stream_steps(self, run: Run) -> Iterator[Any]:
        items = all_items(self.parent, replace(run, start=Start()))
        return own_share(self, replay(self._batches(items, run), run, self), run)

    def _batches(self, items: Iterator[Any], run: Run) -> Iterator[list[Any]]:
        buckets = _Buckets(self.examples_per_class)
        batches = dropped = dropped_in_a_row = 0
        counts = run.worker == 0  # Every worker sees the whole stream, so only one counts and warns.
        for item in items:
            value = as_class(field_of(item, self.key), self.key)
            if value is None:
                raise DatasetError(
                    f"bucket_by_class got an unlabelled example for key={self.key!r}: filter it out"
                )
            buckets.add(value, item)
            if len(buckets.ready) == self.classes_per_batch:
                batches, dropped_in_a_row = batches + 1, 0
                yield buckets.take_batch()
            elif buckets.held == self.buffer_size:
                if self.when_full == "raise":
                    raise self._no_batch(f"its buffer of {self.buffer_size} is full", buckets)
                if dropped_in_a_row == self.buffer_size:
                    raise self._no_batch(f"it has dropped {self.buffer_size} examples in a row", buckets)
                buckets.drop_one()
                dropped, dropped_in_a_row = dropped + 1, dropped_in_a_row + 1
                run.stats["bucket_dropped"] += counts
                if counts and dropped == 1:
                    _warn("its buffer is full, and it is dropping examples")
        if not batches:
            raise self._no_batch(f"its input ended after {buckets.held + dropped} examples", buckets)
        if counts and buckets.held + dropped:
            run.stats["bucket_left_over"] += buckets.held
            _warn(
                f"{buckets.held} examples were left over at the end, and {dropped} dropped from a full buffer"
            )

    def _no_batch(self, state: str, buckets: "_Buckets") -> DatasetError:
        return DatasetError(
            f"bucket_by_class cannot make a batch: {state}, and only {len(buckets.ready)} of "
            f"{self.classes_per_batch} classes have {self.examples_per_class} examples. For input that is "
            "sorted by class, use batch_by_class, which needs no buffer. For an imbalanced stream, increase "
            "buffer_size" + (" or pass when_full='drop'" if self.when_full == "raise" else "")
        )


class _Buckets:
    """A queue for each class. A class is `ready` when its queue holds at least `group` examples."""

    def __init__(self, group: int) -> None:
        self.held, self._group = 0, group
        self.ready: dict[Any, deque[Any]] = {}
        self._filling: OrderedDict[Any, deque[Any]] = OrderedDict()  # Least recently seen class first.

    def add(self, value: Any, item: Any) -> None:
        queue = self.ready.get(value) or self._filling.pop(value, None) or deque()
        queue.append(item)
        self.held += 1
        (self.ready if len(queue) >= self._group else self._filling)[value] = queue

    def take_batch(self) -> list[Any]:
        queues, self.ready = self.ready, {}
        batch = [queue.popleft() for queue in queues.values() for _ in range(self._group)]
        self.held -= len(batch)
        for value, queue in queues.items():
            if queue:
                (self.ready if len(queue) >= self._group else self._filling)[value] = queue
        return batch

    def drop_one(self) -> None:
        """Drop one example, but never one that a ready class needs to stay ready.

        With many classes, always dropping from the largest queue would stop any class from becoming ready.
        """
        self.held -= 1
        largest = max(self.ready.values(), key=len, default=deque())
        if len(largest) > self._group:
            largest.popleft()
            return
        value, queue = next(iter(self._filling.items()))
        queue.popleft()
        if not queue:
            del self._filling[value]


def _warn(message: str) -> None:
    warn(f"bucket_by_class: {message}; use batch_by_class to avoid losing examples")
