"""A stage as a torch DataPipe: its epoch, its length and its passes."""

import operator
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from multiprocessing import current_process
from types import GeneratorType
from typing import Any, TypeVar

import numpy as np
from torch.utils.data import ChainDataset, Dataset, IterableDataset, get_worker_info

from clippipes.core import callers, torch_pipes
from clippipes.core.failures import Failure, record_failure
from clippipes.core.foreign import Foreign, check_one_numbering, outer
from clippipes.core.indexable import Indexable
from clippipes.core.ranks import Ranks
from clippipes.core.relabel import Relabel, check_mergeable
from clippipes.core.run import GAP, Run, Start
from clippipes.core.runner import run_pass, steps_left
from clippipes.core.shared_ints import SharedInts
from clippipes.core.stage import Stage, upstream
from clippipes.core.torch_pipes import IterDataPipe
from clippipes.errors import UsageError, check_int
from clippipes.stats import Stats

T = TypeVar("T", covariant=True)

_LONGEST_SEARCHED = 256  # A longer list in a wrapper is assumed to hold data, not pipes.


class StagePipe(IterDataPipe[T]):
    def __init__(self, source: Iterable[T] | Dataset[T] | Stage) -> None:
        self._stats = Stats()
        self._stage: Stage
        self._job = Ranks()  # An attribute, so that pickling passes the rank to spawned workers.
        self._last_pass = SharedInts(-1)  # The `_epoch_setting` that a DataLoader or Lightning last ran.
        pipes: list[StagePipe[Any]] = []
        if isinstance(source, StagePipe):
            self._stage, pipes = source._stage, [source]
        elif isinstance(source, Stage):
            self._stage = source
        else:
            self._stage, pipes = _first_stage(source)
        # An (epoch, time when set) pair for this pipe and for each upstream pipe. The most recent wins.
        self._epochs: tuple[SharedInts, ...] = (*(e for pipe in pipes for e in pipe._epochs), SharedInts())

    @property
    def classes(self) -> list[str] | None:
        """The class names, in label order, or None for unlabelled data."""
        return self._stage.facts.classes

    @property
    def epoch(self) -> int:
        """The epoch of the next pass, as chosen by `set_epoch`. Iterating does not advance it."""
        return self._epoch_setting[0]

    @property
    def _epoch_setting(self) -> tuple[int, int]:
        """The epoch and the time when it was set. The pair changes with every `set_epoch`."""
        return max((shared.get() for shared in self._epochs), key=lambda setting: setting[1])

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch of the next pass.

        The epoch also reaches persistent workers, and the pipes and loaders built on this pipe. With a plain
        `DataLoader`, call this before each pass.

        Args:
            epoch: Counts from 0. With the seeds, it determines the order, the clips and the crops.

        Raises:
            UsageError: If `epoch` is not a whole number of at least 0, or the caller is a trainer that would
                repeat or lose samples.

        Example:
            >>> pipe = cp.Pipe(range(8)).shuffle_epochs()
            >>> first = list(pipe)
            >>> pipe.set_epoch(1)
            >>> list(pipe) == first, sorted(pipe) == sorted(first)
            (False, True)
        """
        check_int("epoch", epoch, minimum=0)
        self._check_callers()
        self._epochs[-1].set(int(epoch), time.time_ns())
        self._last_pass.claim()

    @property
    def failures(self) -> list[Failure]:
        """A `Failure` for each bad file found so far, in this process or by a `Loader`'s workers."""
        return list({k: v for log in self._stage.facts.logs for k, v in log.failures.items()}.values())

    def stats(self) -> dict[str, float]:
        """Return the statistics of plain loops over this pipe. A `Loader` collects its statistics separately.

        Returns:
            Counts and times in seconds, by name. `Loader.stats` lists the names.

        Example:
            >>> pipe = cp.list_videos("videos").take(2).sample_clips(cp.RandomClips(2)).decode_clips()
            >>> samples = list(pipe)
            >>> pipe.stats()["bytes_read"] > 0
            True
        """
        return dict(self._stats)

    def __len__(self) -> int:
        """Return the number of items that this rank yields in an epoch. After `batch`, an item is a batch.

        Raises:
            TypeError: If the pipe is a stream of unknown length.
        """
        callers.refuse_plain_trainer()
        length = steps_left(self._stage, Start())
        if length is None:
            raise TypeError(
                "this pipe has no len(): it filters, skips or buckets items as a stream, or its source has "
                "no length"
            )
        return length

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: int) -> T:
        """Return one item of this rank's current epoch. Only that item is read and decoded.

        Args:
            index: The item's position. A negative index counts from the end.

        Returns:
            The item.

        Raises:
            IndexError: If `index` is out of range.
            UsageError: If the pipe is a stream, or `index` is not an integer. Also if torch's `Subset` splits
                a shuffled pipe after epoch 0, since the parts would mix.

        Example:
            >>> cp.Pipe(range(10)).batch(4)[-1]
            [8, 9]
        """
        if self._stage.facts.stream:
            raise UsageError(f"pipe[i] needs random access, and {self._stage.facts.stream}")
        if not hasattr(index, "__index__"):
            raise UsageError(f"pipe[{index!r}] is not valid: pass a whole number, or use take() or split()")
        stage, position = self._stage.resumed(Start()), operator.index(index)
        if not -len(stage) <= position < len(stage):
            raise IndexError(f"pipe[{position}] is out of range: it has {len(stage)} items")
        with self._run() as run:
            subset = callers.reading_subset() if run.epoch and stage.facts.shuffled else None
            if subset and subset.indices[-1] != len(subset) - 1:  # A prefix is allowed, like `take`.
                raise UsageError(
                    "torch's Subset of a shuffled pipe has other videos in each epoch, so the parts of "
                    "random_split would mix: call split() or take() on the listing, before shuffle_epochs()"
                )
            [item] = stage.items(np.array([position % len(stage)]), run)
        return item  # type: ignore[no-any-return]

    def __iter__(self) -> Iterator[T]:
        # Not a generator, so that the epoch is read at `iter()`, and torch does not rewrite our errors.
        context, info, facts = outer.get(), get_worker_info(), self._stage.facts
        wrappers = None if context else self._wrappers_in_loader()
        run = self._run()
        if info is None:
            self._begin(0)
        elif facts.ranks or _unwrapped(info.dataset) is self:
            self._check_callers()
            run = self._run(worker=info.id, workers=info.num_workers)
            for stage in upstream(self._stage):
                stage.before_pass(0 if info.id else info.num_workers)
        relabel = (
            Relabel(facts, context.merges_to, stage=self._stage) if context and context.merges_to else None
        )
        return self._items(run, relabel, wrappers, self._epoch_setting)

    def _items(
        self, run: Run, relabel: Relabel | None, wrappers: list[Any] | None, setting: tuple[int, int]
    ) -> Iterator[T]:
        # Checked here: an error in `__iter__` would kill a persistent worker, and Lightning would hide it.
        if context := outer.get():  # A wrapper such as `islice` calls `iter` before any pass begins.
            run = replace(run, cut_by=context.run.cut_by)
        for join in () if context else callers.joining_wrappers():
            what, stages = f"torch's {type(join).__name__}", [pipe._stage for pipe in _pipes_in(join)]
            check_one_numbering(what, join, stages)
            check_mergeable(what, [[stage.facts.classes] for stage in stages if stage.facts.classes])
        if wrappers is not None:
            info = get_worker_info()
            self._check_split(wrappers, info.num_workers if info else 1)
            if self._stage.facts.shuffled and not (info and info.id):
                self._refuse_repeat(setting)
        with closing(run_pass(self._stage, relabel.tracing(run) if relabel else run)) as steps:
            yield from (relabel(item) if relabel else item for item in steps if item is not GAP)

    def _wrappers_in_loader(self) -> list[Any] | None:
        """The DataPipes between this pipe and the DataLoader or Lightning loop that is iterating it.

        Returns None in a plain loop, and inside a user's dataset, which may shard and set epochs itself.
        """
        dataset = _unwrapped(callers.dataloader_dataset())
        if dataset is None:
            return [] if callers.lightning_fetcher() else None
        if not isinstance(dataset, IterDataPipe | ChainDataset) or not any(
            pipe is self for pipe in _pipes_in(dataset)
        ):
            return None
        found = _within(dataset, set())
        return [part for part in found if isinstance(part, IterDataPipe) and not isinstance(part, StagePipe)]

    def _check_split(self, wrappers: list[Any], workers: int) -> None:
        """Raise if the loader would shard the items twice, or not at all."""
        facts = self._stage.facts
        if torch_pipes.shards_items(wrappers):
            if facts.ranks and max(workers, facts.world_size) > 1:
                raise UsageError("sharding_filter() after shard() would lose samples: remove either")
            if not any(getattr(part, "num_of_instances", 1) > workers for part in wrappers):
                self._require_shard()  # torch splits among ranks only in a process group.
        elif not facts.ranks and all(map(torch_pipes.is_torchs, wrappers)):
            if wrappers and workers > 1:
                raise UsageError(
                    f"each of the {workers} workers would yield all of this pipe's items: end the pipe with "
                    "shard()"
                )
            if not callers.is_split_by_accelerate():
                self._require_shard()
        elif workers > 1 and any(torch_pipes.is_torchs(part) and not _pipes_in(part) for part in wrappers):
            raise UsageError(
                f"the {workers} workers would split this pipe, and not the source that is joined to it: "
                "wrap the whole chain in cp.Pipe(...)"
            )

    def _require_shard(self) -> None:
        if not self._stage.facts.ranks and (world_size := self._job.resolve()[1]) > 1:
            raise UsageError(
                f"this pipe has no shard(), so each of the {world_size} ranks would get all of it: add "
                "shard(), or shard(world_size=1) if that is intended or the source is already split by rank"
            )

    def _refuse_repeat(self, setting: tuple[int, int]) -> None:
        if self._last_pass.get() == setting:
            raise UsageError(
                f"this pass would repeat epoch {setting[0]} of a shuffled pipe, with the same order, clips "
                "and crops: use cp.Loader, or call pipe.set_epoch(epoch) before each pass, with the same "
                "epoch if a repeat is intended"
            )
        self._last_pass.publish(*setting)

    def _check_callers(self) -> None:
        callers.refuse_plain_trainer()
        callers.refuse_second_split(self._stage.facts)

    def _run(self, **turns: Any) -> Run:
        if context := outer.get():
            run = context.run
            return Run(epoch=run.epoch, cut_by=run.cut_by, stats=run.stats, report=run.report)
        report = partial(record_failure, self._stage.facts.logs)
        return Run(epoch=self.epoch, stats=self._stats, report=report, **turns)

    def _begin(self, workers: int, position: int = 0) -> None:
        """Prepare for a pass. Runs in the rank's main process, before any workers start."""
        if outer.get() is None:
            self._check_callers()
            for shared in (*self._epochs, self._last_pass):
                shared.claim()
            if ranks := self._stage.facts.ranks:
                ranks.begins_at = f"epoch {self.epoch}, position {position}"
            for stage in upstream(self._stage):
                stage.before_pass(workers)

    def set_seed(self, seed: int) -> None:
        """Called by `DataLoader` before each pass. The seed is ignored: stages take their own seeds."""
        if not current_process().daemon:  # Workers call it too, before `get_worker_info()` is set.
            self._begin(0)

    def __repr__(self) -> str:
        return _chain(self._stage)

    __str__ = __repr__


def _chain(stage: Stage) -> str:
    if len(stage.parents) > 1:
        return "".join(f"{_chain(parent)},\n" for parent in stage.parents) + repr(stage)
    return f"{_chain(stage.parent)}\n  .{stage!r}" if stage.parents else repr(stage)


def _unwrapped(dataset: Any) -> Any:
    """A DataLoader's original dataset, without the wrappers that torch and Accelerate add."""
    if type(dataset).__name__ == "IterableDatasetShard":
        dataset = dataset.dataset
    while type(dataset).__name__ == "_IterDataPipeSerializationWrapper":
        dataset = dataset._datapipe
    return dataset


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


def _pipes_in(wrapper: Any) -> list[StagePipe[Any]]:
    return [part for part in _within(wrapper, set()) if isinstance(part, StagePipe)]


def _is_iterable(value: Any) -> bool:
    return hasattr(type(value), "__iter__") or hasattr(type(value), "__getitem__")


def _within(value: Any, seen: set[int]) -> Iterator[Any]:
    """Yield `value` and the iterables that it holds, recursively, stopping at any `StagePipe`."""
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
