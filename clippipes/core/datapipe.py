"""A stage as a torch DataPipe: its epoch, its length and its passes."""

import operator
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from functools import partial
from multiprocessing import current_process
from types import GeneratorType
from typing import Any, TypeVar

import numpy as np
from torch.utils.data import Dataset, IterableDataset, get_worker_info

from clippipes.core.callers import is_new_dataloader_pass, warn_of_plain_trainer
from clippipes.core.failures import Failure, record_failure
from clippipes.core.foreign import Foreign, outer
from clippipes.core.indexable import Indexable
from clippipes.core.relabel import Relabel
from clippipes.core.run import GAP, Run, Start
from clippipes.core.runner import run_pass, steps_left
from clippipes.core.shared_ints import SharedInts
from clippipes.core.stage import Stage, upstream
from clippipes.core.torch_pipes import IterDataPipe
from clippipes.errors import UsageError, check_int, warn
from clippipes.stats import Stats

T = TypeVar("T", covariant=True)

_LONGEST_SEARCHED = 256  # A longer list in a wrapper holds data, not pipes.


class StagePipe(IterDataPipe[T]):
    def __init__(self, source: Iterable[T] | Dataset[T] | Stage) -> None:
        self._stats = Stats()
        self._stage: Stage
        self._last_pass: list[tuple[int, int]] | None = None
        pipes: list[StagePipe[Any]] = []
        if isinstance(source, StagePipe):
            self._stage, pipes = source._stage, [source]
        elif isinstance(source, Stage):
            self._stage = source
        else:
            self._stage, pipes = _first_stage(source)
        # One (epoch, when it was set) for this pipe and for each that it came from. The latest counts.
        self._epochs: tuple[SharedInts, ...] = (*(e for pipe in pipes for e in pipe._epochs), SharedInts())

    @property
    def classes(self) -> list[str] | None:
        """The class names, in label order, or None for unlabelled data."""
        return self._stage.facts.classes

    @property
    def epoch(self) -> int:
        """The epoch of the next pass."""
        return max((shared.get() for shared in self._epochs), key=lambda setting: setting[1])[0]

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass, for this pipe, those built on it, and persistent workers.

        Args:
            epoch: From 0. With the seeds, it decides the order, the clips and the crops.
        """
        check_int("epoch", epoch, minimum=0)
        self._epochs[-1].set(int(epoch), time.time_ns())

    @property
    def failures(self) -> list[Failure]:
        """The (path, cause) of each bad file met in this process, or by a `Loader`'s workers."""
        return list({k: v for log in self._stage.facts.logs for k, v in log.failures.items()}.values())

    def stats(self) -> dict[str, float]:
        """Counts and seconds from plain loops over this pipe. A `Loader` keeps its own."""
        return dict(self._stats)

    def __len__(self) -> int:
        """This rank's steps in an epoch."""
        warn_of_plain_trainer()
        length = steps_left(self._stage, Start())
        if length is None:
            raise TypeError("this pipe has no len(): it filters or buckets a stream, or its source has none")
        return length

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: int) -> T:
        """Item `index` of this rank's current epoch. Only that item is read and decoded."""
        if self._stage.facts.stream:
            raise UsageError(f"pipe[i] needs random access, and {self._stage.facts.stream}")
        if not hasattr(index, "__index__"):
            raise UsageError(f"pipe[{index!r}] is not valid: pass a whole number, or use take() or split()")
        stage, position = self._stage.resumed(Start()), operator.index(index)
        if not -len(stage) <= position < len(stage):
            raise IndexError(f"pipe[{position}] is out of range: it has {len(stage)} items")
        with self._run() as run:
            [item] = stage.items(np.array([position % len(stage)]), run)
        return item  # type: ignore[no-any-return]

    def __iter__(self) -> Iterator[T]:
        # Not a generator, so that the epoch is read now, and torch does not rewrite our errors.
        context, info, facts = outer.get(), get_worker_info(), self._stage.facts
        run = self._run()
        if info is None:
            self._begin(0)
        elif facts.ranks or getattr(info.dataset, "_datapipe", info.dataset) is self:
            run = self._run(worker=info.id, workers=info.num_workers)
            for stage in upstream(self._stage):
                stage.before_pass(0 if info.id else info.num_workers)
        return self._items(run, Relabel(facts, context.merges_to) if context and context.merges_to else None)

    def _items(self, run: Run, relabel: Relabel | None) -> Iterator[T]:
        with closing(run_pass(self._stage, run)) as steps:
            yield from (relabel(item) if relabel else item for item in steps if item is not GAP)

    def _run(self, **turns: Any) -> Run:
        if context := outer.get():
            return Run(epoch=context.run.epoch, stats=context.run.stats, report=context.run.report)
        report = partial(record_failure, self._stage.facts.logs)
        return Run(epoch=self.epoch, stats=self._stats, report=report, **turns)

    def _begin(self, workers: int) -> None:
        """What a rank's main process does before a pass, and before it starts workers."""
        if outer.get() is None:
            for shared in self._epochs:
                shared.claim()
            for stage in upstream(self._stage):
                stage.before_pass(workers)

    def set_seed(self, seed: int) -> None:
        """Called by `DataLoader` before each pass. The seed is ignored: stages take their own."""
        if current_process().daemon:  # Workers call it too, before they have a worker info.
            return
        self._begin(0)
        if self._stage.facts.shuffled and outer.get() is None and is_new_dataloader_pass():
            if self._last_pass == (settings := [shared.get() for shared in self._epochs]):
                warn(
                    f"this DataLoader repeats epoch {self.epoch} of a shuffled pipe, with the same order, "
                    "clips and crops: call pipe.set_epoch(epoch) before each pass, or use cp.Loader"
                )
            self._last_pass = settings

    def __repr__(self) -> str:
        return _chain(self._stage)

    __str__ = __repr__


