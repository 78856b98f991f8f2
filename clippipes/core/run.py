"""One worker's pass over one epoch: its start, its share of the steps, its threads and its statistics."""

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

_CHUNK_SAMPLES = 16384  # Planned at once: amortises numpy's overhead without delaying the first batch.


class Gap(Enum):
    GAP = 0


GAP = Gap.GAP
"""A placeholder for a step whose item was dropped, so that steps can still be counted and kept in order."""


class Start(NamedTuple):
    """Where in an epoch a pass begins."""

    position: int = 0
    """The number of samples that all ranks together have delivered."""
    pending: tuple[int, ...] = ()
    """The samples still to be delivered, if ranks stopped part-way through the results of a `flat_map`.

    With `same_shape_across_ranks`, the number of batches that each bucket has delivered.
    """
    world_size: int = 1
    """Set by `shard`, for the stages before it."""


@dataclass(frozen=True, kw_only=True)
class Run:
    """One worker's pass. Workers take turns of `turn` steps. Leaving a `with` block stops its threads."""

    epoch: int
    start: Start = field(default_factory=Start)
    worker: int = 0
    workers: int = 1
    turn: int = 1
    padding: bool = False
    """Whether the requested items are only padding for the last step."""
    traces_labels: bool = False
    """Whether to mark labels, so that `concat` can find and renumber them after user code."""
    cut_by: str | None = None
    """For error messages, a wrapper that may drop some of the items by position."""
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
        """A thread pool that lasts for the pass. Stages that ask for the same name and count share a pool."""
        if (name, count) not in self._pools:
            self._pools[name, count] = self._exits.enter_context(thread_pool(count, name))
        return self._pools[name, count]

    def whole(self) -> "Run":
        """The same pass as a single worker, for a stage that must see every step."""
        return replace(self, worker=0, workers=1, turn=1)

    def own(self, items: Iterable[Any]) -> Iterator[Any]:
        return (item for step, item in enumerate(items) if step // self.turn % self.workers == self.worker)

    def own_steps(self, steps: int, samples_each: int) -> Iterator[Ints]:
        """Yield this worker's share of `range(steps)`, in chunks."""
        chunk = max(1, min(steps, _CHUNK_SAMPLES // samples_each))
        for first in range(0, steps, chunk):
            turns, within = np.divmod(np.arange(first, first + chunk), self.turn)
            own = (turns * self.workers + self.worker) * self.turn + within
            if own[0] >= steps:
                return
            yield own[own < steps]
