"""Batch tensors that decoders write into, so that collating copies nothing."""

import math

import numpy as np
import torch
from torch.utils.data import get_worker_info


def new_batch(shape: tuple[int, ...]) -> torch.Tensor:
    """Uninitialised uint8. In a worker it is shared memory, which reaches the main process with no copy."""
    if get_worker_info() is None:
        return torch.from_numpy(np.empty(shape, np.uint8))  # numpy asks for huge pages, which fault less.
    storage = torch.UntypedStorage._new_shared(math.prod(shape))  # type: ignore[no-untyped-call]
    return torch.empty(0, dtype=torch.uint8).set_(storage).view(shape)


def stack(tensors: list[torch.Tensor]) -> torch.Tensor:
    """`torch.stack`, which is free where the tensors are the rows of one batch tensor, in order."""
    base, shape = tensors[0]._base, (len(tensors), *tensors[0].shape)
    if base is not None and base.numel() == math.prod(shape) and base.is_contiguous():
        rows = zip(tensors, base.view(shape), strict=True)
        if all(a.data_ptr() == b.data_ptr() and a.shape == b.shape and a.is_contiguous() for a, b in rows):
            return base.view(shape)
    return torch.stack(tensors)
