"""Ranks and workers simulated one after another, in this process."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any
from unittest import mock

from torch.utils.data._utils import worker as torch_worker


def simulate(
    build: Callable[[], Iterable[Any]], *, world_size: int = 1, num_workers: int = 0, epoch: int = 0
) -> list[list[Any]]:
    """What each rank would get from `DataLoader(build(), batch_size=None)`, with no process started.

    A pipe with no `shard` is not refused here: every rank gets all of it.

    Args:
        build: Makes the pipe. It is called for each rank and worker, with torchrun's variables set.
        world_size: The number of ranks.
        num_workers: On each.
        epoch: Set on each pipe.
    """
    return [_rank(build, rank, world_size, num_workers, epoch) for rank in range(world_size)]


def interleave(shares: list[list[Any]]) -> list[Any]:
    """The items of `shares`, taken in turns."""
    absent = object()
    return [item for turn in zip_longest(*shares, fillvalue=absent) for item in turn if item is not absent]


def _rank(build: Callable[[], Any], rank: int, world_size: int, num_workers: int, epoch: int) -> list[Any]:
    shares = []
    for worker in range(max(1, num_workers)):
        with mock.patch.dict(os.environ, RANK=str(rank), WORLD_SIZE=str(world_size)):
            pipe = build()
            if hasattr(pipe, "set_epoch"):
                pipe.set_epoch(epoch)
            with _as_worker(pipe, worker, num_workers):
                shares.append(list(iter(pipe)))
    return interleave(shares)


@contextmanager
def _as_worker(pipe: Any, worker: int, num_workers: int) -> Iterator[None]:
    info = torch_worker.WorkerInfo(id=worker, num_workers=num_workers, seed=worker, dataset=pipe)
    with mock.patch.object(torch_worker, "_worker_info", info if num_workers else None):
        yield
