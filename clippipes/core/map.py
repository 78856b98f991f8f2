"""`Map`: a stage that yields one item for each item of its parent."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

from clippipes.core.run import GAP, Run, Start
from clippipes.core.runner import steps, steps_left
from clippipes.core.seeding import seeded
from clippipes.core.stage import Stage
from clippipes.core.tracing import traced
from clippipes.errors import UsageError
from clippipes.sampling.hashing import Ints, key_of


class Map(Stage):
    """Base class for a stage that transforms each item. Subclass it, and add an instance with `Pipe.then`.

    The stage runs only in the rank and worker that own the item. A subclass defines:

    - `apply(item)`, which returns the new item.
    - Optionally `setup()`, which is called once `parent` is set. In it, `self.declare(classes=[...])` sets
      new class names.

    Attributes:
        seed: Optional. If it is set and not None, each call of `apply` is seeded as in `Pipe.map`.
        parent: The previous stage, which has `len()` and `items(positions, run)`.

    Example:
        >>> class Scale(cp.Map):
        ...     def __init__(self, factor):
        ...         self.factor = factor
        ...     def apply(self, item):
        ...         return item * self.factor
        >>> list(cp.Pipe([1, 2]).then(Scale(10)))
        [10, 20]
    """

    def apply(self, item: Any) -> Any:
        """Return the transformed item. `item` is a list after `batch`, and a dict after `collate_clips`."""
        raise UsageError(f"{self.stage_name} is a cp.Map with no apply(self, item): define it")

    def process(self, items: Iterable[Any], run: Run) -> Iterator[Any]:
        items = map(traced, items) if run.traces_labels else items
        return (item if item is GAP else self.apply(item) for item in items)

    @property
    def keeps_examples(self) -> bool:  # type: ignore[override]
        return getattr(self, "seed", None) is None

    def ids_at(self, positions: Ints, epoch: int) -> Ints:
        return self.parent.ids_at(positions, epoch)

    def by_id(self, ids: Ints, run: Run) -> Iterator[Any]:
        return self._mapped(self.parent.by_id(ids, run), ids.tolist(), run)

    def resumed(self, start: Start) -> Stage:
        return self.with_parents(self.parent.resumed(start))

    def stand_ins(self, item: Any, run: Run, any_class: bool) -> Iterator[Any]:
        if self.facts.batched:  # `apply` expects whole batches, and may drop some of their samples.
            return super().stand_ins(item, run, any_class)
        keys = (key_of("stand-in", item.index, number) for number in count())
        return self._mapped(self.parent.stand_ins(item, run, any_class), keys, run)

    def stream_steps(self, run: Run) -> Iterator[Any]:
        rank, world_size = self.facts.ranks.resolve() if self.facts.ranks else (0, 1)
        first = run.start.position // self.facts.batch_size * (world_size if self.facts.wrapped else 1)
        return self._mapped(steps(self.parent, run), run.own(count(first + rank, world_size)), run)

    def stream_length(self, start: Start) -> int | None:
        return steps_left(self.parent, start)

    def _mapped(self, items: Iterable[Any], keys: Iterable[int], run: Run) -> Iterator[Any]:
        if (seed := getattr(self, "seed", None)) is None:
            yield from self.process(items, run)
            return
        for item, key in zip(items, keys, strict=False):
            with seeded(key_of(seed, run.epoch, "map", key)):
                [result] = self.process([item], run)
            yield result


class BatchMap(Map):
    """A `Map` that receives every item as a list of samples, and may prefetch. A gap is an empty list."""

    keeps_examples = False

    def process_batches(self, batches: Iterator[list[Any]], run: Run) -> Iterator[list[Any]]:
        raise NotImplementedError

    def stand_ins(self, item: Any, run: Run, any_class: bool) -> Iterator[Any]:
        return self.process(self.parent.stand_ins(item, run, any_class), run)

    def process(self, items: Iterable[Any], run: Run) -> Iterator[Any]:
        were_lists: deque[bool] = deque()

        def as_list(item: Any) -> list[Any]:
            were_lists.append(isinstance(item, list))
            return item if were_lists[-1] else [] if item is GAP else [item]

        for samples in self.process_batches(map(as_list, items), run):
            was_list = were_lists.popleft()
            yield GAP if not samples and self.facts.gaps else samples if was_list else samples[0]
