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
    """Collect what each rank would get from `DataLoader(build(), batch_size=None)`, without any process.

    A pipe with no `shard` is accepted here, and every rank gets all of it.

    Args:
        build: A function that builds the pipe. It is called for each rank and worker, with `RANK` and
            `WORLD_SIZE` set in the environment.
        world_size: The number of ranks.
        num_workers: The number of workers on each rank.
        epoch: The epoch to set on each pipe that has `set_epoch`.

    Returns:
        A list of items for each rank.

    Raises:
        Exception: Whatever `build` or the pipe raises.

    Example:
        >>> from clippipes.testing import simulate
        >>> simulate(lambda: cp.Pipe(list(range(6))).shard(), world_size=2, num_workers=2)
        [[0, 2, 4], [1, 3, 5]]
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
