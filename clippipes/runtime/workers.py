"""The pool of worker processes, built on torchdata."""

import os
import re
import shutil
import signal
import threading
import warnings
from collections.abc import Generator
from contextlib import suppress
from functools import partial
from multiprocessing.connection import wait
from typing import Any

import torch
from torch.utils.data import DataLoader

from clippipes.errors import WorkerError
from clippipes.runtime.choice import BATCHES_BESIDE_PREFETCH
from clippipes.runtime.handover import Inbox, Outbox
from clippipes.runtime.steps import Step, Steps
from clippipes.storage import retry

_JOIN_SECONDS = 5.0
_GRACE_SECONDS = 1.0


class SharedMemoryFull(WorkerError):
    """/dev/shm has no room for another batch."""


class Workers:
    """Runs passes over `steps` on a `StatefulDataLoader`. Only persistent workers outlive a pass."""

    def __init__(self, steps: Steps, **options: Any) -> None:
        self._steps, self._options = steps, options
        self._inbox: Inbox | None = None
        self._loader: Any = None
        self._iterator: Any = None
        self._parent = 0

    def run(self) -> Generator[Step, None, None]:
        if self._iterator is not None and not all(worker.is_alive() for worker in self._iterator._workers):
            self.stop()  # A persistent worker has exited since the last pass.
        if self._loader is None:
            self._loader, self._parent = self._new_loader(), os.getpid()
        self._iterator = iter(self._loader)
        while (step := self._next()) is not None:
            retry.answered.update(step.answered)
            yield step

    def _next(self) -> Step | None:
        """Return the next step.

        torch's SIGCHLD handler watches the workers only during this wait, so it cannot raise in user code.
        """
        iterator = self._iterator
        try:
            self._watch(True)
            _raise_if_dead(iterator._workers)
            return next(iterator, None)
        except Exception as error:
            self._watch(False)
            if isinstance(error, OSError | EOFError):  # A dying worker's socket closes before it exits.
                ending = wait([worker.sentinel for worker in iterator._workers], _JOIN_SECONDS)
                for worker in iterator._workers:
                    if worker.sentinel in ending:  # The sentinel also closes before the exit.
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
        self._steps.drop_head_start()
        self._inbox = Inbox()
        options = {
            "batch_size": None,
            "collate_fn": (outbox := Outbox(self._inbox)),
            "worker_init_fn": partial(_set_up_worker, outbox),
            "generator": torch.Generator(),  # Without its own generator, DataLoader consumes the global RNG.
            **self._options,
        }
        # torchdata needs two parts of torch that are due for removal: `datapipes` and `set_vital`.
        with suppress(ImportError, AttributeError), warnings.catch_warnings():
            from torchdata.stateful_dataloader import StatefulDataLoader

            warnings.filterwarnings("ignore", "'set_vital' is deprecated")
            return StatefulDataLoader(self._steps, snapshot_every_n_steps=None, **options)
        return DataLoader(self._steps, **options)

    def stop(self) -> None:
        """Stop the workers. On return, their processes, threads and file descriptors are gone."""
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
        if not iterator._shutdown:  # The interpreter is exiting, and stops the workers itself.
            return
        # torchdata leaves the remaining cleanup to the garbage collector, which a live traceback delays.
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
        self._inbox = None


def _raise_if_dead(workers: list[Any]) -> None:
    for worker in workers:
        if code := worker.exitcode:
            how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
            why = (
                "/dev/shm is full: enlarge it, for example with Docker's --shm-size"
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
    batches = options["num_workers"] * (options["prefetch_factor"] + BATCHES_BESIDE_PREFETCH)
    return SharedMemoryFull(
        f"/dev/shm is full: it has {size / 1e6:,.0f} MB, and workers need room there for {batches} batches, "
        f"which is {batches * 19:,} MB at 8 clips of 16 × 224 × 224. Enlarge it, for example with "
        "Docker's --shm-size=8g, or pass num_workers=0, which uses no shared memory"
    )


def _set_up_worker(outbox: Outbox, _: int) -> None:
    outbox.open()
    # The main process stops the workers on Ctrl-C. A worker interrupted while exiting would raise a second
    # error.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
