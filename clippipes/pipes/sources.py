"""Where a pipe begins: a catalog of videos, anything with random access, or any other iterable."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from torch.utils.data._utils import worker as torch_worker

from clippipes.catalog.catalog import Catalog, Video
from clippipes.errors import UsageError
from clippipes.pipes.items import Key
from clippipes.pipes.stage import Plan, Run, Stage, Stream, replay
from clippipes.sampling.hashing import Ints, key_of, permute
from clippipes.storage import urls
from clippipes.storage.local import digest
from clippipes.storage.store import Storage

outer_run: ContextVar[Run | None] = ContextVar("outer_run", default=None)
"""Set while a foreign iterable is being pulled, for any pipe of ours that it wraps."""


@dataclass(eq=False, repr=False)
class Videos(Plan):
    name = "list_videos"
    catalog: Catalog

    def __len__(self) -> int:
        return len(self.catalog)

    def items(self, ids: Ints, epoch: int) -> Iterator[Video]:
        for first in range(0, len(ids), 256):
            yield from self.catalog.videos(ids[first : first + 256])

    def column(self, key: Key) -> Any:
        column = self.catalog.column(key) if isinstance(key, str) else None
        if column is None:
            return super().column(key)
        return column.to_pylist() if column.null_count else column.to_numpy()

    @property
    def classes(self) -> list[str] | None:
        return self.catalog.classes

    @property
    def storage(self) -> Storage:
        return self.catalog.storage

    def identity(self) -> dict[str, Any]:
        return {"examples": len(self), "dataset": self.catalog.fingerprint}

    def stand_ins(self, item: Any, epoch: int, any_class: bool = False) -> Iterator[Video]:
        labels = self.column("label")
        peers = np.arange(len(self)) if any_class else np.flatnonzero(labels == labels[item.index])
        key = key_of(epoch, "stand-in", item.index, item.repeat)
        for first in range(0, len(peers), 32):
            rows = peers[permute(np.arange(first, min(first + 32, len(peers))), len(peers), key)]
            yield from self.catalog.videos(rows[rows != item.index])

    def __repr__(self) -> str:
        root = urls.redact(self.catalog.root)
        return f"list_videos({root!r}, videos={len(self)}, classes={len(self.classes or ())})"


@dataclass(eq=False, repr=False)
class Indexable(Plan):
    """A list, an array, a map-style dataset: whatever has `len` and takes an index."""

    name = "Pipe"
    values: Any

    def __len__(self) -> int:
        return len(self.values)

    def items(self, ids: Ints, epoch: int) -> Iterator[Any]:
        return map(self.values.__getitem__, ids.tolist())

    @property
    def classes(self) -> list[str] | None:
        return getattr(self.values, "classes", None)

    def identity(self) -> dict[str, Any]:
        return {"examples": len(self), "dataset": self._fingerprint}

    @cached_property
    def _fingerprint(self) -> str:
        """Of the plain values among a list's first items. Other objects have no form that is stable."""
        with suppress(TypeError, ValueError):
            if isinstance(self.values, list | tuple | range):
                return digest(json.dumps(list(self.values[:4096]), default=lambda _: None))[:16]
        return type(self.values).__name__

    def __repr__(self) -> str:
        return f"Pipe({type(self.values).__name__} of {len(self)})"


@dataclass(eq=False, repr=False)
class Foreign(Stage):
    """Any other iterable. Every worker runs all of it and keeps its own turns, and a resume replays it."""

    name = "Pipe"
    iterable: Any
    inner: list[Stage] = field(default_factory=list)
    """The pipes of ours that it wraps."""
    _used = False

    def length(self, start: int = 0) -> int | None:
        try:
            return max(0, len(self.iterable) - start)
        except (TypeError, NotImplementedError):
            return None

    @property
    def classes(self) -> list[str] | None:
        return getattr(self.iterable, "classes", None) or (self.inner[0].classes if self.inner else None)

    @property
    def storage(self) -> Storage:
        return self.inner[0].storage if self.inner else Storage()

    def identity(self) -> dict[str, Any]:
        # The position counts this rank's items, so the wrapped pipes must keep their step as well.
        return (
            {"wrapped": [[stage.step_samples, stage.sequence()] for stage in self.inner]}
            if self.inner
            else {}
        )

    def stream(self, run: Run) -> Stream:
        yield from run.own(replay(self._pull(run), run, self))

    def _pull(self, run: Run) -> Stream:
        if self._used and isinstance(self.iterable, Iterator):
            raise UsageError(
                f"{self!r} was used up by an earlier pass: give Pipe something re-iterable, like a list"
            )
        self._used, end = True, object()
        if hasattr(self.iterable, "set_epoch"):
            self.iterable.set_epoch(run.epoch)
        with _as_only_worker(run):
            items = iter(self.iterable)
        while True:
            with _as_only_worker(run):
                item = next(items, end)
            if item is end:
                return
            yield item

    def __repr__(self) -> str:
        return f"Pipe({type(self.iterable).__name__})"


@contextmanager
def _as_only_worker(run: Run) -> Iterator[None]:
    """Hide the other workers, or a dataset that splits itself among them would be split twice."""
    info, token = torch_worker._worker_info, outer_run.set(run)
    torch_worker._worker_info = None
    try:
        yield
    finally:
        torch_worker._worker_info = info
        outer_run.reset(token)
