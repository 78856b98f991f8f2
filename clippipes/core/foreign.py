"""Foreign iterables, such as torch's DataPipes, and the clippipes pipes that they wrap."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from torch.utils.data._utils import worker as torch_worker

from clippipes.core import torch_pipes
from clippipes.core.facts import Facts, merged
from clippipes.core.failures import FailureLog
from clippipes.core.relabel import Relabel, check_mergeable
from clippipes.core.run import Run, Start
from clippipes.core.runner import replay, steps_left, warn_of_waste
from clippipes.core.stage import Stage, sequence_of, upstream
from clippipes.errors import UsageError
from clippipes.formats.checkpoint import CONTENT


class Outer(NamedTuple):
    """The run that is iterating a wrapper, and the merged facts if the wrapped pipes must be relabelled."""

    run: Run
    merges_to: Facts | None = None


outer: ContextVar[Outer | None] = ContextVar("outer", default=None)


@contextmanager
def inside(context: Outer) -> Iterator[None]:
    """Expose `context` to wrapped pipes. Hide torch's worker info, or a dataset would be sharded twice."""
    info, token = torch_worker._worker_info, outer.set(context)
    torch_worker._worker_info = None
    try:
        yield
    finally:
        torch_worker._worker_info = info
        outer.reset(token)


def facts_through(wrapper: Any, inner: list[Stage]) -> Facts:
    """The facts of the `inner` stages that remain true after an arbitrary wrapper."""
    known = merged([stage.facts for stage in inner])
    return replace(
        known,
        classes=getattr(wrapper, "classes", None) or (inner[0].facts.classes if inner else None),
        logs=(FailureLog(), *known.logs),
        wrapped=known.ranks is not None,
        listing=None,
        stream=None,
        gaps=False,
        batch_size=1,
        batched=False,
        distinct_across_ranks=False,
    )


def with_cut_by(run: Run, wrapper: Any, inner: list[Stage]) -> Run:
    """The run for the pipes in `wrapper`. Sets `cut_by` unless `len(wrapper)` shows that it drops nothing."""
    with suppress(TypeError, NotImplementedError):  # The wrapper has no length.
        items = sum(steps_left(stage, Start()) or 0 for stage in inner)
        if len(wrapper) == -(-items // (getattr(wrapper, "batch_size", None) or 1)):
            return run
    return replace(run, cut_by=f"the {type(wrapper).__name__} around it")


def check_one_numbering(what: str, wrapper: Any, inner: list[Stage]) -> None:
    """Raise if the wrapper could yield the same label for two different classes."""
    numberings = {tuple(own.facts.classes) for own in inner if own.facts.classes}
    if len(numberings) > 1 and not getattr(wrapper, "classes", None):
        raise UsageError(
            f"{what} wraps pipes with different classes, so their labels clash: use cp.concat or cp.mix, "
            "or list the datasets with the same classes=, or set a `classes` attribute on the wrapper"
        )


@dataclass(eq=False, repr=False)
class Foreign(Stage):
    """An iterable as a stream. Each worker runs all of it and keeps its own steps. A resume replays it."""

    NAME = "Pipe"
    iterable: Any
    inner: list[Stage] = field(default_factory=list)
    """The last stage of each pipe that the iterable wraps."""
    wrappers: list[Any] = field(default_factory=list)
    """The iterable, and every iterable between it and the wrapped pipes."""

    def setup(self) -> None:
        fix = (
            "call it before that stage, and shuffle with shuffle_epochs()"
            if self.inner
            else "start from a list"
        )
        self.facts = replace(facts_through(self.iterable, self.inner), stream=f"{self!r} is a stream: {fix}")
        self.declare(
            batched=torch_pipes.batches_items(self.wrappers, any(s.facts.batched for s in self.inner))
        )
        self._shufflers = torch_pipes.Shufflers(self.wrappers)
        self._used, self._merges = False, False
        if not getattr(self.iterable, "classes", None) and torch_pipes.joins_items(self.wrappers):
            named = [stage.facts for stage in self.inner if stage.facts.classes]
            check_mergeable(repr(self), [[facts.classes or []] for facts in named])
            self._merges = any(facts.classes != named[0].classes for facts in named)
            self.declare(classes=merged(named).classes)
        elif not torch_pipes.pairs_items(self.wrappers):
            check_one_numbering(repr(self), self.iterable, self.inner)
        self._check_level()

    def _check_level(self) -> None:
        if torch_pipes.filters_items(self.wrappers):
            self.facts.require_one_rank("a filter after shard()", "filter before shard()")
        if self.facts.world_size > 1 and not all(stage.facts.ranks for stage in self.inner):
            raise UsageError(
                f"{self!r} joins a sharded pipe to an unsharded one, which every rank would get in full: "
                "shard() both, or only the result, or use shard(world_size=1) if that is intended"
            )

    def before_pass(self, workers: int) -> None:
        self._check_level()
        for stage in (stage for last in self.inner for stage in upstream(last)):
            stage.before_pass(0)
        warn_of_waste(self, workers, "workers", "replace the wrapper with map, flat_map or then")

    def identity(self) -> dict[str, Any]:
        # The position counts this rank's items, so a wrapped pipe's samples per step must match too.
        wrapped = [[stage.facts.step_samples, sequence_of(stage)] for stage in self.inner]
        known = {"wrapped": wrapped, CONTENT: torch_pipes.identity(self.wrappers)}
        return {name: value for name, value in known.items() if value}

    def epoch_samples(self) -> None:
        return None

    def stand_ins(self, item: Any, run: Run, any_class: bool) -> Iterator[Any]:
        if not torch_pipes.keeps_items(self.wrappers):  # The wrappers may drop or change items.
            return
        for stage in self.inner:
            if len(self.inner) == 1:
                yield from stage.stand_ins(item, run, any_class)
            else:
                others = Stage.stand_ins(stage, item, run, any_class)
                yield from map(Relabel(stage.facts, self.facts), others) if self._merges else others

    def stream_length(self, start: Start) -> int | None:
        try:
            return max(0, len(self.iterable) - start.position)
        except (TypeError, NotImplementedError):
            return None

    def stream_steps(self, run: Run) -> Iterator[Any]:
        return run.own(replay(self._pull(run), run, self))

    def _pull(self, run: Run) -> Iterator[Any]:
        if self._used and isinstance(self.iterable, Iterator):
            raise UsageError(
                f"{self!r} was used up by an earlier pass: give Pipe a re-iterable source, such as a list"
            )
        if not torch_pipes.keeps_positions(self.wrappers):
            run = with_cut_by(run, self.iterable, self.inner)
        self._used, end, context = True, object(), Outer(run, self.facts if self._merges else None)
        if hasattr(self.iterable, "set_epoch"):
            self.iterable.set_epoch(run.epoch)
        self._shufflers.set_epoch(run.epoch)
        torch_pipes.undo_worker_sharding(self.wrappers)
        with inside(context):
            items = iter(self.iterable)
        while True:
            with inside(context):
                item = next(items, end)
            if item is end:
                return
            yield item

    def __repr__(self) -> str:
        return f"Pipe({type(self.iterable).__name__})"
