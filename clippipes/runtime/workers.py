"""The dataset that torchdata runs, and the steps that come back from it."""

import os
import pickle
import re
import shutil
import signal
import threading
import warnings
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from multiprocessing.connection import wait
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from clippipes.core.failures import FailureReport
from clippipes.core.ranks import Ranks
from clippipes.core.run import GAP, Run, Start
from clippipes.core.runner import run_pass
from clippipes.core.seeding import seed_generators
from clippipes.core.shared_ints import SharedInts
from clippipes.core.stage import Stage
from clippipes.errors import ClipPipesError, WorkerError
from clippipes.sampling.hashing import key_of
from clippipes.storage import retry

_JOIN_SECONDS = 5.0
_GRACE_SECONDS = 1.0


class Step(NamedTuple):
    """An item, with what its worker has counted and met since the one before."""

    item: Any
    stats: dict[str, float]
    failures: list[FailureReport]
    counts: bool = True
    """False for a worker's closing report, which is no step of the epoch."""
    error: ClipPipesError | None = None
    answered: frozenset[str] = frozenset()
    """The servers that have answered, so that the next epoch's workers are patient with them too."""


class Steps(IterableDataset[Step]):
    """A plain dataset: given a DataPipe, a DataLoader makes a new process group for every pass."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._cursor, self._seed = SharedInts(), 0
        self._pending: tuple[int, ...] = ()
        self._answered: frozenset[str] = frozenset()

    def begin(self, epoch: int, start: Start) -> bool:
        """Say where the next pass begins. False if that cannot reach workers that are running already."""
        self._cursor.set(epoch, start.position)
        self._seed = key_of(torch.initial_seed(), (self._stage.facts.ranks or Ranks()).resolve()[0])
        self._answered = frozenset(retry.answered)
        before, self._pending = self._pending, start.pending
        return before == start.pending

    def __iter__(self) -> Iterator[Step]:
        (epoch, start), info = self._cursor.get(), get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        if info:  # Otherwise an unseeded `map` would draw the same numbers in every epoch and rank.
            seed_generators(key_of(self._seed, epoch, start, worker))
        retry.answered.update(self._answered)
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
                    yield Step(item, run.stats.drain(), met, answered=frozenset(retry.answered))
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
        while (step := self._next()) is not None:
            retry.answered.update(step.answered)
            yield step

    def _next(self) -> Step | None:
        """torch watches the workers only during this wait, so its error cannot land in the user's code."""
        iterator = self._iterator
        try:
            self._watch(True)
            _raise_if_dead(iterator._workers)
            return next(iterator, None)
        except Exception as error:
            self._watch(False)
            if isinstance(error, OSError | EOFError):  # A dying worker's socket closes before it has gone.
                ending = wait([worker.sentinel for worker in iterator._workers], 5)
                for worker in iterator._workers:
                    if worker.sentinel in ending:  # So does its sentinel.
                        worker.join()
            _raise_if_dead(iterator._workers)
            if _is_out_of_shared_memory(error):
                raise _no_shared_memory(self._options) from None
            raise
        finally:
            self._watch(False)

    def _watch(self, wanted: bool) -> None:
        iterator = self._iterator
        if wanted and not iterator._worker_pids_set and not iterator._shutdown:
            torch._C._set_worker_pids(id(iterator), tuple(worker.pid for worker in iterator._workers))
            iterator._worker_pids_set = True
        elif not wanted and iterator._worker_pids_set:
            torch._C._remove_worker_pids(id(iterator))
            iterator._worker_pids_set = False

    def _new_loader(self) -> Any:
        options = {
            "batch_size": None,
            "collate_fn": _Pickled,
            "worker_init_fn": _ignore_ctrl_c,
            "generator": torch.Generator(),  # Without its own generator, DataLoader consumes the global RNG.
            **self._options,
        }
        # torchdata needs two parts of torch that are due for removal: `datapipes` and `set_vital`.
        with suppress(ImportError, AttributeError), warnings.catch_warnings():
            from torchdata.stateful_dataloader import StatefulDataLoader

            warnings.filterwarnings("ignore", "'set_vital' is deprecated")
            return StatefulDataLoader(self._steps, snapshot_every_n_steps=None, **options)
        return DataLoader(self._steps, **options)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_loader": None, "_iterator": None}

    def stop(self) -> None:
        """On return, the workers and their threads and descriptors are gone."""
        iterator, self._loader, self._iterator = self._iterator, None, None
        if iterator is None or self._parent != os.getpid():
            return
        # torchdata would wait 5 s for each worker, which may itself be waiting for a stalled server.
        impatience = threading.Timer(
            _GRACE_SECONDS, lambda: [worker.terminate() for worker in iterator._workers]
        )
        with suppress(RuntimeError):  # No thread can start while the interpreter exits.
            impatience.start()
        iterator._shutdown_workers()
        impatience.cancel()
        if impatience.is_alive():
            impatience.join()
        if not iterator._shutdown:  # The interpreter is exiting, and ends them itself.
            return
        # torchdata leaves the rest to the collector, which a kept traceback holds off.
        for worker in iterator._workers:
            worker.join(_JOIN_SECONDS)
            worker.kill()
            worker.join()
            worker.close()
            # torchdata joins pinned persistent workers again at exit, which fails on a closed process.
            worker.join = worker.is_alive = lambda timeout=None: False
        for queue in (*iterator._index_queues, iterator._worker_result_queue):
            queue.close()
            if queue._thread is not None:
                queue._thread.join(_JOIN_SECONDS)
            queue._reader.close()
            queue._writer.close()


def _raise_if_dead(workers: list[Any]) -> None:
    for worker in workers:
        if code := worker.exitcode:
            how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
            why = (
                "/dev/shm is full: enlarge it, as with Docker's --shm-size"
                if code == -signal.SIGBUS
                else (
                    "the machine ran out of memory: check `dmesg`, and lower num_workers, prefetch_factor "
                    "or the batch size"
                )
            )
            raise WorkerError(
                f"a DataLoader worker (pid {worker.pid}) {how}. Most often {why}. loader.state_dict() still "
                "holds the position"
            ) from None


def _is_out_of_shared_memory(error: Exception) -> bool:
    return isinstance(error, RuntimeError) and re.search(r"/torch_.*No space left", str(error)) is not None


def _no_shared_memory(options: dict[str, Any]) -> WorkerError:
    size = shutil.disk_usage("/dev/shm").total if os.path.isdir("/dev/shm") else 0
    batches = options["num_workers"] * (options["prefetch_factor"] + 2) + 1
    return WorkerError(
        f"/dev/shm is full: it has {size / 1e6:,.0f} MB, and workers need room there for {batches} batches, "
        f"which is {batches * 19:,} MB at 8 clips of 16 × 224 × 224. Enlarge it, as with Docker's "
        "--shm-size=8g, or pass num_workers=0, which needs none"
    )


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
