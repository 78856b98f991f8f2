"""The dataset that each worker (or the training process itself) iterates, and the steps that it yields."""

import os
import sys
import weakref
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch.utils.data import IterableDataset, get_worker_info

from clippipes.core.failures import FailureReport
from clippipes.core.head_start import Begun, HeadStart
from clippipes.core.ranks import Ranks
from clippipes.core.run import GAP, Run, Start
from clippipes.core.runner import run_pass, steps, steps_left
from clippipes.core.seeding import seed_generators
from clippipes.core.shared_ints import SharedInts
from clippipes.core.stage import Stage
from clippipes.errors import ClipPipesError
from clippipes.runtime.user_code import begins_by_decoding, user_code
from clippipes.runtime.user_state import generator_state, user_state
from clippipes.sampling.hashing import key_of
from clippipes.storage import retry

_HEAD_START_STEPS = 8
"""How many steps before an epoch's end the next epoch's head start begins."""


class Step(NamedTuple):
    """An item, with the statistics and failures that its worker has recorded since the previous step."""

    item: Any
    stats: dict[str, float]
    failures: list[FailureReport]
    counts: bool = True
    """False for a worker's final report, which does not count as a step of the epoch."""
    error: ClipPipesError | None = None
    answered: frozenset[str] = frozenset()
    """The servers that have responded so far, so that the next epoch's workers also retry them in full."""


class Diverged(Exception):
    """Workers would yield different batches than the training process would. The message says why."""


class _Pass:
    """A run and the bad files that it has hit. The run's threads stop when this object is collected."""

    def __init__(self, run: Run, ranks: tuple[int, int]) -> None:
        self.failures: list[FailureReport] = []
        self.run, self.key = replace(run, report=self.failures.append), (run.epoch, run.start, ranks)
        self.end = weakref.finalize(self, _end, self.run, os.getpid())


def _end(run: Run, process: int) -> None:
    if os.getpid() == process:  # A forked child has none of the threads.
        run.close()


class Steps(IterableDataset[Step]):
    """A plain `IterableDataset`, since a DataLoader over a DataPipe creates a process group on each pass."""

    def __init__(self, stage: Stage) -> None:
        self._stage, self._may_look_ahead = stage, begins_by_decoding(stage)
        self._cursor, self._ahead, self._seed = SharedInts(), SharedInts(), 0
        self._pending: tuple[int, ...] = ()
        self._answered: frozenset[str] = frozenset()
        self._next: _Pass | None = None
        self.is_watched = False
        """Whether workers raise `Diverged`."""

    def begin(self, epoch: int, start: Start, *, looks_ahead: bool = False, is_prompt: bool = False) -> bool:
        """Set where the next pass begins. Return False if running workers cannot be told, and must restart.

        With `looks_ahead`, the pass also gives the following epoch a head start. `is_prompt` means that the
        previous pass ended recently enough to trust the remote bytes that it prefetched.
        """
        self._cursor.set(epoch, start.position)
        self._ahead.set(looks_ahead and self._may_look_ahead, is_prompt)
        self._seed = key_of(torch.initial_seed(), self.ranks()[0])
        self._answered = frozenset(retry.answered)
        before, self._pending = self._pending, start.pending
        return before == start.pending

    def drop_head_start(self) -> None:
        if (begun := self._next) is not None:
            self._next = None
            begun.end()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_next": None}

    def __iter__(self) -> Generator[Step, None, None]:
        (epoch, position), info = self._cursor.get(), get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        if info:  # Otherwise an unseeded `map` would draw the same numbers in every epoch and rank.
            seed_generators(seed := key_of(self._seed, epoch, position, worker))
            if opencv := sys.modules.get("cv2"):
                opencv.setRNGSeed(seed >> 33)
        retry.answered.update(self._answered)
        run = Run(epoch=epoch, start=Start(position, self._pending), worker=worker, workers=workers)
        return self._steps(_Pass(run, self.ranks()), *self._ahead.get(), self.is_watched and info is not None)

    def _steps(
        self, own: _Pass, looks_ahead: int, is_prompt: int, is_watched: bool
    ) -> Generator[Step, None, None]:
        own, error = self._begun(own, bool(is_prompt)), None
        run, failures = own.run, own.failures
        try:
            left = len(range(run.worker, steps_left(self._stage, run.start) or 0, run.workers))
            with closing(run_pass(self._stage, run)) as stream:
                for item in self._watched(stream) if is_watched else stream:
                    met, failures[:] = failures[:], []
                    yield Step(item, run.stats.drain(), met, answered=frozenset(retry.answered))
                    if looks_ahead and (left := left - 1) <= _HEAD_START_STEPS // run.workers:
                        self._next, looks_ahead = self._head_start(run), False
        # Sent as a value, since torch would bury the message in a traceback.
        except ClipPipesError as raised:
            error = raised
        yield Step(GAP, run.stats.drain(), failures, counts=False, error=error)

    def _head_start(self, now: Run) -> _Pass | None:
        run = Run(epoch=now.epoch + 1, worker=now.worker, workers=now.workers, head_start=HeadStart())
        following = _Pass(run, self.ranks())
        with suppress(Exception):  # The real pass will raise the error again.
            try:
                next(steps(self._stage, following.run))
            except Begun:
                return following
        return following.end()

    def _begun(self, wanted: _Pass, is_prompt: bool) -> _Pass:
        """Return the head start for `wanted` if there is one that is still valid, or else `wanted`."""
        begun = self._next
        if begun is None or begun.key != wanted.key or not begun.run.head_start.is_current(is_prompt):  # type: ignore[union-attr]
            self.drop_head_start()
            return wanted
        self._next = None
        return begun

    def _watched(self, items: Iterator[Any]) -> Iterator[Any]:
        code = user_code(self._stage)
        state, generators = user_state(code), generator_state()
        for item in items:
            if generator_state() != generators:
                raise Diverged("a function in the pipe draws random numbers with no seed= of its own")
            if user_state(code) != state:
                raise Diverged("a function in the pipe keeps state, which workers would not share")
            yield item

    def ranks(self) -> tuple[int, int]:
        return (self._stage.facts.ranks or Ranks()).resolve()
