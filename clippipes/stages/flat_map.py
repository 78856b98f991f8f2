"""Turn each item into a fixed number of items."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import groupby, islice
from typing import Any

import numpy as np

from clippipes.core.items import FILE, Key
from clippipes.core.plan import Plan
from clippipes.core.run import Run, Start
from clippipes.core.runner import all_items, items_left, own_share, warn_of_waste
from clippipes.core.seeding import seeded
from clippipes.core.tracing import traced
from clippipes.errors import (
    UsageError,
    check_callable,
    check_int,
)
from clippipes.sampling.hashing import Ints, key_of


@dataclass(eq=False, repr=False)
class FlatMap(Plan):
    NAME = "flat_map"
    fn: Callable[[Any], Iterable[Any]]
    count: int
    seed: int | None

    @property
    def keeps_examples(self) -> bool:  # type: ignore[override]
        return self.seed is None

    def setup(self) -> None:
        check_callable("fn", self.fn)
        check_int("count", self.count)
        if self.seed is not None:
            check_int("seed", self.seed, minimum=0)
        self.declare(batch_size=1, batched=False, gaps=False, user_code=self.NAME)

    def __len__(self) -> int:
        return len(self.parent) * self.count

    def ids_at(self, positions: Ints, epoch: int) -> Ints:
        return self.parent.ids_at(positions // self.count, epoch) * self.count + positions % self.count

    def by_id(self, ids: Ints, run: Run) -> Iterator[Any]:
        neighbours = [(owner, list(own)) for owner, own in groupby(ids.tolist(), lambda n: n // self.count)]
        items = self.parent.by_id(np.array([owner for owner, _ in neighbours], np.int64), run)
        for item, (owner, own) in zip(items, neighbours, strict=True):
            results = self._results(item, owner, run)
            yield from (results[number % self.count] for number in own)

    def column_of(self, key: Key, epoch: int) -> Any:
        column = super().column_of(key, epoch)
        return np.repeat(column, self.count) if key == FILE else column

    def identity(self) -> dict[str, Any]:
        # After a stream is sharded, each rank counts its results independently.
        return {"count": int(self.count), "step_samples": self.parent.facts.step_samples}

    def epoch_samples(self) -> int | None:
        return None if self.facts.stream else len(self)

    def stream_length(self, start: Start) -> int | None:
        done, before = self._split(start)
        items = items_left(self.parent, before)
        return None if items is None else max(0, items * self.count - done % self.count)

    def stream_steps(self, run: Run) -> Iterator[Any]:
        done, before = self._split(run.start)
        rank, world_size = self.facts.ranks.resolve() if self.facts.ranks else (0, 1)
        items = enumerate(all_items(self.parent, replace(run, start=before)), done // self.count)
        results = (result for n, item in items for result in self._results(item, n * world_size + rank, run))
        return own_share(self, islice(results, done % self.count, None), run)

    def before_pass(self, workers: int) -> None:
        if self.facts.stream:
            warn_of_waste(self, workers, "workers", "keep random access up to flat_map(), or use no workers")

    def _split(self, start: Start) -> tuple[int, Start]:
        """The number of steps done, and the start of the parent item that the next step comes from."""
        done = start.position // self.facts.step_samples
        return done, Start(done // self.count * self.parent.facts.step_samples)

    def _results(self, item: Any, key: int, run: Run) -> list[Any]:
        with nullcontext() if self.seed is None else seeded(key_of(self.seed, run.epoch, "flat_map", key)):
            found = self.fn(traced(item) if run.traces_labels else item)
            several = isinstance(found, Iterable) and not isinstance(found, Mapping | str | bytes)
            results = list(islice(found, self.count + 1)) if several else []
        if len(results) != self.count:
            gave = f"{min(len(results), self.count)}{' and more' * (len(results) > self.count)}"
            raise UsageError(
                f"flat_map's function returned {gave if several else f'a {type(found).__name__}'} for an "
                f"item: return a list of count={self.count} items, so that the pipe has a len()"
            )
        return results
