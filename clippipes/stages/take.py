"""The first items of each epoch."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np

from clippipes.core.items import FILE, Key
from clippipes.core.map import Map
from clippipes.core.plan import Plan
from clippipes.core.ranks import Ranks
from clippipes.core.run import Run, Start
from clippipes.core.runner import all_items, items_left, own_share, steps
from clippipes.core.stage import Stage
from clippipes.sampling.hashing import Ints


@dataclass(eq=False, repr=False)
class Take(Plan):
    NAME = "take"
    count: int

    @property
    def keeps_examples(self) -> bool:  # type: ignore[override]
        return not self.parent.facts.shuffled

    def __len__(self) -> int:
        return min(self.count, len(self.parent))

    def items(self, positions: Ints, run: Run) -> Iterable[Any]:
        return self.parent.items(positions, run)

    def stand_ins(self, item: Any, run: Run, any_class: bool) -> Iterator[Any]:
        return _taken_first(self, item, run, any_class)

    def column_of(self, key: Key, epoch: int) -> Any:
        column = super().column_of(key, epoch)
        return column[self.parent.ids_at(np.arange(len(self)), epoch)] if key == FILE else column

    def epoch_samples(self) -> int | None:
        return _at_most(self.parent.epoch_samples(), len(self) * self.facts.batch_size)


@dataclass(eq=False, repr=False)
class TakeSteps(Map):
    """After `shard`, or in a stream: `count` steps on each rank."""

    NAME = "take"
    count: int
    ranks: Ranks | None = field(repr=False)

    def setup(self) -> None:
        self.declare(gaps=False)

    def __len__(self) -> int:
        # A later stage may have moved the shard past this one.
        sharers = self.ranks.resolve()[1] if self.ranks and not self.facts.ranks else 1
        return min(self.count * sharers, len(self.parent))

    def apply(self, item: Any) -> Any:
        return item

    def resumed(self, start: Start) -> Stage:
        return replace(self, count=self._left(start)).after(self.parent.resumed(start))

    def stand_ins(self, item: Any, run: Run, any_class: bool) -> Iterator[Any]:
        return _taken_first(self, item, run, any_class)

    def identity(self) -> dict[str, Any]:
        return {"length": len(self)} if self.ranks and not self.facts.ranks else {}

    def epoch_samples(self) -> int | None:
        return _at_most(self.parent.epoch_samples(), self.count * self.facts.step_samples)

    def stream_length(self, start: Start) -> int | None:
        return _at_most(items_left(self.parent, start), self._left(start))

    def stream_steps(self, run: Run) -> Iterator[Any]:
        if self.parent.facts.gaps:
            return own_share(self, islice(all_items(self.parent, run), self._left(run.start)), run)
        return islice(steps(self.parent, run), sum(map(len, run.own_steps(self._left(run.start), 1))))

    def _left(self, start: Start) -> int:
        return max(0, self.count - start.position // self.facts.step_samples)


def _taken_first(stage: Stage, item: Any, run: Run, any_class: bool) -> Iterator[Any]:
    """Stand-ins from the items taken. After a shuffle nothing is held out, so the other items follow."""
    yield from Stage.stand_ins(stage, item, run, any_class)
    if stage.facts.shuffled:
        yield from stage.parent.stand_ins(item, run, any_class)


def _at_most(known: int | None, most: int) -> int | None:
    return None if known is None else min(known, most)
