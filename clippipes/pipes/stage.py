"""The contract between stages.

A `Plan` is random-access, so a worker computes only its own share. Any other stage is a stream, which
yields exactly one thing for each step that the `Run` gives it. Both start from a position counted in
samples of the global sequence, which is all that a checkpoint holds.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, fields, replace
from enum import Enum
from itertools import islice
from typing import Any, ClassVar, TypeVar

import numpy as np

from clippipes.errors import ClipPipesWarning
from clippipes.pipes.failures import Failure
from clippipes.pipes.items import Key, field_of
from clippipes.sampling.hashing import Ints
from clippipes.stats import Stats
from clippipes.storage.store import Storage

S = TypeVar("S", bound="Stage")
Stream = Generator[Any, None, None]

_CHUNK_SAMPLES = 16384  # Planned at once: enough to hide numpy's overhead, too few to delay the first batch.


class Gap(Enum):
    GAP = 0


GAP = Gap.GAP
"""Stands for a step whose item was dropped, so that steps can still be counted and kept in order."""


@dataclass(frozen=True, kw_only=True)
class Run:
    """One worker's pass over one epoch. Workers take turns at `turn` steps each."""

    epoch: int
    start: int = 0
    worker: int = 0
    workers: int = 1
    turn: int = 1
    stats: Stats = field(default_factory=Stats)
    report: Callable[[Failure], None] | None = None
    """Takes failures to another process. Without it, a stage records them itself."""

    def whole(self) -> "Run":
        return replace(self, worker=0, workers=1, turn=1)

    def own(self, items: Iterable[Any]) -> Iterator[Any]:
        return (item for step, item in enumerate(items) if step // self.turn % self.workers == self.worker)

    def own_steps(self, steps: int, samples_each: int) -> Iterator[Ints]:
        """This worker's steps among `steps`, in chunks."""
        chunk = max(1, _CHUNK_SAMPLES // samples_each)
        for first in range(0, steps, chunk):
            turns, within = np.divmod(np.arange(first, first + chunk), self.turn)
            own = (turns * self.workers + self.worker) * self.turn + within
            if own[0] >= steps:
                return
            yield own[own < steps]


@dataclass(eq=False, repr=False)
class Stage(ABC):
    """A stage's dataclass fields are its settings. What it does not define, it inherits from its source."""

    name: ClassVar[str]
    source: Any

    @abstractmethod
    def stream(self, run: Run) -> Stream: ...

    def length(self, start: int = 0) -> int | None:
        """This rank's steps from sample `start` on, if they are known."""
        return self.source.length(start) if self.source is not None else None

    @property
    def step_samples(self) -> int:
        """How far one step moves the position in the global sequence."""
        return self.source.step_samples if self.source is not None else 1

    @property
    def samples(self) -> int | None:
        """The samples in an epoch, over all ranks and before any are dropped or padded, if known."""
        return self.source.samples if self.source is not None else None

    @property
    def has_gaps(self) -> bool:
        return self.source is not None and bool(self.source.has_gaps)

    @property
    def classes(self) -> list[str] | None:
        return self.source.classes if self.source is not None else None

    @property
    def storage(self) -> Storage:
        return self.source.storage if self.source is not None else Storage()

    def identity(self) -> dict[str, Any]:
        """This stage's own part in fixing the global sequence, as JSON values."""
        return {}

    def stand_ins(self, item: Any, epoch: int, any_class: bool = False) -> Iterator[Any]:
        """Other samples of the same class as `item`, in an order that depends on it and the epoch alone."""
        return self.source.stand_ins(item, epoch, any_class) if self.source is not None else iter(())

    def remaining(self, run: Run) -> Stream:
        """Every item from `run.start` on, with no gaps: for a stage that must see them all."""
        if not self.has_gaps:
            yield from self.stream(run.whole())
            return
        with closing(self.stream(replace(run.whole(), start=0))) as stream:
            yield from replay((item for item in stream if item is not GAP), run, self)

    def chain(self) -> list["Stage"]:
        return [*(self.source.chain() if self.source is not None else ()), self]

    def find(self, kind: type[S]) -> S | None:
        return next((stage for stage in reversed(self.chain()) if isinstance(stage, kind)), None)

    def sequence(self) -> list[dict[str, Any]]:
        """All that fixes the global sequence of samples."""
        return [{"stage": stage.name, **known} for stage in self.chain() if (known := stage.identity())]

    def __repr__(self) -> str:
        shown = {f.name: getattr(self, f.name) for f in fields(self)[1:] if f.repr}
        settings = (
            f"{k}={getattr(v, '__qualname__', None) or repr(v)}" for k, v in shown.items() if v is not None
        )
        return f"{self.name}({', '.join(settings)})"


class Plan(Stage):
    """Items have ids, range(len(self)). An epoch puts the ids in some order."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def items(self, ids: Ints, epoch: int) -> Iterator[Any]: ...

    def order(self, positions: Ints, epoch: int) -> Ints:
        return positions

    def take(self, positions: Ints, epoch: int) -> Iterator[Any]:
        return self.items(self.order(positions, epoch), epoch)

    @property
    def fixed(self) -> bool:
        """Whether an id is the same example in every epoch. It is not for batches, or weighted draws."""
        return self.source is None or bool(self.source.fixed)

    def column(self, key: Key) -> Sequence[Any] | Any:
        """`key` of every item, by id."""
        return [field_of(item, key) for item in self.everything()]

    def everything(self) -> Iterator[Any]:
        for ids in Run(epoch=0).own_steps(len(self), self.step_samples):
            yield from self.items(ids, 0)

    def resumed(self, start: int, world_size: int = 1) -> "Plan":
        """The plan from sample `start` on, for `world_size` ranks."""
        return _Rest(self, min(start // self.step_samples, len(self))) if start else self

    def length(self, start: int = 0) -> int:
        return len(self.resumed(start))

    @property
    def samples(self) -> int | None:
        return len(self) * self.step_samples

    def stream(self, run: Run) -> Stream:
        plan = self.resumed(run.start)
        for positions in run.own_steps(len(plan), self.step_samples):
            yield from plan.take(positions, run.epoch)


@dataclass(eq=False, repr=False)
class _Rest(Plan):
    name = "rest"
    skipped: int

    def __len__(self) -> int:
        return len(self.source) - self.skipped

    def items(self, ids: Ints, epoch: int) -> Iterator[Any]:
        return self.source.take(ids + self.skipped, epoch)  # type: ignore[no-any-return]


class Work(Stage):
    """A stream that gives one item for each that it takes, in order."""

    def stream(self, run: Run) -> Stream:
        with closing(self.source.stream(run)) as items:
            yield from self.process(items, run)

    @abstractmethod
    def process(self, items: Iterator[Any], run: Run) -> Iterator[Any]: ...


def replay(items: Iterable[Any], run: Run, stage: Stage) -> Iterator[Any]:
    """Skip to `run.start` the slow way, for a stage with no random access."""
    skipped = run.start // stage.step_samples
    if skipped and run.worker == 0:
        message = (
            f"{stage!r} has no random access, so resuming replays the {skipped:,} items before the checkpoint"
        )
        warnings.warn(message, ClipPipesWarning, stacklevel=1)
    return islice(items, skipped, None)
