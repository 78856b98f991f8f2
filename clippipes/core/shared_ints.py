"""Pairs of integers in shared memory, which a process writes and its forked or spawned workers read."""

import mmap
import os
import struct
import tempfile
import weakref
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import DupFd
from typing import Any

from clippipes.process import PerProcess

_PAIR = struct.Struct("qq")
_ARENA_BYTES = 16 << 20  # Sparse: only pages that hold pairs take memory.


class _Arena:
    """One memory-mapped file for all of a process's pairs, so that a pipe needs no file descriptor."""

    def __init__(self, descriptor: int | None = None) -> None:
        if descriptor is None:
            descriptor = _nameless_file()
            os.truncate(descriptor, _ARENA_BYTES)
        self.descriptor = descriptor
        self.memory = mmap.mmap(descriptor, _ARENA_BYTES)
        self.fresh = iter(range(0, _ARENA_BYTES, _PAIR.size))
        self.freed: list[int] = []
        # A child must be handed a descriptor only once, however many picklers ask for it.
        self.handles: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def _nameless_file() -> int:
    if hasattr(os, "memfd_create"):  # On a full disk, a write to a mapped file would be a bus error.
        return os.memfd_create("clippipes")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


_own = PerProcess(_Arena)
_inherited: dict[int, _Arena] = {}


class SharedInts:
    """A pair of integers shared with child processes. A child that calls `set` or `claim` gets its own copy.

    So a rank's workers see the rank's writes, but ranks forked from one parent stay independent.
    """

    def __init__(self, first: int = 0, second: int = 0) -> None:
        self._allocate((first, second))

    def get(self) -> tuple[int, int]:
        first, second = _PAIR.unpack_from(self._arena.memory, self._offset)
        return first, second

    def set(self, first: int, second: int) -> None:
        self.claim()
        self.publish(first, second)

    def publish(self, first: int, second: int) -> None:
        """Write in place, with no copy, so that a worker's parent and later workers see the values too."""
        _PAIR.pack_into(self._arena.memory, self._offset, first, second)

    def claim(self) -> None:
        """Make this process the writer. Call it before starting workers."""
        if self._arena is not _own.get():
            self._allocate(self.get())

    def _allocate(self, values: tuple[int, int]) -> None:
        arena = self._arena = _own.get()
        self._offset = arena.freed.pop() if arena.freed else next(arena.fresh)
        weakref.finalize(self, arena.freed.append, self._offset).atexit = False
        _PAIR.pack_into(arena.memory, self._offset, *values)

    def __reduce__(self) -> tuple[Any, ...]:
        child = get_spawning_popen()
        if child is None:
            return SharedInts, self.get()
        if child not in self._arena.handles:
            self._arena.handles[child] = DupFd(self._arena.descriptor)
        return _attach, (self._arena.handles[child], self._offset)


def _attach(handle: Any, offset: int) -> SharedInts:
    descriptor = handle.detach()
    if descriptor not in _inherited:
        _inherited[descriptor] = _Arena(descriptor)
    pair = SharedInts.__new__(SharedInts)
    pair._arena, pair._offset = _inherited[descriptor], offset
    return pair
