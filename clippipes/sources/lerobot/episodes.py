"""An episode of a LeRobot dataset: its cameras' files, and its rows of the data."""

import re
import uuid
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clippipes.containers.row_groups import read_rows
from clippipes.masking import redact
from clippipes.media.image_column import cells_entry
from clippipes.process import Memo, PerProcess
from clippipes.sources.lerobot.meta import Files, Meta, as_lerobot_wrote
from clippipes.sources.origin import Origin
from clippipes.sources.videos.video import ExampleFile, Video
from clippipes.storage import urls
from clippipes.storage.listing import list_files
from clippipes.storage.reader import Location
from clippipes.storage.store import Storage
from clippipes.storage.versions import FileInfo

Columns = dict[str, NDArray[Any]]

_columns: PerProcess[Memo[Columns]] = PerProcess(
    lambda: Memo(256 << 20, lambda columns: sum(256 + values.nbytes for values in columns.values()))
)
_videos: PerProcess[Memo[Video]] = PerProcess(lambda: Memo(8192))


class EpisodeReader:
    """Reads episodes by their place in `meta`, when they are first asked for."""

    def __init__(self, storage: Storage, meta: Meta, cameras: Sequence[str]) -> None:
        self.storage, self.meta, self.cameras = storage, meta, list(cameras)
        self._key = uuid.uuid4().hex
        # One listing spares every process a request for each remote file.
        is_listed = not (urls.is_local(meta.root) or urls.is_http(meta.root))
        self._infos = list_files(storage, meta.root) if is_listed else {}

    @cached_property
    def _origin(self) -> Origin:
        return Origin(self.storage, None)

    def video(self, place: int, index: int) -> Video:
        """The episode as the example `index`, with a stream for each camera."""
        return _videos.get().get((self._key, place, index), lambda: self._video(place, index))

    def columns(self, place: int) -> Columns:
        """Every feature but the cameras, with a row for each step and the types that LeRobot gives."""
        return _columns.get().get((self._key, place), lambda: self._read_columns(place))

    def _video(self, place: int, index: int) -> Video:
        streams = {
            key: self._stream(key, place)._replace(size=self.meta.size_of(key)) for key in self.cameras
        }
        if not streams:
            return Video("", index, -1, Location(""), origin=self._origin, parts=())
        first = streams[self.cameras[0]]
        bounds: Any = {"start_seconds": first.start_seconds, "end_seconds": first.end_seconds}
        return Video(first.path, index, -1, first.location, **bounds, origin=self._origin, streams=streams)

    def _stream(self, camera: str, place: int) -> ExampleFile:
        meta, length = self.meta, int(self.meta.lengths[place])
        if (files := meta.videos.get(camera)) is None:
            url, info = self._file(meta.data, place, is_needed=True)
            entry = cells_entry(camera, range(meta.data.start[place], meta.data.end[place]), meta.fps)
            return ExampleFile(
                redact(url), Location(url, info, entry=entry), by_frame=True, num_frames=length
            )
        # Bounds lie half a frame early, so that no rounding of a time can move a frame across them.
        start, half = float(files.start[place]), 0.5 / float(meta.fps)
        end = min(start + 2 * half * length, float(files.end[place]))
        location = Location(*self._file(files, place))
        bounds: Any = {"start_seconds": max(0.0, start - half), "end_seconds": end - half}
        return ExampleFile(redact(location.url), location, **bounds, by_frame=True, num_frames=length)

    def _file(self, files: Files, place: int, is_needed: bool = False) -> tuple[str, FileInfo | None]:
        url = urls.join(self.meta.root, name := files.names[files.of_episode[place]])
        if is_needed and name not in self._infos:
            self._infos[name] = self.storage.info(url)
        return url, self._infos.get(name)

    def _read_columns(self, place: int) -> Columns:
        meta, number = self.meta, self.meta.numbers[place]
        url, info = self._file(meta.data, place, is_needed=True)
        keys = [key for key in meta.features if key not in meta.cameras]
        with as_lerobot_wrote(url):
            rows = int(meta.data.start[place]), int(meta.data.end[place])
            table, steps = (
                read_rows(self.storage, Location.pinned(url, info), keys, *rows),
                np.arange(rows[1] - rows[0]),
            )
            columns = {key: _array(table[key].combine_chunks()) for key in keys if len(table) == len(steps)}
            if (
                not columns
                or (columns["episode_index"] != number).any()
                or (columns["frame_index"] != steps).any()
            ):
                raise ValueError(f"rows {rows[0]} to {rows[1] - 1} are not the steps of episode {number}")
            if (abs(columns["timestamp"].astype(float) * float(meta.fps) - steps) >= 0.5).any():
                raise ValueError(f"the timestamps of episode {number} are not 1 / fps apart, from 0")
            for key, values in columns.items():
                if values.dtype.hasobject and re.match("float|u?int|bool", meta.features[key]["dtype"]):
                    raise ValueError(
                        f"`{key}` has empty cells, or cells of different lengths, in episode {number}"
                    )
            if unknown := set(np.unique(columns["task_index"]).tolist()).difference(meta.tasks):
                raise ValueError(f"episode {number} has the task_index {min(unknown)}, which has no text")
        return columns


def _array(values: pa.Array) -> NDArray[Any]:
    """Numbers of one shape as float32, int64 or bool, and anything else as Python's objects."""
    leaves, shape = getattr(values, "storage", values), [len(values)]
    while hasattr(leaves, "value_lengths") and len(lengths := leaves.value_lengths().unique()) == 1:
        leaves, shape = leaves.flatten(), [*shape, lengths[0].as_py() or 0]
    kinds = ((pa.types.is_floating, np.float32), (pa.types.is_integer, np.int64), (pa.types.is_boolean, bool))
    for is_kind, kind in kinds:
        if is_kind(leaves.type) and not leaves.null_count:
            return np.array(leaves.to_numpy(zero_copy_only=False), kind).reshape(shape)
    return np.fromiter(values.to_pylist(), object, len(values))
