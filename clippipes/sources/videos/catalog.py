"""The table of a dataset's videos."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from clippipes.labels.cells import holds_lists, parsed, struct_columns
from clippipes.labels.several import PLACE
from clippipes.labels.spelling import spelling
from clippipes.labels.splits import SPLIT_COLUMNS, is_split
from clippipes.masking import redact
from clippipes.sources.origin import FrameTables, Origin
from clippipes.sources.shared_table import SharedTable
from clippipes.sources.videos.fingerprint import fingerprints
from clippipes.sources.videos.measuring import extents, measure
from clippipes.sources.videos.shard_tables import ShardTables
from clippipes.sources.videos.stated_info import StatedInfo
from clippipes.sources.videos.video import SEGMENT_COLUMNS, ExampleFile, Video
from clippipes.storage import urls
from clippipes.storage.reader import Location
from clippipes.storage.store import Storage
from clippipes.storage.versions import FileInfo

COLUMNS = {
    "name": pa.string(),  # Relative to the root, or absolute. An archive's member is `archive/member`.
    "label": pa.int64(),  # -1 where there is none, and in a multi-label dataset.
    "labels": pa.list_(pa.int64()),  # Only in a multi-label dataset.
    "start_seconds": pa.float64(),
    "end_seconds": pa.float64(),
    "start_frame": pa.int64(),
    "end_frame": pa.int64(),
    "file": pa.string(),  # The file that holds the bytes, where that is not `name`.
    "file_size": pa.int64(),
    "file_version": pa.string(),
    "offset": pa.int64(),  # With `size`, an archive member's bytes.
    "size": pa.int64(),
    "entry": pa.string(),  # As in `Member`.
    "listed_as": pa.int64(),  # As in `Location`.
    "index_row": pa.int64(),
    "split": pa.string(),  # Only where the names of files or folders tell several apart.
    "place": pa.int64(),  # Only where examples have several files, with a row each. See `labels.several`.
    "stream": pa.string(),  # The file's name in its example, unless that is a list of videos.
    "by_frame": pa.bool_(),  # As in `ExampleFile`.
    "stated": None,  # A struct of `StatedInfo`.
    "extras": None,  # A struct of the annotations' other columns.
}
"""`name` and `label` are required. The others may be absent or null."""

_BLOCK_ROWS = 1 << 16  # So many stay in a core's cache.


class Catalog:
    """A dataset's examples in a fixed order, as the `COLUMNS` of an Arrow table."""

    def __init__(
        self,
        root: str,
        table: pa.Table | ShardTables,
        classes: Sequence[str] | None,
        storage: Storage,
        *,
        index: FrameTables | None = None,
        notes: Sequence[str] = (),
        taken: Mapping[str, Any] | None = None,
        hub: Sequence[str] | None = None,
    ) -> None:
        """`hub` is what `hub_files` would find."""
        self.root, self.storage, self.index = root, storage, index
        self.classes = None if classes is None else list(classes)
        self.notes = list(notes)
        """What was warned of while listing, such as rows without a file."""
        self.taken = dict(taken or {})
        """The column of the annotations that was taken for each role."""
        self.was_cut = False
        """Whether `prepare` cut its videos out of longer ones."""
        self._has_lists: dict[str, bool] = {}
        self._shared = table if isinstance(table, ShardTables) else SharedTable(table)
        self.column_names: list[str] = table.schema.names
        for url in hub_files(root, table) if hub is None else hub:
            storage.exists(url)  # This pins and lists its folder, or each worker would, in every epoch.

    @property
    def table(self) -> pa.Table:
        """For a large listing, this computes all the labels."""
        return self._shared.table

    @cached_property
    def _starts(self) -> NDArray[np.int64] | None:
        """Where examples have several files: the first row of each, and then the number of rows."""
        if PLACE not in self.column_names:
            return None
        place = np.concatenate([block[PLACE].to_numpy() for block, _ in self._shared.blocks([PLACE])])
        return np.append(np.flatnonzero(place <= 0), len(place))

    @property
    def examples(self) -> pa.Table:
        """A row for each example: that of its first file."""
        return self.table if self._starts is None else self.table.take(self._starts[:-1])

    def __len__(self) -> int:
        return self._shared.num_rows if self._starts is None else len(self._starts) - 1

    def with_table(self, table: pa.Table) -> "Catalog":
        return Catalog(
            self.root, table, self.classes, self.storage, index=self.index, notes=self.notes, taken=self.taken
        )

    def videos(self, rows: NDArray[np.int64]) -> list[Video]:
        """The examples with those numbers."""
        origin = Origin(self.storage, self.classes, self.index, self)
        if self._starts is None:
            found = self._shared.rows(np.asarray(rows, np.int64))
            return [self._video(int(index), row, origin) for index, row in zip(rows, found, strict=True)]
        spans = [range(*self._starts[row : row + 2]) for row in rows]
        files = iter(self._shared.rows(np.fromiter(chain(*spans), np.int64)))
        return [
            self._with_files(int(index), list(islice(files, len(span))), origin)
            for index, span in zip(rows, spans, strict=True)
        ]

    @property
    def extra_columns(self) -> tuple[str, ...]:
        return tuple(self._shared.schema.field("extras").type.names) if "extras" in self.column_names else ()

    def split_columns(self) -> tuple[str, ...]:
        """The extras that have a split column's usual name, or whose first cells all name a split."""
        if not self.extra_columns:
            return ()
        first = self._shared.rows(np.arange(min(32, self._shared.num_rows)))
        flat = (
            own.name for own in self._shared.schema.field("extras").type if not pa.types.is_nested(own.type)
        )

        def holds_splits(name: str) -> bool:
            cells = [cell for row in first if (cell := (row["extras"] or {}).get(name))]
            return bool(cells) and all(isinstance(cell, str) and is_split(cell.strip()) for cell in cells)

        return tuple(own for own in flat if spelling(own) in SPLIT_COLUMNS or holds_splits(own))

    def column(self, name: str) -> pa.ChunkedArray | None:
        """The labels, or one of the extras, for all rows at once; None for any other field."""
        if name != "label" and name not in self.extra_columns:
            return None
        if name == "label":
            blocks = [block["label"] for block, _ in self._blocks("label")]
        else:
            blocks = [pc.struct_field(block["extras"], [name]) for block, _ in self._blocks("extras")]
        return pa.chunked_array([chunk for block in blocks for chunk in block.chunks], blocks[0].type)

    def named_columns(self) -> Iterator[tuple[pa.Table, str | None]]:
        """The examples' labels, segments and extras, as `SharedTable.blocks` gives them."""
        label = "labels" if "labels" in self.column_names else "label"
        for block, key in self._blocks(label, *SEGMENT_COLUMNS, "extras"):
            own = dict(zip(block.column_names, block.columns, strict=True))
            extras = struct_columns(own.pop("extras", None))
            yield pa.table(own | extras | {label: own[label]}), key

    def _blocks(self, *names: str) -> Iterator[tuple[pa.Table, str | None]]:
        """A row for each example, with those of the columns that there are."""
        present = [name for name in (*names, PLACE) if name in self.column_names]
        for block, key in self._shared.blocks(present):
            if PLACE in present:
                block = block.filter(pc.less_equal(block[PLACE], 0)).drop_columns(PLACE)
            yield block, key

    @cached_property
    def measured(self) -> pa.Table:
        return measure(self)

    def extents(self) -> Iterator[list[NDArray[np.int64]]]:
        """The examples' frames, microseconds, heights and widths, in runs."""
        done = 0
        for block, _ in self._blocks("name", "stated", *SEGMENT_COLUMNS):
            for part in block.to_batches(_BLOCK_ROWS):
                is_stated = "stated" in self.column_names
                infos = (
                    struct_columns(part["stated"]) if is_stated else self.measured[done : done + len(part)]
                )
                frames, fps, *size = (np.asarray(infos[c]) for c in ("num_frames", "fps", "height", "width"))
                bounds = (
                    np.asarray(part[c], float) if c in self.column_names else np.nan for c in SEGMENT_COLUMNS
                )
                yield [own.astype(np.int64) for own in (*extents(frames, fps, *bounds), *size)]
                done += len(part)

    def with_index(self, table: pa.Table, index: FrameTables, notes: Sequence[str]) -> "Catalog":
        """`table` has the same examples, so a checkpoint fits both."""
        indexed = Catalog(
            self.root, table, self.classes, self.storage, index=index, notes=notes, taken=self.taken
        )
        if isinstance(self._shared, ShardTables):
            indexed.fingerprints = self.fingerprints
        return indexed

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        return fingerprints(self.table)

    def _with_lists(self, extras: dict[str, Any]) -> dict[str, Any]:
        """A list that is written as text is parsed only now. A lone `[1]` among prose is text."""
        for name, cell in extras.items():
            if type(cell) is str and cell.startswith(("[", "(")) and isinstance(items := parsed(cell), list):
                if name not in self._has_lists:
                    self._has_lists[name] = holds_lists(self.column(name))
                if self._has_lists[name] or not items or not all(isinstance(n, int | float) for n in items):
                    extras[name] = items
        return extras

    def _with_files(self, index: int, rows: list[dict[str, Any]], origin: Origin) -> Video:
        video = self._video(index, rows[0], origin)
        files = tuple(
            ExampleFile(
                redact(urls.join(self.root, row["name"])),
                location_of(self.root, row),
                by_frame=bool(row.get("by_frame")),
                **{name: row.get(name) for name in ("index_row", *SEGMENT_COLUMNS)},
            )
            for row in rows
        )
        if "stream" in rows[0]:
            return replace(video, streams={row["stream"]: own for row, own in zip(rows, files, strict=True)})
        if rows[0][PLACE] < 0:
            return replace(video, path="", location=Location(""), index_row=None, parts=())
        return replace(video, parts=files)

    def _video(self, index: int, row: dict[str, Any], origin: Origin) -> Video:
        get = row.get
        return Video(
            redact(urls.join(self.root, row["name"])),
            index,
            row["label"],
            location_of(self.root, row),
            labels=tuple(row["labels"] or ()) if "labels" in row else None,
            start_seconds=get("start_seconds"),
            end_seconds=get("end_seconds"),
            start_frame=get("start_frame"),
            end_frame=get("end_frame"),
            extras=self._with_lists(get("extras") or {}),
            origin=origin,
            listed_row=index,
            stated=StatedInfo(**row["stated"]) if "stated" in row else None,
            index_row=get("index_row"),
            listed_class=self.classes[row["label"]] if self.classes and row["label"] >= 0 else None,
        )


def hub_files(root: str, table: pa.Table) -> list[str]:
    """One file in each folder on Hugging Face's Hub that the table names."""
    names = table["name"] if "file" not in table.column_names else pc.coalesce(table["file"], table["name"])
    if urls.scheme(root) != "hf":
        names = names.filter(pc.starts_with(names, "hf://"))
    one_per_folder = {urls.parent(url := urls.join(root, name)): url for name in names.unique().to_pylist()}
    return [url for url in one_per_folder.values() if urls.scheme(url) == "hf"]


def cells_of(table: pa.Table | pa.RecordBatch, column: str) -> list[Any]:
    """A column of a catalog or file table; None for each row where there is no such column."""
    cells: list[Any] = table[column].to_pylist() if column in table.column_names else [None] * len(table)
    return cells


def location_of(root: str, row: Mapping[str, Any]) -> Location:
    """Where the video in a row of a catalog or file table is."""
    info = None if row.get("file_size") is None else FileInfo(row["file_size"], row.get("file_version"))
    url = urls.join(root, row.get("file") or row["name"])
    return Location(
        url, info, row.get("offset") or 0, row.get("size"), row.get("entry"), row.get("listed_as")
    )
