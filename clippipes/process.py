"""A process's cores and threads, and its own state, however it was started."""

import os
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from multiprocessing.context import get_spawning_popen
from typing import Generic, TypeVar

import torch
from cachetools import LRUCache, cached

T = TypeVar("T")


def usable_cores() -> int:
    """This rank's share of the cores that the process may use, within any cgroup quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    sharers = local_ranks()
    if cores * sharers <= (os.cpu_count() or 1):  # The launcher pinned each rank to cores of its own.
        sharers = 1
    try:
        with open("/sys/fs/cgroup/cpu.max") as file:
            quota, period = file.read().split()
        cores = min(cores, -(-int(quota) // int(period)))
    except (OSError, ValueError):
        pass
    return max(1, cores // sharers)


def local_ranks() -> int:
    """The number of ranks on this machine."""
    for name in ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_NTASKS_PER_NODE"):
        if os.environ.get(name, "").isdecimal():
            return max(1, int(os.environ[name]))
    if "LOCAL_RANK" not in os.environ or not os.environ.get("WORLD_SIZE", "").isdecimal():
        return 1
    # Lightning tells only the whole job's size. A machine has a rank for each GPU, or else all of them.
    world_size = max(1, int(os.environ["WORLD_SIZE"]))
    return min(world_size, torch.cuda.device_count() or world_size)


class _Thread(threading.local):
    stopping = threading.Event()
    """Set when the thread's pool is closing. Other threads share one that is never set."""


_thread = _Thread()
_stop_signals: weakref.WeakSet[threading.Event] = weakref.WeakSet()
os.register_at_fork(after_in_child=_stop_signals.clear)


def _stop_pools() -> None:
    for signal in list(_stop_signals):
        signal.set()


# Python joins the threads of a pool that is still open, before it runs `atexit`'s functions.
threading._register_atexit(_stop_pools)  # type: ignore[attr-defined]


def stop_on(signal: threading.Event) -> None:
    """From now on, `pause` raises on this thread once `signal` is set."""
    _thread.stopping = signal


def pause(seconds: float = 0) -> None:
    """Sleep, or raise `CancelledError` as soon as this thread's pool is closing."""
    if _thread.stopping.wait(seconds) if seconds else _thread.stopping.is_set():
        raise CancelledError


@contextmanager
def thread_pool(threads: int, name: str) -> Iterator[ThreadPoolExecutor]:
    """A pool that, on the way out, stops its work at the next `pause` and leaves no thread behind."""
    _stop_signals.add(stopping := threading.Event())
    pool = ThreadPoolExecutor(threads, f"clippipes-{name}", stop_on, (stopping,))
    try:
        yield pool
    finally:
        stopping.set()
        pool.shutdown(cancel_futures=True)


def is_spawning() -> bool:
    """Whether the object being pickled is on its way to a spawn or forkserver child."""
    return get_spawning_popen() is not None


class ForkGuard:
    """Delays `fork` until no other thread can hold one of a C library's locks, which would hang the child.

    Threads call the library inside `with guard.lock()`. A thread also enters the library as it exits, to free
    its thread-local data, and before Python 3.13 that happens after `Thread.join` has returned.
    """

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(before=self._hold, after_in_parent=self._release, after_in_child=self._reset)

    def _reset(self) -> None:
        self._locks: dict[threading.Thread, AbstractContextManager[bool]] = {}
        self._registering, self._held = threading.RLock(), ExitStack()

    def lock(self) -> AbstractContextManager[bool]:
        """The calling thread's own lock, so that threads do not wait for each other."""
        if (thread := threading.current_thread()) not in self._locks:
            with self._registering:
                self._forget_exited()
                self._locks[thread] = threading.RLock()
        return self._locks[thread]

    def _hold(self) -> None:
        self._registering.acquire()
        for own in self._locks.values():
            self._held.enter_context(own)
        deadline = time.monotonic() + 5  # In case the system has reused a thread's id.
        while not all(thread.is_alive() for thread in self._locks) and time.monotonic() < deadline:
            time.sleep(0.001)
            self._forget_exited()

    def _release(self) -> None:
        self._held.close()
        self._registering.release()

    def _forget_exited(self) -> None:
        self._locks = {
            thread: own
            for thread, own in self._locks.items()
            if thread.is_alive() or os.path.exists(f"/proc/self/task/{thread.native_id}")
        }


class PerProcess(Generic[T]):
    """A value made once in each process: locks, event loops and handles do not survive `fork`.

    A child keeps its parent's value alive but unused, since finalising it there could block.
    """

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._values: dict[int, T] = {}

    def get(self) -> T:
        pid = os.getpid()
        if pid not in self._values:
            self._values.setdefault(pid, self._make())
        return self._values[pid]


class Memo(Generic[T]):
    """An `LRUCache` that threads share, and that computes a key once at a time. Keep it in a `PerProcess`."""

    def __init__(self, capacity: int, weigh: Callable[[T], int] = lambda _: 1) -> None:
        # A value over the capacity is cached too, alone.
        self._values: LRUCache[Hashable, T] = LRUCache(capacity, lambda value: min(weigh(value), capacity))
        self._lock = threading.Condition()
        once = cached(self._values, key=lambda key, _: key, condition=self._lock)
        self.get: Callable[[Hashable, Callable[[], T]], T] = once(lambda _, compute: compute())

    def peek(self, key: Hashable) -> T | None:
        with self._lock:
            return self._values.get(key)

    def clear(self) -> None:
        with self._lock:
            self._values.clear()
