"""Send a worker's steps to the training process: large tensors in pooled shared memory, the rest inline.

torch allocates new shared memory for every tensor, and opens a connection to pass its file descriptor. The
page faults add 50% to a worker's decoding time, and the connections cost the training loop milliseconds.
"""

import io
import math
import os
import pickle
import threading
import uuid
import weakref
from itertools import count
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch

from clippipes.media import buffers

_IN_LINE_BYTES = 32 << 10
_HEADER_BYTES = 64
_MOST_AGE = 64
"""A block is dropped from the pool after this many loans of other blocks, even if the loop still holds it."""

_inboxes: "weakref.WeakValueDictionary[str, Inbox]" = weakref.WeakValueDictionary()
_forks = [0]
os.register_at_fork(before=lambda: _forks.__setitem__(0, _forks[0] + 1))


class _Block:
    """A block of shared memory. Its header counts how many times the training process has released it."""

    def __init__(self, number: int, size: int) -> None:
        self.number, self.size = number, size
        self.storage = torch.UntypedStorage._new_shared(_HEADER_BYTES + size)  # type: ignore[no-untyped-call]
        self.memory = _bytes_of(self.storage)
        self.address = self.storage.data_ptr() + _HEADER_BYTES
        self.sent = self.lent_at = 0
        self.loan: Any = lambda: None

    @property
    def is_spare(self) -> bool:
        return self.loan() is None and _returns(self.memory)[0] == self.sent


class Outbox:
    """The worker's side. Calling it packs a step into an object that unpickles as that step."""

    def __init__(self, inbox: "Inbox") -> None:
        self._inbox = inbox.key

    def open(self) -> None:
        """Set up the pool in the worker, so that batches are decoded directly into shared blocks."""
        self._blocks: list[_Block] = []
        self._lock, self._clock = threading.Lock(), count()
        buffers.shared = self.lend

    def lend(self, size: int) -> Any:
        """Return a shared buffer that stays reserved while anything in either process refers to it."""
        with self._lock:
            now = next(self._clock)
            fitting = (block for block in self._blocks if size <= block.size <= 2 * size and block.is_spare)
            block = next(fitting, None) or _Block(now, size)
            loan = block.memory[_HEADER_BYTES:][:size]
            block.loan, block.lent_at = weakref.ref(loan), now
            others = (other for other in self._blocks if now - _MOST_AGE < other.lent_at < now)
            self._blocks = [block, *others]
        return loan

    def block_of(self, tensor: torch.Tensor) -> _Block | None:
        address = tensor.untyped_storage().data_ptr()
        return next((block for block in self._blocks if block.address == address), None)

    def __call__(self, step: Any) -> "_Packed":
        """Pickle the step eagerly.

        On the queue's feeder thread, a pickling error would only be printed, and the loop would hang.
        """
        _Pickler(self, file := io.BytesIO()).dump(step)
        return _Packed(self._inbox, os.getpid(), {block.number for block in self._blocks}, file.getvalue())


class _Pickler(ForkingPickler):
    def __init__(self, outbox: Outbox, file: io.BytesIO) -> None:
        super().__init__(file)
        self._outbox = outbox
        self._copies: list[torch.Tensor] = []

    def reducer_override(self, value: Any) -> Any:
        if type(value) is _Block:  # Reached once a step, however many tensors share the block.
            value.sent += 1
            return _borrow, (
                self._outbox._inbox,
                os.getpid(),
                value.number,
                value.sent == 1 and value.storage,
            )
        if type(value) is not torch.Tensor or not _is_plain(value):
            return NotImplemented
        if (block := self._outbox.block_of(value)) is None:
            if value.nbytes <= _IN_LINE_BYTES:
                dense = torch.empty(value.shape, dtype=value.dtype).copy_(value)
                data = bytearray(dense.view(-1).view(torch.uint8).numpy())
                return _tensor_in, (data, value.dtype, value.shape, dense.stride(), 0)
            strides = torch.empty_like(value, device="meta").stride()
            value = _tensor_in(self._outbox.lend(value.nbytes), value.dtype, value.shape, strides, 0).copy_(
                value
            )
            self._copies.append(value)
            block = self._outbox.block_of(value)
        return _tensor_in, (block, value.dtype, value.shape, value.stride(), value.storage_offset())


class _Packed:
    def __init__(self, *parts: Any) -> None:
        self._parts = parts

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, self._parts


class Inbox:
    """The training process's side, which keeps each worker's blocks mapped."""

    def __init__(self) -> None:
        self.key = uuid.uuid4().hex
        self.blocks: dict[int, dict[int, Any]] = {}
        _inboxes[self.key] = self


def _unpack(inbox: str, worker: int, kept: set[int], data: bytes) -> Any:
    blocks = _inboxes[inbox].blocks.setdefault(worker, {})
    step = pickle.loads(data)
    for number in blocks.keys() - kept:
        del blocks[number]
    return step


def _borrow(inbox: str, worker: int, number: int, storage: Any) -> Any:
    blocks = _inboxes[inbox].blocks[worker]
    memory = blocks[number] if storage is False else blocks.setdefault(number, _bytes_of(storage))
    loan = memory[_HEADER_BYTES:]  # The tensor's storage, and so every view of it, keeps this alive.
    weakref.finalize(loan, _give_back, memory, _forks[0]).atexit = False
    return loan


def _give_back(memory: Any, forks: int) -> None:
    if forks == _forks[0]:  # Otherwise a forked child may still be reading it.
        _returns(memory)[0] += 1


def _returns(memory: Any) -> Any:
    return memory[:8].view(np.int64)


def _bytes_of(storage: torch.UntypedStorage) -> Any:
    return torch.empty(0, dtype=torch.uint8).set_(storage).numpy()


def _tensor_in(memory: Any, dtype: torch.dtype, shape: Any, strides: Any, offset: int) -> torch.Tensor:
    if not math.prod(shape):
        return torch.empty(shape, dtype=dtype)
    flat = torch.frombuffer(memory, dtype=dtype, count=len(memory) // dtype.itemsize)
    return flat.as_strided(shape, strides, offset)


def _is_plain(tensor: torch.Tensor) -> bool:
    """Whether the tensor is fully described by its values, shape and dtype."""
    is_special = tensor.requires_grad or tensor.is_quantized or tensor.is_nested or vars(tensor)
    is_lazy = tensor.is_conj() or tensor.is_neg()
    return tensor.is_cpu and tensor.layout == torch.strided and not (is_special or is_lazy)
