"""The dataset that torchdata runs, and the steps that come back from it."""

import warnings
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import torch
from torch.utils.data import IterableDataset, get_worker_info

from clippipes.errors import ClipPipesError
from clippipes.pipes.cells import Cell
from clippipes.pipes.failures import Failure
from clippipes.pipes.stage import GAP, Run, Stage


class Step(NamedTuple):
    """An item, with what its worker has counted and met since the one before."""

    item: Any
    stats: dict[str, float]
    failures: list[Failure]
    counts: bool = True
    """False for a worker's closing report, which is no step of the epoch."""
    error: ClipPipesError | None = None


class Steps(IterableDataset[Step]):
    """A plain dataset: given a DataPipe, a DataLoader makes a new process group for every pass."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self.cursor = Cell()
        """The epoch and position at which the next pass begins."""

    def __iter__(self) -> Iterator[Step]:
        (epoch, start), info = self.cursor.get(), get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        failures: list[Failure] = []
        run = Run(epoch=epoch, start=start, worker=worker, workers=workers, report=failures.append)
        return self._steps(run, failures)

    def _steps(self, run: Run, failures: list[Failure]) -> Iterator[Step]:
        error = None
        try:
            with closing(self._stage.stream(run)) as stream:
                for item in stream:
                    met, failures[:] = failures[:], []
                    yield Step(item, run.stats.drain(), met)
        except ClipPipesError as raised:  # Sent as it is, since torch would bury its message in a traceback.
            error = raised
        yield Step(GAP, run.stats.drain(), failures, counts=False, error=error)


class Workers:
    """Passes over `steps` on a `StatefulDataLoader`, whose processes live on only where that is asked for."""

    def __init__(self, steps: Steps, **options: Any) -> None:
        self._steps, self._options = steps, options
        self._loader: Any = None
        self._iterator: Any = None

    def run(self) -> Generator[Step, None, None]:
        if not self._options["num_workers"]:
            yield from self._steps
            return
        if self._loader is None:
            from torchdata.stateful_dataloader import StatefulDataLoader

            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "'set_vital' is deprecated")
                self._loader = StatefulDataLoader(
                    self._steps,
                    batch_size=None,
                    collate_fn=_unchanged,
                    generator=torch.Generator().manual_seed(
                        0
                    ),  # Or it draws on the training loop's generator.
                    snapshot_every_n_steps=None,
                    **self._options,
                )
        self._iterator = iter(self._loader)
        while (step := next(self._iterator, None)) is not None:
            yield step

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_loader": None, "_iterator": None}

    def stop(self) -> None:
        iterator, self._loader, self._iterator = self._iterator, None, None
        if iterator is not None:
            iterator._shutdown_workers()


def _unchanged(step: Step) -> Step:
    return step
