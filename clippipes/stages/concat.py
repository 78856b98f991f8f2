"""Several datasets, one after another."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Literal, get_args

import numpy as np

from clippipes.core.facts import Facts, merged
from clippipes.core.items import FILE, ROW, Extents, Key
from clippipes.core.plan import Plan
from clippipes.core.relabel import Relabel, check_mergeable
from clippipes.core.run import Run
from clippipes.core.stage import Stage, exactly, upstream
from clippipes.errors import UsageError, check_choice
from clippipes.sampling.hashing import Ints
from clippipes.storage.local import digest

Labels = Literal["shared", "separate"]


@dataclass(eq=False, repr=False)
class Concat(Plan):
    NAME = "concat"
    keeps_examples = True
    labels: Labels | None

    def setup(self) -> None:
        check_choice("labels", self.labels, (None, *get_args(Labels)))
        for number, parent in enumerate(self.parents):
            self._check(f"{self.stage_name}'s pipe {number}", parent)
        facts = [parent.facts for parent in self.parents]
        if self.labels is None:
            check_mergeable(self.stage_name, [_class_lists(parent) for parent in self.parents])
        elif self.labels == "separate":
            facts = [replace(own, classes=_apart(number, own)) for number, own in enumerate(facts)]
            self.declare(classes=merged(facts).classes)
        if not self.facts.balanced or any(own.class_keys != self.facts.class_keys for own in facts):
            self.declare(class_keys=())  # One dataset's keys do not apply to another's stand-ins.
        self._starts = np.cumsum([0, *map(len, self.parents)])
        first_rows = np.cumsum([0, *(own.rows or 0 for own in facts)]).tolist()
        self._relabels = [
            Relabel(own, self.facts, first_rows[n], n, self.parents[n]) for n, own in enumerate(facts)
        ]

    def _check(self, name: str, parent: Stage) -> None:
        if parent.facts.stream:
            raise UsageError(f"{name} needs random access, and {parent.facts.stream}")
        if parent.facts.ranks:
            raise UsageError(
                f"{name} is sharded already: call {self.stage_name} on the unsharded listings, then shard "
                "the result or pass it to a recipe"
            )
        if any(
            isinstance(getattr(own, "weights", None), Mapping) and own.stage_name == "mix"
            for own in upstream(parent)
        ):
            raise UsageError(
                f"{name} contains a mix with a weight schedule, whose positions would be meaningless inside "
                f"{self.stage_name}: put all the datasets in one mix"
            )
        if parent.facts.batched != self.facts.batched:
            raise UsageError(f"{name} is not batched, but another pipe is: batch all of them or none")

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
        parent, relabel = self.parents[source], self._relabels[source]
        items = exactly(parent.by_id(ids, relabel.tracing(run)), len(ids), parent)
        return (relabel(item, run.traces_labels) for item in items)

    def column_of(self, key: Key, epoch: int) -> Any:
        if key == FILE:
            return np.concatenate([parent.column_of(key, epoch) for parent in self.parents])
        if not self._has_column(key):
            return Stage.column_of(self, key, epoch)
        parts = [self._column(source, key, epoch) for source in range(len(self.parents))]
        if all(isinstance(part, np.ndarray) and part.dtype.kind in "iu" for part in parts):
            return np.concatenate(parts)
        return list(chain.from_iterable(parts))

    def _has_column(self, key: Key) -> bool:
        """Whether `key` can be read from the parents' columns, without building any items."""
        is_listed = key in ("label", "dataset_index", *self.facts.columns) and not self.facts.multi_label
        return is_listed or key == ROW or isinstance(key, Extents)

    def _column(self, source: int, key: Key, epoch: int) -> Any:
        parent = self.parents[source]
        if key == "dataset_index" and key not in self.facts.columns:
            return np.full(len(parent), source)
        if key == ROW or isinstance(key, Extents):
            column = np.asarray(parent.column_of(key, epoch), np.int64 if key == ROW else np.int32)
            return (
                column + sum(own.facts.rows or 0 for own in self.parents[:source]) if key == ROW else column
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
        """Candidates from the item's own dataset come first."""
        own = self.source_of(item)
        for source in sorted(self.sources_in_use(), key=lambda source: source != own):
            yield from self._stand_ins_of(source, item, run, any_class)

    def source_of(self, item: Any) -> int:
        last_rows = np.cumsum([parent.facts.rows or 0 for parent in self.parents])
        return int(np.searchsorted(last_rows, item.index, "right"))

    def _stand_ins_of(self, source: int, item: Any, run: Run, any_class: bool) -> Iterator[Any]:
        relabel = self._relabels[source]
        others = Stage.stand_ins(self.parents[source], item, relabel.tracing(run), any_class)
        return (relabel(other, run.traces_labels) for other in others)

    def sources_in_use(self) -> Iterable[int]:
        return range(len(self.parents))

    def _sources(self, ids: Ints) -> Ints:
        return np.searchsorted(self._starts, ids, "right") - 1


def _apart(number: int, facts: Facts) -> list[str] | None:
    return facts.classes and [f"{number}/{name}" for name in facts.classes]


def _class_lists(stage: Stage) -> list[list[str]]:
    """The stage's class list, and the class list of each dataset that was merged into it."""
    names = set(stage.facts.classes or ())
    return [own for before in upstream(stage) if (own := before.facts.classes) and names.issuperset(own)]
