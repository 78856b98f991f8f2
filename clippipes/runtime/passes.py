"""Run a loader's passes, on workers or in this process, and manage what persists between passes."""

import math
import os
import time
from collections.abc import Generator
from contextlib import closing
from typing import Any

from clippipes.core.run import Start
from clippipes.core.runner import start_at
from clippipes.core.stage import Stage
from clippipes.errors import WorkerError, warn
from clippipes.runtime.choice import Choice, Context, choose_workers
from clippipes.runtime.steps import Diverged, Step, Steps
from clippipes.runtime.user_code import user_code
from clippipes.runtime.user_state import user_state
from clippipes.runtime.workers import SharedMemoryFull, Workers

_SHORT_PAUSE_SECONDS = 1.0
_PREFETCH_SECONDS = 60.0
"""After a longer pause between epochs, a head start's remote files are revalidated, at one request each."""


class Passes:
    """Runs passes. If `workers` is None, chooses a number and checks that workers do not change any batch."""

    def __init__(
        self,
        stage: Stage,
        workers: int | None,
        *,
        persistent: bool | None,
        pins: bool,
        prefetch_factor: int,
        context: Context,
    ) -> None:
        self._stage, self._steps, self._code, self.pins = stage, Steps(stage), user_code(stage), pins
        # Only fresh workers are sure to see every change that the loop makes to the user's functions.
        self._persistent = workers is None and not self._code if persistent is None else persistent
        self._prefetch_factor, self._context = prefetch_factor, context
        self._fixed = None if workers is None else Choice(workers, "", context)
        self._latest: Choice | None = None
        self._workers: Workers | None = None
        self._copied: tuple[list[Any], ...] = ()  # The user and process state that the workers copied.
        self._last_epoch: int | None = None
        self._last_asked = -math.inf
        self._steps.is_watched = workers is None and bool(self._code)

    @property
    def choice(self) -> Choice:
        """Recomputed until workers start, since launchers may set their variables after a loader is built."""
        kept = self._fixed or (self._workers and self._latest)
        return kept or choose_workers(self._stage, self._prefetch_factor, self._context)

    def run(self, epoch: int, start: Start) -> Generator[Step, None, None]:
        if self._fixed is None and self._workers and self._copied != self._state():
            self.stop()
        pause, choice = time.monotonic() - self._last_asked, self.choice
        # Evaluation runs once or at long intervals, so a head start would only tie up memory.
        follows = self._last_epoch in (None, epoch - 1) and (self._persistent or not choice.workers)
        looks_ahead = follows and (self._stage.facts.shuffled or pause < _SHORT_PAUSE_SECONDS)
        is_prompt = pause < _PREFETCH_SECONDS
        self._last_epoch, self._latest = epoch, choice
        if not self._steps.begin(epoch, start, looks_ahead=looks_ahead, is_prompt=is_prompt):
            self.stop()
        if not choice.workers:
            steps = iter(self._steps)
        else:
            steps = self._on_workers(choice).run() if self._fixed else self._watched(choice, epoch, start)
        with closing(steps):
            for step in steps:
                self._last_asked = time.monotonic()
                yield step

    def end_pass(self, *, is_whole: bool) -> None:
        """End a pass. After an early exit, stop even persistent workers, which are still busy with it."""
        if not is_whole or (self._workers and not self._persistent):
            self.stop()

    def stop(self) -> None:
        self._steps.drop_head_start()
        if (workers := self._workers) is not None:
            self._workers = None
            workers.stop()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_workers": None, "_copied": ()}

    def _on_workers(self, choice: Choice) -> Workers:
        if self._workers is None:
            self._copied = self._state() if self._fixed is None else ()
            self._workers = Workers(
                self._steps,
                num_workers=choice.workers,
                persistent_workers=self._persistent,
                pin_memory=self.pins,
                prefetch_factor=self._prefetch_factor,
                multiprocessing_context=choice.context,
            )
        return self._workers

    def _state(self) -> tuple[list[Any], ...]:
        return user_state(self._code), [self._steps.ranks(), dict(os.environ)]

    def _watched(self, choice: Choice, epoch: int, start: Start) -> Generator[Step, None, None]:
        """Yield the workers' steps. If workers prove unusable, continue in this process at that position."""
        position = start.position
        try:
            with closing(self._on_workers(choice).run()) as steps:
                for step in steps:
                    if user_state(self._code) != self._copied[0] and step.counts:
                        raise Diverged("the loop changes a value that a function in the pipe refers to")
                    yield step
                    position += step.counts * self._stage.facts.step_samples
            return
        except Exception as error:
            if isinstance(error, WorkerError) and not isinstance(error, SharedMemoryFull):
                raise
            # torch puts a worker's traceback first, and from Python 3.14 pickle adds notes after its error.
            cause = str(error).partition("\nwhen serializing")[0].strip().rpartition("\n")[2]
        self.stop()
        self._steps.begin(epoch, start_at(self._stage, epoch, start, position))
        with closing(iter(self._steps)) as steps:
            for step in steps:  # An error that workers did not cause is raised again here.
                if self._fixed is None and step.error is None:
                    self._fixed = Choice(0, cause.removeprefix(f"{Diverged.__module__}.Diverged: "))
                    warn(
                        "the Loader continues without workers, and so uses only a few cores, since "
                        f"{self._fixed.reason}. Pass a number as num_workers= to choose explicitly"
                    )
                yield step
