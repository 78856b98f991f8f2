"""Group items into lists."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from clippipes.core.items import chunks
from clippipes.core.run import Run, Start
from clippipes.core.runner import all_items, items_left, own_share, steps, warn_of_waste
from clippipes.core.stage import PassThrough, Stage, exactly
from clippipes.errors import (
    check_int,
)
from clippipes.sampling.hashing import Ints


@dataclass(eq=False, repr=False)
class Batch(PassThrough):
    NAME = "batch"
    batch_size: int
    drop_last: bool
    _first_id, _id_step = 0, 1

    def setup(self) -> None:
        check_int("batch_size", self.batch_size)
        self.declare(batch_size=int(self.facts.batch_size * self.batch_size), batched=True, gaps=False)

    def __len__(self) -> int:
        return self._batches(len(self.parent))

    def ids_at(self, positions: Ints, epoch: int) -> Ints:
        return self._first_id + positions * self._id_step

    def by_id(self, ids: Ints, run: Run) -> Iterator[list[Any]]:
        numbers = (ids - self._first_id) // self._id_step
        positions = numbers[:, None] * self.batch_size + np.arange(self.batch_size)
        real = positions < len(self.parent)
        items = exactly(self.parent.items(positions[real], run), int(real.sum()), self.parent)
        return (list(islice(items, size)) for size in real.sum(axis=1).tolist())

    def resumed(self, start: Start) -> Stage:
        """Ids still number the batches of the whole epoch over all ranks, since they seed a later `map`."""
        rest = self.with_parents(self.parent.resumed(start._replace(world_size=1)))
        rank, rest._id_step = self.facts.ranks.resolve() if self.facts.ranks else (0, 1)
        rest._first_id = start.position // self.facts.batch_size + rank
        return rest

    def stream_length(self, start: Start) -> int | None:
        items = items_left(self.parent, start)
        return None if items is None else self._batches(items)

    def stream_steps(self, run: Run) -> Iterator[Any]:
        if self.parent.facts.gaps:  # Gaps hide the batch boundaries, so each worker must read every item.
            return own_share(self, self._lists(all_items(self.parent, run)), run)
        return self._lists(steps(self.parent, replace(run, turn=run.turn * self.batch_size)))

    def before_pass(self, workers: int) -> None:
        if self.parent.facts.gaps:
            warn_of_waste(self, workers, "workers", "filter or batch before decode_clips()")

    def _lists(self, items: Iterator[Any]) -> Iterator[list[Any]]:
        return (b for b in chunks(items, self.batch_size) if len(b) == self.batch_size or not self.drop_last)

    def _batches(self, items: int) -> int:
        return items // self.batch_size if self.drop_last else -(-items // self.batch_size)
