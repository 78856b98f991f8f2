"""Share tasks among ranks, and run a rank's share on its cores."""

import multiprocessing
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader, Dataset

from clippipes.core.ranks import Ranks
from clippipes.errors import ClipPipesError, WorkerError, check_int
from clippipes.process import usable_cores
from clippipes.progress import track
from clippipes.sampling.hashing import key_of
from clippipes.storage.clients.hdfs import HdfsClient
from clippipes.storage.local import temporary_room

T = TypeVar("T")
R = TypeVar("R")


class Pool:
    """`num_workers` processes, by default one for each of this rank's cores; with 0, the caller's own."""

    def __init__(self, num_workers: int | None, rank: int | None, world_size: int | None) -> None:
        if num_workers is not None:
            check_int("num_workers", num_workers, 0)
        self._workers = usable_cores() if num_workers is None else num_workers
        self._rank, self._world_size = Ranks(rank, world_size).resolve()

    def owns(self, name: str) -> bool:
        """Ranks agree on this whenever they start, and whatever else they have listed."""
        return key_of("share", name) % self._world_size == self._rank

    def map(self, work: Callable[[T], R], tasks: Iterable[T], count: int, description: str) -> Iterator[R]:
        """The results in order. Tasks are drawn only a little ahead, and workers end if this process dies."""
        workers = min(self._workers, count) if count > 1 else 0
        method = None
        if workers:
            method = "spawn" if HdfsClient.java_pid else multiprocessing.get_start_method()
        loader = DataLoader(
            _Work(work),
            batch_size=None,
            sampler=tasks,
            num_workers=workers,
            collate_fn=_as_it_is,
            multiprocessing_context=method,
            prefetch_factor=4 if workers else None,
            generator=torch.Generator(),  # Without its own generator, DataLoader consumes the global RNG.
        )
        for result in track(_results(loader, method), description, count):
            if isinstance(result, ClipPipesError):
                raise result
            yield result


def _results(loader: DataLoader[Any], method: str | None) -> Iterator[Any]:
    """A worker that is not forked imports the main script first, and dies if that starts the job again."""
    try:
        results = iter(loader)
        first = list(islice(results, 1))
    except (RuntimeError, ConnectionError, EOFError) as error:
        if method in (None, "fork") or str(error).startswith("Caught "):  # torch relays a live worker's so.
            raise
        raise WorkerError(
            f"the workers died at start-up. Under the start method {method!r} each imports your script, "
            'so start the job under `if __name__ == "__main__":`; or pass num_workers=0'
        ) from error
    yield from first
    yield from results


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A local folder for one job. After an error, its workers may still be writing there."""
    with (
        temporary_room(),
        tempfile.TemporaryDirectory(prefix="clippipes-", ignore_cleanup_errors=True) as folder,
    ):
        yield Path(folder)


@dataclass(frozen=True)
class _Work(Dataset[Any]):
    work: Callable[[Any], Any]

    def __getitem__(self, task: Any) -> Any:
        try:
            with temporary_room():
                return self.work(task)
        except ClipPipesError as error:  # Raised here, it would get a traceback for its message.
            return error


def _as_it_is(result: T) -> T:
    return result
