"""The base of stages that keep the same examples in every epoch, in their parent's order."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clippipes.core.expansion import Expansion
from clippipes.core.items import Key, rows_of_column
from clippipes.core.plan import Plan
from clippipes.core.run import Run
from clippipes.sampling.hashing import Ints
from clippipes.storage.local import digest

_BLOCK = 1 << 20


class Subset(Plan):
    keeps_examples = True

    def keep(self, chosen: NDArray[np.bool_]) -> None:
        """Select the examples. Call this in `setup`, with a boolean mask over the parent's ids."""
        self.kept = np.empty(np.count_nonzero(chosen), np.min_scalar_type(len(chosen)))
        done = 0
        for first in range(0, len(chosen), _BLOCK):  # In blocks, to avoid an int64 array of all the ids.
            ids = first + np.flatnonzero(chosen[first : first + _BLOCK])
            self.kept[done : (done := done + len(ids))] = ids
        self._expansion = Expansion(self.parent, chosen.astype(np.int64)) if self.facts.shuffled else None
        self._fingerprint = digest(np.packbits(chosen).tobytes())[:16]

    def __len__(self) -> int:
        return len(self.kept)

    def ids_at(self, positions: Ints, epoch: int) -> Ints:
        return positions if self._expansion is None else self._expansion.ids_at(positions, epoch)

    def by_id(self, ids: Ints, run: Run) -> Iterable[Any]:
        return self.parent.by_id(self.kept[ids].astype(np.int64), run)

    def column_of(self, key: Key, epoch: int) -> Any:
        if callable(key):  # The function may fail on the items that were dropped.
            return super().column_of(key, epoch)
        return rows_of_column(self.parent.column_of(key, epoch), self.kept)

    def identity(self) -> dict[str, Any]:
        return {"examples": len(self), "selection": self._fingerprint}
