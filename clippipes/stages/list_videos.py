"""The source stage of `list_videos`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc

from clippipes.core.items import FILE, ROW, Extents, Key
from clippipes.core.plan import Plan
from clippipes.core.run import Run
from clippipes.labels.several import linked, places_of
from clippipes.masking import redact
from clippipes.sampling.hashing import Ints, permute
from clippipes.sources.videos.catalog import Catalog, cells_of
from clippipes.sources.videos.video import Video
from clippipes.storage import urls


@dataclass(eq=False, repr=False)
class Videos(Plan):
    NAME = "list_videos"
    catalog: Catalog
    split_columns: tuple[str, ...] = ()
    """The columns that may hold the rows' splits, unless `split=` said which to list."""

    def setup(self) -> None:
        catalog = self.catalog
        self.declare(
            classes=catalog.classes,
            multi_label="labels" in catalog.column_names,
            columns=catalog.extra_columns,
            rows=len(catalog),
            listing=self.NAME,
            storage=catalog.storage,
        )

    def __len__(self) -> int:
        return len(self.catalog)

    def by_id(self, ids: Ints, run: Run) -> Iterator[Video]:
        for first in range(0, len(ids), 256):
            yield from self.catalog.videos(ids[first : first + 256])

    def column_of(self, key: Key, epoch: int) -> Any:
        if isinstance(key, Extents):
            return np.concatenate([key.of(*block).astype(np.int16) for block in self.catalog.extents()])
        if key == ROW:
            return np.arange(len(self))
        if key == FILE:
            files = np.fromiter(map(hash, self._places()), np.int64, len(self.catalog.table))
            return files if (place := places_of(self.catalog.table)) is None else linked(files, place)
        column = self.catalog.column(key) if isinstance(key, str) else None
        if column is None:
            return super().column_of(key, epoch)
        return column.to_pylist() if column.null_count else column.to_numpy()

    def _places(self) -> Iterator[tuple[str, int, str | None]]:
        """Each row's URL, offset and entry. This is faster than building each row's `Location`."""
        for part in self.catalog.table.to_batches(4096):
            names, files, offsets, entries = (
                cells_of(part, column) for column in ("name", "file", "offset", "entry")
            )
            for name, file, offset, entry in zip(names, files, offsets, entries, strict=True):
                yield urls.join(self.catalog.root, file or name or ""), offset or 0, entry

    def identity(self) -> dict[str, Any]:
        return {"examples": len(self), **self.catalog.fingerprints}

    def stand_ins(self, item: Any, run: Run, any_class: bool) -> Iterator[Video]:
        peers, key = None, item.stand_in_key(run.epoch)
        if self.facts.classes and not any_class:
            [video] = self.catalog.videos(np.array([item.index]))
            peers = np.flatnonzero(pc.equal(self.catalog.column("label"), video.label))
        count = len(self) if peers is None else len(peers)
        for first in range(0, count, 32):
            rows = permute(np.arange(first, min(first + 32, count)), count, key)
            rows = rows if peers is None else peers[rows]
            yield from self.catalog.videos(rows[rows != item.index])

    def __repr__(self) -> str:
        root = redact(self.catalog.root)
        return f"list_videos({root!r}, videos={len(self)}, classes={len(self.facts.classes or ())})"
