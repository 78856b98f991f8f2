"""One worker's pass over one epoch: where it starts, whose turn a step is, and its threads and counts."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, NamedTuple, Self

import numpy as np

from clippipes.core.failures import FailureReport
from clippipes.core.head_start import HeadStart
from clippipes.process import thread_pool
from clippipes.sampling.hashing import Ints
from clippipes.stats import Stats

_CHUNK_SAMPLES = 16384  # Planned at once: enough to hide numpy's overhead, too few to delay the first batch.


class Gap(Enum):
    GAP = 0


GAP = Gap.GAP
"""Stands for a step whose item was dropped, so that steps can still be counted and kept in order."""


class Start(NamedTuple):
    """Where in an epoch a pass begins."""

    position: int = 0
    """The samples that all ranks together have delivered."""
    pending: tuple[int, ...] = ()
    """Samples that are still due, where ranks stopped part-way through the results of a `flat_map`.

    With `same_shape_across_ranks`, the batches that each bucket has given.
    """
    world_size: int = 1
    """Set by `shard`, for the stages before it."""


@dataclass(frozen=True, kw_only=True)
class Run:
    """Workers take turns at `turn` steps each. Leaving its `with` block ends its threads."""

    epoch: int
    start: Start = field(default_factory=Start)
    worker: int = 0
    workers: int = 1
    turn: int = 1
    padding: bool = False
    """Whether the items asked for only pad the last step."""
    traces_labels: bool = False
    """Whether labels must be found again after the user's code, since `concat` will renumber them."""
    cut_by: str | None = None
    """A wrapper that leaves out some of the items, perhaps by their position."""
    head_start: HeadStart | None = None
    stats: Stats = field(default_factory=Stats)
    report: Callable[[FailureReport], None] = lambda _: None
    _pools: dict[tuple[str, int], ThreadPoolExecutor] = field(default_factory=dict)
    _exits: ExitStack = field(default_factory=ExitStack)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self.head_start is not None:
            self.head_start.cancel()
        self._pools.clear()
        self._exits.close()

    def threads(self, name: str, count: int) -> ThreadPoolExecutor:
        """A pool that lasts for the pass. Stages that ask for the same one share it."""
        if (name, count) not in self._pools:
            self._pools[name, count] = self._exits.enter_context(thread_pool(count, name))
        return self._pools[name, count]

    def whole(self) -> "Run":
        """The same pass with every step, for a stage that must see them all."""
        return replace(self, worker=0, workers=1, turn=1)

    def own(self, items: Iterable[Any]) -> Iterator[Any]:
        return (item for step, item in enumerate(items) if step // self.turn % self.workers == self.worker)

    def own_steps(self, steps: int, samples_each: int) -> Iterator[Ints]:
        """This worker's steps among `steps`, in chunks."""
        chunk = max(1, min(steps, _CHUNK_SAMPLES // samples_each))
        for first in range(0, steps, chunk):
            turns, within = np.divmod(np.arange(first, first + chunk), self.turn)
            own = (turns * self.workers + self.worker) * self.turn + within
            if own[0] >= steps:
                return
            yield own[own < steps]