def _chain(stage: Stage) -> str:
    if len(stage.parents) > 1:
        return "".join(f"{_chain(parent)},\n" for parent in stage.parents) + repr(stage)
    return f"{_chain(stage.parent)}\n  .{stage!r}" if stage.parents else repr(stage)


def _first_stage(source: Any) -> tuple[Stage, list[StagePipe[Any]]]:
    if isinstance(source, str | bytes | Mapping) or not _is_iterable(source):
        raise UsageError(
            f"Pipe takes a list, a dataset or an iterable, not a {type(source).__name__}; "
            "for a path, use list_videos"
        )
    found = [] if isinstance(source, list | tuple) else list(_within(source, set()))
    pipes = [part for part in found if isinstance(part, StagePipe)]
    inner = [pipe._stage for pipe in pipes]
    if (
        hasattr(source, "__getitem__")
        and hasattr(source, "__len__")
        and not isinstance(source, IterableDataset)
    ):
        return Indexable(source, inner).after(), pipes
    return Foreign(source, inner, [part for part in found if not isinstance(part, StagePipe)]).after(), pipes


def _is_iterable(value: Any) -> bool:
    return hasattr(type(value), "__iter__") or hasattr(type(value), "__getitem__")


def _within(value: Any, seen: set[int]) -> Iterator[Any]:
    """`value` and the iterables that it holds, at any depth, down to pipes of ours."""
    members: Iterable[Any] = ()
    if isinstance(value, StagePipe):
        yield value
    elif id(value) in seen or not _is_iterable(value):
        return
    elif isinstance(value, list | tuple | dict):
        members = (
            () if len(value) > _LONGEST_SEARCHED else value.values() if isinstance(value, dict) else value
        )
    elif isinstance(value, GeneratorType):
        yield value
        members = value.gi_frame.f_locals.values() if value.gi_frame else ()
    elif hasattr(value, "__dict__") or not seen:
        yield value
        members = getattr(value, "__dict__", {}).values()
    seen.add(id(value))
    for member in list(members):
        yield from _within(member, seen)
