"""Apply a function to each item."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from clippipes.pipes.stage import GAP, Plan, Run, Work
from clippipes.sampling.hashing import Ints


@dataclass(eq=False, repr=False)
class MapPlan(Plan):
    name = "map"
    source: Plan
    fn: Callable[[Any], Any]

    def __len__(self) -> int:
        return len(self.source)

    def order(self, positions: Ints, epoch: int) -> Ints:
        return self.source.order(positions, epoch)

    def items(self, ids: Ints, epoch: int) -> Iterator[Any]:
        return (self.fn(item) for item in self.source.items(ids, epoch))

    def resumed(self, start: int, world_size: int = 1) -> Plan:
        return replace(self, source=self.source.resumed(start, world_size))

    @property
    def samples(self) -> int | None:
        return self.source.samples

    def stand_ins(self, item: Any, epoch: int, any_class: bool = False) -> Iterator[Any]:
        others = self.source.stand_ins(item, epoch, any_class)
        if self.source.step_samples == 1:
            return map(self.fn, others)
        return (mapped for other in others for mapped in self.fn([other]))


@dataclass(eq=False, repr=False)
class MapStream(Work):
    name = "map"
    fn: Callable[[Any], Any]

    def process(self, items: Iterator[Any], run: Run) -> Iterator[Any]:
        return (item if item is GAP else self.fn(item) for item in items)
