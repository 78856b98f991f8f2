"""The dataset that torchdata runs, and the steps that come back from it."""

import os
import pickle
import signal
import warnings
from collections.abc import Generator, Iterator
from contextlib import closing
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

import torch
from torch.utils.data import IterableDataset, get_worker_info

from clippipes.core.failures import FailureReport
from clippipes.core.ranks import Ranks
from clippipes.core.run import GAP, Run, Start
from clippipes.core.runner import run_pass
from clippipes.core.seeding import seed_generators
from clippipes.core.shared_ints import SharedInts
from clippipes.core.stage import Stage
from clippipes.errors import ClipPipesError
from clippipes.sampling.hashing import key_of

_JOIN_SECONDS = 5.0


class Step(NamedTuple):
    """An item, with what its worker has counted and met since the one before."""

    item: Any
    stats: dict[str, float]
    failures: list[FailureReport]
    counts: bool = True
    """False for a worker's closing report, which is no step of the epoch."""
    error: ClipPipesError | None = None


class Steps(IterableDataset[Step]):
    """A plain dataset: given a DataPipe, a DataLoader makes a new process group for every pass."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._cursor, self._seed = SharedInts(), 0
        self._pending: tuple[int, ...] = ()

    def begin(self, epoch: int, start: Start) -> bool:
        """Say where the next pass begins. False if that cannot reach workers that are running already."""
        self._cursor.set(epoch, start.position)
        self._seed = key_of(torch.initial_seed(), (self._stage.facts.ranks or Ranks()).resolve()[0])
        before, self._pending = self._pending, start.pending
        return before == start.pending

    def __iter__(self) -> Iterator[Step]:
        (epoch, start), info = self._cursor.get(), get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        if info:  # Otherwise an unseeded `map` would draw the same numbers in every epoch and rank.
            seed_generators(key_of(self._seed, epoch, start, worker))
        failures: list[FailureReport] = []
        run = Run(
            epoch=epoch,
            start=Start(start, self._pending),
            worker=worker,
            workers=workers,
            report=failures.append,
        )
        return self._steps(run, failures)

    def _steps(self, run: Run, failures: list[FailureReport]) -> Iterator[Step]:
        error = None
        try:
            with closing(run_pass(self._stage, run)) as stream:
                for item in stream:
                    met, failures[:] = failures[:], []
                    yield Step(item, run.stats.drain(), met)
        except ClipPipesError as raised:  # Sent as it is, since torch would bury its message in a traceback.
            error = raised
        yield Step(GAP, run.stats.drain(), failures, counts=False, error=error)


class Workers:
    """Passes over `steps` on a `StatefulDataLoader`, whose processes live on only where that is asked for."""

    def __init__(self, steps: Steps, **options: Any) -> None:
        self._steps, self._options = steps, options
        self._loader: Any = None
        self._iterator: Any = None
        self._parent = 0

    def run(self) -> Generator[Step, None, None]:
        if not self._options["num_workers"]:
            yield from self._steps
            return
        if self._iterator is not None and not all(worker.is_alive() for worker in self._iterator._workers):
            self.stop()  # A persistent worker has ended since the last pass.
        if self._loader is None:
            self._loader, self._parent = self._new_loader(), os.getpid()
        self._iterator = iter(self._loader)
        while (step := next(self._iterator, None)) is not None:
            yield step

    def _new_loader(self) -> Any:
        from torchdata.stateful_dataloader import StatefulDataLoader

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'set_vital' is deprecated")
            return StatefulDataLoader(
                self._steps,
                batch_size=None,
                collate_fn=_Pickled,
                worker_init_fn=_ignore_ctrl_c,
                generator=torch.Generator(),  # Without its own generator, DataLoader consumes the global RNG.
                snapshot_every_n_steps=None,
                **self._options,
            )

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_loader": None, "_iterator": None}

    def stop(self) -> None:
        """On return, the workers and their threads and descriptors are gone."""
        iterator, self._loader, self._iterator = self._iterator, None, None
        if iterator is None or self._parent != os.getpid():
            return
        iterator._shutdown_workers()
        if not iterator._shutdown:  # The interpreter is exiting, and ends them itself.
            return
        # torchdata leaves the rest to the collector, which a kept traceback holds off.
        for worker in iterator._workers:
            worker.join(_JOIN_SECONDS)
            worker.kill()
            worker.join()
            worker.close()
        for queue in (*iterator._index_queues, iterator._worker_result_queue):
            queue.close()
            if queue._thread is not None:
                queue._thread.join(_JOIN_SECONDS)
            queue._reader.close()
            queue._writer.close()


def _ignore_ctrl_c(_: int) -> None:
    """The main process stops its workers. One interrupted as it exits would raise another error."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


class _Pickled:
    """A step, pickled at once, that arrives as itself.

    On the queue's thread, an unpicklable item or a full /dev/shm is only printed, and hangs the loop.
    """

    def __init__(self, step: Step) -> None:
        self._bytes = bytes(ForkingPickler.dumps(step))

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self._bytes,)
