"""Random access where each source item gives any number of items: none or one in a filter, several clips."""

import numpy as np

from clippipes.core.stage import Stage
from clippipes.sampling.hashing import Ints


class Expansion:
    """`counts` is one number for all source items, or one for each, which costs a pass over them an epoch."""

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
        """Each item's source id, and its number among that source item's."""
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
