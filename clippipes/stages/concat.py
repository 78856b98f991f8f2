"""Several datasets, one after another."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from clippipes.core.items import EXTENT, Key
from clippipes.core.plan import Plan, search_for_stand_ins
from clippipes.core.relabel import Relabel
from clippipes.core.run import Run
from clippipes.core.stage import Stage, exactly
from clippipes.errors import (
    UsageError,
    warn,
)
from clippipes.labels.classes import ClassFinder
from clippipes.labels.rows import examples
from clippipes.sampling.hashing import Ints
from clippipes.storage.local import digest


class Concat(Plan):
    NAME = "concat"
    keeps_examples = True

    def setup(self) -> None:
        for number, parent in enumerate(self.parents):
            self._check(f"{self.stage_name}'s pipe {number}", parent)
        for alike in ClassFinder(self.facts.classes or []).lookalikes()[:1]:
            if not any(set(alike) <= set(parent.facts.classes or ()) for parent in self.parents):
                message = (
                    f"{self.stage_name}: the classes {examples(alike)} differ only in spelling, and stay "
                    "apart; to merge them, list both datasets with the same classes="
                )
                warn(message)
        self._starts = np.cumsum([0, *map(len, self.parents)])
        first_rows = np.cumsum([0, *(parent.facts.rows or 0 for parent in self.parents)]).tolist()
        self._relabels = [
            Relabel(parent.facts, self.facts, first_rows[number], number)
            for number, parent in enumerate(self.parents)
        ]

    def _check(self, name: str, parent: Stage) -> None:
        if parent.facts.stream:
            raise UsageError(f"{name} needs random access, and {parent.facts.stream}")
        if parent.facts.ranks:
            raise UsageError(
                f"{name} is sharded already: {self.stage_name} the listings, and then shard the result or "
                "give it to a recipe"
            )
        if parent.facts.batched != self.facts.batched:
            raise UsageError(f"{name} has single items, and another has batches: batch all of them or none")

    def __len__(self) -> int:
        return int(self._starts[-1])

    def ids_at(self, positions: Ints, epoch: int) -> Ints:
        sources, ids = self._sources(positions), positions.copy()
        for source in np.unique(sources).tolist():
            own, first = sources == source, self._starts[source]
            ids[own] = first + self.parents[source].ids_at(positions[own] - first, epoch)
        return ids

    def by_id(self, ids: Ints, run: Run) -> Iterator[Any]:
        sources = self._sources(ids)
        streams = {
            n: self.of_source(n, ids[sources == n] - self._starts[n], run)
            for n in np.unique(sources).tolist()
        }
        return (next(streams[source]) for source in sources.tolist())

    def of_source(self, source: int, ids: Ints, run: Run) -> Iterator[Any]:
        parent = self.parents[source]
        return map(self._relabels[source], exactly(parent.by_id(ids, run), len(ids), parent))

    def column_of(self, key: Key, epoch: int) -> Any:
        if key not in ("label", "dataset_index", EXTENT, *self.facts.columns) or self.facts.multi_label:
            return Stage.column_of(self, key, epoch)
        parts = [self._column(source, key, epoch) for source in range(len(self.parents))]
        if all(isinstance(part, np.ndarray) and part.dtype.kind in "iu" for part in parts):
            return np.concatenate(parts)
        return list(chain.from_iterable(parts))

    def _column(self, source: int, key: Key, epoch: int) -> Any:
        parent = self.parents[source]
        if key == "dataset_index":
            return np.full(len(parent), source)
        if key == EXTENT:
            first_row = sum(before.facts.rows or 0 for before in self.parents[:source])
            return np.asarray(parent.column_of(key, epoch), np.int64).reshape(-1, 5) + np.array(
                [0, 0, 0, 0, first_row]
            )
        if key != "label":
            return parent.column_of(key, epoch) if key in parent.facts.columns else [None] * len(parent)
        labels, relabel = parent.column_of(key, epoch), self._relabels[source].label
        return relabel(labels) if isinstance(labels, np.ndarray) else list(map(relabel, labels))

    def identity(self) -> dict[str, Any]:
        lengths, classes = np.diff(self._starts).tolist(), digest(self.facts.classes)[:16]
        return {
            "lengths": lengths,
            "batch_sizes": [p.facts.batch_size for p in self.parents],
            "classes": classes,
        }

    def epoch_samples(self) -> int | None:
        return sum(parent.epoch_samples() or 0 for parent in self.parents)

    def stand_ins(self, item: Any, run: Run, any_class: bool) -> Iterator[Any]:
        """Those of the item's own dataset come first."""
        last_rows = np.cumsum([parent.facts.rows or 0 for parent in self.parents])
        own = int(np.searchsorted(last_rows, item.index, "right"))
        for source in sorted(self.sources_in_use(), key=lambda source: source != own):
            parent = self.parents[source]
            yield from map(self._relabels[source], search_for_stand_ins(parent, item, run, any_class))

    def sources_in_use(self) -> Iterable[int]:
        return range(len(self.parents))

    def _sources(self, ids: Ints) -> Ints:
        return np.searchsorted(self._starts, ids, "right") - 1
