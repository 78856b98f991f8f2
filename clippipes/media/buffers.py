"""Batch tensors that decoders write into, so that collating copies nothing."""

import math
import weakref
from collections import deque
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import get_worker_info

shared: Callable[[int], NDArray[np.uint8]] | None = None
"""In a `Loader`'s worker, lends that many bytes of memory that the training process has mapped."""


class BatchBuffers:
    """Hands out uninitialised tensors, and reuses the memory of one that nothing refers to any more.

    Fresh memory costs a fault for each page, which matters for the large batches of evaluation.
    """

    def __init__(self) -> None:
        self._spare: deque[NDArray[np.uint8]] = deque(maxlen=1)

    def new(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        size = math.prod(shape) * dtype.itemsize
        if shared is not None:
            return torch.frombuffer(shared(size), dtype=dtype).view(shape)
        if get_worker_info() is not None:  # A plain DataLoader sends shared memory with no copy.
            storage = torch.UntypedStorage._new_shared(size)  # type: ignore[no-untyped-call]
            return torch.empty(0, dtype=dtype).set_(storage).view(shape)
        memory = self._spare.pop() if self._spare else None
        if memory is None or memory.size != size:
            memory = np.empty(size, np.uint8)
        lent = memory[:]  # The tensor's storage, and so every view of it, keeps this alive.
        weakref.finalize(lent, _give_back, weakref.ref(self), memory).atexit = False
        return torch.frombuffer(lent, dtype=dtype).view(shape)


def _give_back(owner: "weakref.ref[BatchBuffers]", memory: NDArray[np.uint8]) -> None:
    if (buffers := owner()) is not None:
        buffers._spare.append(memory)


def stack(tensors: list[torch.Tensor]) -> torch.Tensor:
    """`torch.stack`, which is free where the tensors are the rows of one batch tensor, in order."""
    base, shape = tensors[0]._base, (len(tensors), *tensors[0].shape)
    if base is not None and base.numel() == math.prod(shape) and base.is_contiguous():
        rows = zip(tensors, base.view(shape), strict=True)
        if all(a.data_ptr() == b.data_ptr() and a.shape == b.shape and a.is_contiguous() for a, b in rows):
            return base.view(shape)
    return torch.stack(tensors)
