"""The table of a dataset's videos, and the record that one row becomes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from clippipes.labels.cells import holds_lists, parsed
from clippipes.masking import redact
from clippipes.media.video.read import VideoInfo
from clippipes.sources.origin import FrameTables, Origin
from clippipes.sources.videos.fingerprint import fingerprints
from clippipes.sources.videos.measuring import extents, info_of, measure
from clippipes.sources.videos.shared_table import SharedTable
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
    "extras": None,  # A struct of the annotations' other columns.
}
"""`name` and `label` are required. The others may be absent or null."""

SEGMENT_COLUMNS = ("start_seconds", "end_seconds", "start_frame", "end_frame")


@dataclass(frozen=True, slots=True)
class Video:
    """One example of a video dataset, before any of its bytes are read. Change it with `dataclasses.replace`.

    Attributes:
        path: Its path or URL, without credentials.
        index: Its row in the listing. It stays the same through shuffling, filtering and splitting.
        label: Its class's number, or -1.
        labels: All its classes, in a multi-label dataset.
        start_seconds: With `end_seconds`, the part that clips come from, counted from the first frame.
        start_frame: With `end_frame`, which is not included, the same in frames.
        info: A `VideoInfo`, for `filter`.
        extras: The annotations' other columns.
        valid: False for a copy that only pads an epoch.
        dataset_index: After `concat` or `mix`, the place of its pipe in their list.
    """

    path: str
    index: int
    label: int
    location: Location = field(repr=False)
    labels: tuple[int, ...] | None = None
    start_seconds: float | None = None
    end_seconds: float | None = None
    extras: Mapping[str, Any] = field(default_factory=dict, hash=False)
    valid: bool = True
    repeat: int = 0
    """Differs between its uses in one epoch by balancing, weighting or mixing."""
    dataset_index: int | None = None
    start_frame: int | None = None
    end_frame: int | None = None
    origin: Origin = field(default=Origin(Storage(), None), repr=False, compare=False)
    index_row: int | None = field(default=None, repr=False, compare=False)
    listed_class: str | None = field(default=None, repr=False, compare=False)
    """Its class's name in the listing, whatever became of its label. Its stand-ins have the same."""
    listed_row: int = field(default=-1, repr=False, compare=False)

    @property
    def info(self) -> VideoInfo:
        """Its file's size and length, all 0 if it is unreadable. The first use measures the dataset."""
        catalog = self.origin.catalog
        return (
            info_of(self)
            if catalog is None
            else VideoInfo(**catalog.measured.slice(self.listed_row, 1).to_pylist()[0])
        )

    @property
    def _extent(self) -> tuple[int, ...]:
        """Its row of `Catalog.extents`."""
        info, bounds = self.info, np.array([getattr(self, name) for name in SEGMENT_COLUMNS], float)
        return *map(int, extents(info.num_frames, info.fps, *bounds)), info.height, info.width, self.index

    def repeated(self, times: int) -> Self:
        """This example, used `times` times before in the epoch. Repeats of repeats stay apart."""
        return replace(self, repeat=times + 65537 * self.repeat) if times or self.repeat else self

    @property
    def indexed(self) -> tuple[FrameTables, int] | None:
        """Its index and its row there, if it has one."""
        return (
            None
            if self.origin.index is None or self.index_row is None
            else (self.origin.index, self.index_row)
        )

    @property
    def file_key(self) -> tuple[str, Location]:
        """Equal for examples with the same bytes. One URL may name different files on two endpoints."""
        return self.origin.storage.token, self.location


class Catalog:
    """A dataset's examples in a fixed order, as the `COLUMNS` of an Arrow table."""

    def __init__(
        self,
        root: str,
        table: pa.Table,
        classes: Sequence[str] | None,
        storage: Storage,
        *,
        index: FrameTables | None = None,
        notes: Sequence[str] = (),
        taken: Mapping[str, Any] | None = None,
    ) -> None:
        self.root, self.storage, self.index = root, storage, index
        self.classes = None if classes is None else list(classes)
        self.notes = list(notes)
        """What was warned of while listing, such as rows without a file."""
        self.taken = dict(taken or {})
        """The column of the annotations that was taken for each role."""
        self._has_lists: dict[str, bool] = {}
        self._shared = SharedTable(table)
        _look_up_hub_files(storage, root, table)

    @property
    def table(self) -> pa.Table:
        return self._shared.table

    def __len__(self) -> int:
        return int(self.table.num_rows)

    def videos(self, rows: NDArray[np.int64]) -> list[Video]:
        found = self.table.take(pa.array(rows, pa.int64())).to_pylist()
        origin = Origin(self.storage, self.classes, self.index, self)
        return [self._video(int(index), row, origin) for index, row in zip(rows, found, strict=True)]

    @property
    def extra_columns(self) -> tuple[str, ...]:
        return tuple(self.table["extras"].type.names) if "extras" in self.table.column_names else ()

    def column(self, name: str) -> pa.ChunkedArray | None:
        """The labels, or one of the extras, for all rows at once; None for any other field."""
        if name == "label":
            return self.table["label"]
        if name in self.extra_columns:
            return pc.struct_field(self.table["extras"], [name])
        return None

    @cached_property
    def measured(self) -> pa.Table:
        return measure(self)

    def extents(self) -> NDArray[np.int64]:
        """For each example: its frames, microseconds, height, width and index."""
        frames, fps, height, width = (
            self.measured[c].to_numpy() for c in ("num_frames", "fps", "height", "width")
        )
        names = self.table.column_names
        bounds = (
            self.table[c].cast(pa.float64()).to_numpy() if c in names else np.nan for c in SEGMENT_COLUMNS
        )
        return np.column_stack([*extents(frames, fps, *bounds), height, width, np.arange(len(self))]).astype(
            np.int64
        )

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
            index_row=get("index_row"),
            listed_class=self.classes[row["label"]] if self.classes and row["label"] >= 0 else None,
        )


def _look_up_hub_files(storage: Storage, root: str, table: pa.Table) -> None:
    """Pin and list the Hub's folders that a manifest only names, or each worker would, in every epoch."""
    names = table["name"] if "file" not in table.column_names else pc.coalesce(table["file"], table["name"])
    if urls.scheme(root) != "hf":
        names = names.filter(pc.starts_with(names, "hf://"))
    one_per_folder = {urls.parent(url := urls.join(root, name)): url for name in names.unique().to_pylist()}
    for url in one_per_folder.values():
        if urls.scheme(url) == "hf":
            storage.exists(url)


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
