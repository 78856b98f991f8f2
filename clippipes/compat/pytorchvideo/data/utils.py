"""Tensor layouts, and a sampler's split among workers."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import Sampler, get_worker_info


def thwc_to_cthw(data: torch.Tensor) -> torch.Tensor:
    """A view of (T, H, W, C) as (C, T, H, W)."""
    return data.movedim(3, 0)


class MultiProcessSampler(Sampler[Any]):
    """Gives each of a DataLoader's workers its own consecutive part of `sampler`."""

    def __init__(self, sampler: Iterable[Any]) -> None:
        self._sampler = sampler

    def __iter__(self) -> Iterator[Any]:
        if (worker := get_worker_info()) is None:
            return iter(self._sampler)
        items = list(self._sampler)
        return (items[at] for at in np.array_split(np.arange(len(items)), worker.num_workers)[worker.id])
