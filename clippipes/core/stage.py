"""The contract between stages.

A stage has a length, and yields the items at any positions of an epoch. So a worker computes only its own
steps, wherever `shard` is in the chain, and a checkpoint is only a position. A stage whose `facts.stream` is
set has no random access, and yields its steps in order instead.
"""

from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import fields, is_dataclass, replace
from itertools import islice
from typing import Any, Self

import numpy as np

from clippipes.core.facts import Facts, merged
from clippipes.core.items import FILE, Key, field_of, samples_in
from clippipes.core.run import GAP, Run, Start
from clippipes.core.tracing import traced
from clippipes.errors import UsageError
from clippipes.sampling.hashing import Ints, permute
from clippipes.sources.any_files import File
from clippipes.sources.videos.video import Video
from clippipes.stats import Stats


class Stage:
    parents: tuple["Stage", ...] = ()
    facts = Facts()
    keeps_examples = False
    """Whether ids are stable across epochs, if the parents' are."""

    def setup(self) -> None:
        """Called once `parent` is set. Override it to validate the parent, or to call `declare`."""

    def __len__(self) -> int:
        return len(self.parent)

    def items(self, positions: Ints, run: Run) -> Iterable[Any]:
        """Yield the items at `positions` of epoch `run.epoch`, lazily and in that order."""
        positions = np.asarray(positions, np.int64)
        if len(positions) and not 0 <= positions.min() <= positions.max() < len(self):
            raise UsageError(
                f"{self!r} has {len(self)} items, and the next stage asked for positions {positions.min()} "
                f"to {positions.max()}: fix the next stage's __len__() or items()"
            )
        items = self.by_id(self.ids_at(positions, run.epoch), run)
        return map(traced, items) if run.traces_labels else items  # A user's `Plan` gets its items here.

    def identity(self) -> dict[str, Any]:
        """This stage's settings that determine the sequence of samples, as JSON values for checkpoints."""
        return {}

    # A stage whose ids identify examples independently of their order defines these instead of `items`. It
    # can then be filtered, split and balanced once, rather than in every epoch.

    def ids_at(self, positions: Ints, epoch: int) -> Ints:
        return positions

    def by_id(self, ids: Ints, run: Run) -> Iterable[Any]:
        return self.items(ids, run)

    def column_of(self, key: Key, epoch: int) -> Any:
        """The value of `key` for every item, in id order, as an array or a list."""
        if key == FILE:
            return self.parent.column_of(key, epoch) if self.parents else np.zeros(len(self), np.int64)
        return [field_of(item, key) for item in every_item(self, epoch)]

    # The remaining methods have defaults that suit most stages.

    def resumed(self, start: Start) -> "Stage":
        """This stage without the steps before `start`."""
        skipped = min(start.position // self.facts.batch_size, len(self))
        return _Rest(skipped).after(self) if skipped else self

    def pending_at(self, start: Start, position: int, epoch: int) -> tuple[int, ...]:
        """The `Start.pending` for a checkpoint at `position`, in a pass that began at `start`."""
        return ()

    def stand_ins(self, item: Any, run: Run, any_class: bool) -> Iterator[Any]:
        """Candidates to replace the unreadable `item`, in an order that depends on it and the epoch.

        By default they are this stage's own items, so an item that the stage drops cannot come back. A stage
        may delegate to its parent only if it drops nothing, or filters the parent's candidates likewise.
        `any_class` also allows videos of other listed classes.
        """
        found = in_any_order(self, item.stand_in_key(run.epoch), run)
        return (other for other in found if any(may_replace(v, item, any_class) for v in samples_in(other)))

    def epoch_samples(self) -> int | None:
        """The number of samples in an epoch, over all ranks and before dropping or padding, if known."""
        return self.parent.epoch_samples()

    def before_pass(self, workers: int) -> None:
        """Called before each pass, once the process group is known. A `DataLoader`'s workers call it too."""

    def stream_steps(self, run: Run) -> Iterator[Any]:
        """For a stream, yield an item or a `GAP` for each of this worker's steps."""
        raise NotImplementedError

    def stream_length(self, start: Start) -> int | None:
        return None

    # Helpers for subclasses.

    @property
    def parent(self) -> "Stage":
        return self.parents[0]

    @property
    def stage_name(self) -> str:
        return getattr(type(self), "NAME", type(self).__name__)

    def declare(self, **facts: Any) -> None:
        """Declare how this stage's items differ from its parent's, as in `declare(classes=[...])`."""
        vars(self)["facts"] = replace(self.facts, **facts)

    def after(self, *parents: "Stage") -> Self:
        """A copy of this stage that reads from `parents`."""
        stage = self.with_parents(*parents)
        vars(stage)["facts"] = facts = merged([parent.facts for parent in parents])
        if parents and not stage.keeps_examples:
            stage.declare(variable=facts.variable or stage.stage_name)
        if not type(stage).__module__.startswith("clippipes."):
            stage.declare(user_code=stage.stage_name)
        stage.setup()
        return stage

    def with_parents(self, *parents: "Stage") -> Self:
        """Like `after`, for parents with the same facts as before."""
        stage = copy(self)
        vars(stage)["parents"] = parents
        return stage

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        shown = (f"{k}={getattr(v, '__qualname__', None) or repr(v)}" for k, v in settings_of(self).items())
        return f"{self.stage_name}({', '.join(shown)})"


class PassThrough(Stage):
    """A stage that only reorders or groups its parent's items, so the parent supplies the stand-ins."""

    def stand_ins(self, item: Any, run: Run, any_class: bool) -> Iterator[Any]:
        return self.parent.stand_ins(item, run, any_class)


class _Rest(Stage):
    def __init__(self, skipped: int) -> None:
        self.skipped = skipped

    def __len__(self) -> int:
        return len(self.parent) - self.skipped

    def ids_at(self, positions: Ints, epoch: int) -> Ints:
        return self.parent.ids_at(positions + self.skipped, epoch)

    def by_id(self, ids: Ints, run: Run) -> Iterable[Any]:
        return self.parent.by_id(ids, run)


def settings_of(stage: Stage) -> dict[str, Any]:
    if is_dataclass(stage):
        names = [field.name for field in fields(stage) if field.repr]
    else:
        names = [name for name in vars(stage) if name[0] != "_" and name not in ("parents", "facts")]
    return {name: value for name in names if (value := getattr(stage, name)) is not None}


def every_item(stage: Stage, epoch: int = 0) -> Iterator[Any]:
    """All of a stage's items, in id order."""
    with Run(epoch=epoch) as run:
        for ids in run.own_steps(len(stage), stage.facts.batch_size):
            yield from exactly(stage.by_id(ids, run), len(ids), stage)


def may_replace(other: Any, item: Video, any_class: bool) -> bool:
    """Whether `other` may stand in for `item`.

    It must be a different file, and a video must have the same listed class unless `any_class` is set. An
    item that is not yet a `Video` or `File` is accepted.
    """
    if not isinstance(other, Video):
        return not isinstance(other, File) or other.file_key != item.file_key
    return other.file_key != item.file_key and (any_class or other.listed_class == item.listed_class)


def in_any_order(stage: Stage, key: int, run: Run) -> Iterator[Any]:
    """The epoch's items, shuffled by `key` where there is random access."""
    if not stage.facts.stream:
        for first in range(0, len(stage), 256):
            yield from stage.by_id(
                permute(np.arange(first, min(first + 256, len(stage))), len(stage), key), run
            )
    elif not next(upstream(stage)).facts.stream:  # A foreign iterable cannot be run twice at once.
        again = replace(run.whole(), start=Start(), stats=Stats())
        yield from (item for item in stage.stream_steps(again) if item is not GAP)


def exactly(items: Iterable[Any], count: int, stage: Stage) -> Iterator[Any]:
    """Yield `items`, and raise unless there are `count`. A wrong count would shift every later sample."""
    items, found = iter(items), 0
    for found, item in enumerate(islice(items, count), 1):  # noqa: B007
        yield item
    if found < count or any(True for _ in items):
        raise UsageError(
            f"{stage!r}, or a stage before it, gave {found if found < count else 'more'} items for {count} "
            "positions: items() must yield exactly one item for each position"
        )


def upstream(stage: Stage) -> Iterator[Stage]:
    """Yield `stage` and every stage before it, sources first."""
    for parent in stage.parents:
        yield from upstream(parent)
    yield stage


def seeds_of(stage: Stage) -> list[str]:
    return [str(before.seed) for before in upstream(stage) if hasattr(before, "seed")]


def sequence_of(stage: Stage) -> list[dict[str, Any]]:
    """The identities of `stage` and the stages before it, which determine the global sequence of samples."""
    before = [entry for parent in stage.parents for entry in sequence_of(parent)]
    return [*before, {"stage": stage.stage_name, **known}] if (known := stage.identity()) else before
