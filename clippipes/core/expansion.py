"""Random access when each source item expands to any number of items: 0 or 1 for a filter, or many clips."""

import numpy as np

from clippipes.core.stage import Stage
from clippipes.sampling.hashing import Ints


class Expansion:
    """Maps the positions and ids of expanded items to the source's.

    `counts` is one count for all source items, or an array by source id. An array costs a pass over the
    source's ids in each epoch.
    """

    def __init__(self, source: Stage, counts: int | Ints) -> None:
        self._source, self._counts = source, counts
        self._ends = None if isinstance(counts, int) else np.cumsum(counts)
        self._length = len(source) * counts if isinstance(counts, int) else int(counts.sum())
        self._epoch: tuple[int, Ints, Ints] | None = None

    def __len__(self) -> int:
        return self._length

    def counts(self, source_ids: Ints) -> Ints:
        return (
            np.full(len(source_ids), self._counts)
            if isinstance(self._counts, int)
            else self._counts[source_ids]
        )

    def split(self, ids: Ints) -> tuple[Ints, Ints]:
        """Each item's source id, and its index among the items of that source item."""
        if self._ends is None:
            return ids // self._counts, ids % self._counts
        owners = np.searchsorted(self._ends, ids, "right")
        return owners, ids - self._ends[owners] + self.counts(owners)

    def ids_at(self, positions: Ints, epoch: int) -> Ints:
        if self._ends is None:
            owners, within = self.split(positions)
            return self._source.ids_at(owners, epoch) * self._counts + within
        if self._epoch is None or self._epoch[0] != epoch:
            owners = self._source.ids_at(np.arange(len(self._source)), epoch)
            self._epoch = epoch, owners, np.cumsum(self.counts(owners))
        _, owners, ends = self._epoch
        at = np.searchsorted(ends, positions, "right")
        return self._ends[owners[at]] - (ends[at] - positions)
