"""Group items into lists."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from clippipes.errors import check_int
from clippipes.pipes.items import chunks
from clippipes.pipes.stage import Plan, Run, Stage, Stream
from clippipes.sampling.hashing import Ints


@dataclass(eq=False, repr=False)
class Batching(Stage):
    name = "batch"
    batch_size: int
    drop_last: bool

    def __post_init__(self) -> None:
        check_int("batch_size", self.batch_size)

    @property
    def step_samples(self) -> int:
        return int(self.source.step_samples * self.batch_size)

    @property
    def samples(self) -> int | None:
        return self.source.samples  # type: ignore[no-any-return]

    def _batches(self, items: int) -> int:
        return items // self.batch_size if self.drop_last else -(-items // self.batch_size)


class BatchPlan(Batching, Plan):
    def __len__(self) -> int:
        return self._batches(len(self.source))

    @property
    def fixed(self) -> bool:
        return False

    def items(self, ids: Ints, epoch: int) -> Iterator[list[Any]]:
        positions = ids[:, None] * self.batch_size + np.arange(self.batch_size)
        real = positions < len(self.source)
        items = self.source.take(positions[real], epoch)
        return (next(chunks(items, size)) for size in real.sum(axis=1).tolist())

    def resumed(self, start: int, world_size: int = 1) -> Plan:
        return replace(self, source=self.source.resumed(start))


class BatchStream(Batching):
    def length(self, start: int = 0) -> int | None:
        items = None if self.source.has_gaps else self.source.length(start)
        return None if items is None else self._batches(items)

    @property
    def has_gaps(self) -> bool:
        return False

    def stream(self, run: Run) -> Stream:
        # A worker takes a whole batch's turns, unless gaps hide where batches begin.
        shared = self.source.has_gaps
        source = (
            self.source.remaining(run)
            if shared
            else self.source.stream(replace(run, turn=run.turn * self.batch_size))
        )
        with closing(source):
            batches = (
                b for b in chunks(source, self.batch_size) if len(b) == self.batch_size or not self.drop_last
            )
            yield from run.own(batches) if shared else batches
