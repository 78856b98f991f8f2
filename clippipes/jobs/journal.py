"""Finished work, kept as part files beside an index until some rank finds it complete and merges them."""

import os
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from clippipes.errors import DatasetError, FileChangedError, MissingFileError, UsageError
from clippipes.formats.index_file import Index, read_parquet, write_parquet, write_unpacked
from clippipes.formats.index_rows import SCHEMA, Row
from clippipes.storage import urls
from clippipes.storage.listing import list_files
from clippipes.storage.naming import shown_apart
from clippipes.storage.store import Storage
from clippipes.storage.versions import FileInfo

FLUSH_SECONDS = 3.0

_PART_BYTES = 16 << 20


class Journal:
    """The rows of the index at `url` and of its parts. Ranks share it through storage alone.

    Leaving its `with` block saves the rows that wait, also on an error. `scratch` is a local folder.
    """

    def __init__(self, storage: Storage, url: str, scratch: Path) -> None:
        self._storage, self._url, self._scratch = storage, url, scratch
        self._folder = f"{url}.parts"
        self._parts: dict[str, FileInfo] = {}
        self._waiting: list[Row] = []
        self._waiting_bytes, self._flushed = 0, time.monotonic()

    def __enter__(self) -> "Journal":
        return self

    def __exit__(self, *_: Any) -> None:
        self.flush()

    def add(self, *rows: Row) -> None:
        self._waiting += rows
        self._waiting_bytes += sum(len(row.get("frame_table") or b"") for row in rows)
        if self._waiting_bytes >= _PART_BYTES or time.monotonic() - self._flushed >= FLUSH_SECONDS:
            self.flush()

    def flush(self) -> None:
        rows, self._waiting, self._waiting_bytes = self._waiting, [], 0
        if rows:
            name = f"{time.time_ns()}-{uuid.uuid4().hex[:12]}.parquet"
            self._write(urls.join(self._folder, name), iter([pa.RecordBatch.from_pylist(rows, SCHEMA)]))
        self._flushed = time.monotonic()

    def read(self) -> Index:
        """All the rows that any rank has saved, newest first. It replaces the result of an earlier call."""
        path, state = self._scratch / "journal.arrow", self._look()
        while True:
            path.unlink(missing_ok=True)
            try:
                write_unpacked(path, self._batches(*state))
                self._parts = state[0]
                return Index(path, self._url)
            except (MissingFileError, FileChangedError, DatasetError):
                # Another rank may have merged the parts meanwhile.
                if state == (state := self._look()):
                    raise

    def merge(self, rows: Index, keep: NDArray[np.int64]) -> None:
        """Make the rows `keep` of the last `read` the index, in one step, and then remove the parts."""
        wanted = np.zeros(rows.table.num_rows, bool)
        wanted[keep] = True
        if self._parts or not wanted.all():
            masks = np.split(wanted, np.cumsum([batch.num_rows for batch in rows.batches])[:-1])
            self._write(self._url, map(pa.RecordBatch.filter, rows.batches, masks))
        for name in self._parts:
            with suppress(MissingFileError):
                self._storage.remove(urls.join(self._folder, name))
        if urls.is_local(self._folder):
            with suppress(OSError):
                os.rmdir(self._folder)

    def _look(self) -> tuple[dict[str, FileInfo], FileInfo | None]:
        """The parts come first: if a merge takes one away, the index that is seen next holds its rows."""
        parts, merged = {}, None
        with suppress(MissingFileError):
            listing = list_files(self._storage, self._folder)
            parts = {name: info for name, info in listing.items() if name.endswith(".parquet")}
        with suppress(MissingFileError):
            merged = self._storage.info(self._url)
        if merged is not None and merged.is_folder:
            raise UsageError(f"{self._url} is a folder; name a file, such as index.parquet")
        return parts, merged

    def _batches(self, parts: dict[str, FileInfo], merged: FileInfo | None) -> Iterator[pa.RecordBatch]:
        for name, info in reversed(parts.items()):
            with suppress(DatasetError):  # A part that a power failure cut short: its work is done again.
                yield from read_parquet(self._storage, urls.join(self._folder, name), info)
        if merged is not None:
            yield from read_parquet(self._storage, self._url, merged)

    def _write(self, url: str, batches: Iterator[pa.RecordBatch]) -> None:
        draft = self._scratch / "journal.parquet"
        write_parquet(draft, batches)
        self._storage.write(url, draft)


def find_rows(wanted: pa.Array, stored: pa.ChunkedArray) -> NDArray[np.int64]:
    """The first place of each wanted value among the stored ones, or -1."""
    return np.asarray(pc.index_in(wanted, stored.combine_chunks()).fill_null(-1), np.int64)


def unreadable(rows: Index, places: NDArray[np.int64], names: list[str]) -> dict[str, str]:
    """The cause for each of `names` whose row, at its place, records one."""
    errors = rows.table["error"].take(pa.array(places, mask=places < 0)).to_pylist()
    bad = [(name, error) for name, error in zip(names, errors, strict=True) if error is not None]
    return dict(zip(shown_apart(name for name, _ in bad), (error for _, error in bad), strict=True))
