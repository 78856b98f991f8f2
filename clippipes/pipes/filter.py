"""Keep the items that pass a test."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from clippipes.pipes.expansion import Expansion
from clippipes.pipes.items import Key
from clippipes.pipes.shard import require_one_rank
from clippipes.pipes.stage import GAP, Plan, Run, Work
from clippipes.sampling.hashing import Ints
from clippipes.storage.local import digest


@dataclass(eq=False, repr=False)
class FilterPlan(Plan):
    """Tests each item once, when it is built, so its length is known."""

    name = "filter"
    source: Plan
    fn: Callable[[Any], Any]

    def __post_init__(self) -> None:
        passed = np.fromiter(
            (bool(self.fn(item)) for item in self.source.everything()), bool, len(self.source)
        )
        self._kept, self._expansion = np.flatnonzero(passed), Expansion(self.source, passed.astype(np.int64))
        self._fingerprint = digest(np.packbits(passed).tobytes())[:16]

    def __len__(self) -> int:
        return len(self._kept)

    def order(self, positions: Ints, epoch: int) -> Ints:
        return self._expansion.order(positions, epoch)

    def items(self, ids: Ints, epoch: int) -> Iterator[Any]:
        return self.source.items(self._kept[ids], epoch)

    def column(self, key: Key) -> Any:
        if callable(key):  # It may not be meant for the items that were left out.
            return super().column(key)
        values = self.source.column(key)
        return (
            values[self._kept] if isinstance(values, np.ndarray) else [values[i] for i in self._kept.tolist()]
        )

    def identity(self) -> dict[str, Any]:
        return {"examples": len(self), "selection": self._fingerprint}

    def stand_ins(self, item: Any, epoch: int, any_class: bool = False) -> Iterator[Any]:
        return filter(self.fn, self.source.stand_ins(item, epoch, any_class))


@dataclass(eq=False, repr=False)
class FilterStream(Work):
    name = "filter"
    fn: Callable[[Any], Any]

    def __post_init__(self) -> None:
        require_one_rank(self, "a filter after shard()", "filter before shard()")

    def length(self, start: int = 0) -> None:
        return None

    @property
    def has_gaps(self) -> bool:
        return True

    def process(self, items: Iterator[Any], run: Run) -> Iterator[Any]:
        self.__post_init__()  # The process group may have been made since.
        return (item if item is not GAP and self.fn(item) else GAP for item in items)
