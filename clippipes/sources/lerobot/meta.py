"""What a LeRobot dataset's `meta/` folder says of its features, episodes and tasks."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clippipes.containers import parquet
from clippipes.containers.members import check_unpacked_size
from clippipes.errors import ClipPipesError, DatasetError, MissingFileError, warn
from clippipes.labels.text import numbered_lines, parse_json, read_content
from clippipes.sampling.hashing import Ints
from clippipes.sampling.timeline import exact
from clippipes.storage import urls
from clippipes.storage.listing import list_files
from clippipes.storage.reader import Reader
from clippipes.storage.store import Storage

INFO = "meta/info.json"
VERSIONS = ("v2.1", "v3.0")

_FIELD = re.compile(r"\{\w+(:0[0-9]d)?\}")


class Files(NamedTuple):
    """The files that hold one part of the episodes: their rows, or one camera's frames."""

    names: list[str]
    of_episode: Ints
    start: NDArray[Any]
    """Where each episode begins in its file: a row, or seconds."""
    end: NDArray[Any]


@dataclass(frozen=True, eq=False)
class Meta:
    """Episodes are in the order of their `numbers`, and are known elsewhere by their place in that."""

    root: str
    info: dict[str, Any]
    fps: Fraction
    numbers: Ints
    lengths: Ints
    data: Files
    videos: dict[str, Files]
    tasks: dict[int, str]

    @property
    def features(self) -> dict[str, dict[str, Any]]:
        features: dict[str, dict[str, Any]] = self.info["features"]
        return features

    @property
    def cameras(self) -> list[str]:
        return [key for key, feature in self.features.items() if feature["dtype"] in ("video", "image")]

    def size_axes(self, camera: str) -> slice:
        """Where the height and width are in its `shape`. Some datasets put the channels first."""
        shape = self.features[camera]["shape"]
        return slice(1, 3) if shape[0] <= 4 < shape[-1] else slice(0, 2)

    def size_of(self, camera: str) -> tuple[int, int]:
        with as_lerobot_wrote(urls.join(self.root, INFO)):
            height, width = map(int, self.features[camera]["shape"][self.size_axes(camera)])
        return height, width

    def is_depth(self, camera: str) -> bool:
        info = self.features[camera].get("info") or {}
        return bool(info.get("is_depth_map") or info.get("video.is_depth_map"))


def read_meta(storage: Storage, root: str) -> Meta:
    try:
        info = read_json(storage, url := urls.join(root, INFO))
    except MissingFileError:
        raise MissingFileError(f"{root}: it has no {INFO}; name the folder of a LeRobot dataset") from None
    with as_lerobot_wrote(url):
        if (version := info["codebase_version"]) not in VERSIONS:
            raise DatasetError(f"{url}: its format is {version!r}; convert it to {' or '.join(VERSIONS)}")
        if (fps := exact(info["fps"])) <= 0:
            raise ValueError(f"fps is {fps}")
        keys = [key for key, feature in info["features"].items() if feature["dtype"] == "video"]
    read = _episodes_in_own_files if version == "v2.1" else _episodes_in_shared_files
    with as_lerobot_wrote(urls.join(root, "meta")):
        numbers, lengths, data, videos, tasks = read(storage, root, info, keys)
        if not len(numbers) or lengths.min() < 0 or not np.diff(numbers).all():
            raise ValueError("it lists no episodes, or one of them twice")
        if len(numbers) < (total := info.get("total_episodes", 0)):
            warn(f"{url} counts {total} episodes, and only the {len(numbers)} that are listed are read")
    return Meta(root, info, fps, numbers, lengths, data, videos, tasks)


def read_json(storage: Storage, url: str) -> Any:
    return parse_json(read_content(storage, url), url)


def read_json_lines(storage: Storage, url: str) -> list[Any]:
    return [parse_json(line, url, number) for number, line in numbered_lines(read_content(storage, url))]


@contextmanager
def as_lerobot_wrote(url: str) -> Iterator[None]:
    """Name the file whose content has the wrong keys or types."""
    try:
        yield
    except ClipPipesError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, pa.ArrowException) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else error
        raise DatasetError(f"{url}: not valid LeRobot data ({problem}); copy it again") from None


_Episodes = tuple[Ints, Ints, Files, dict[str, Files], dict[int, str]]


def _episodes_in_own_files(storage: Storage, root: str, info: dict[str, Any], keys: list[str]) -> _Episodes:
    rows = read_json_lines(storage, urls.join(root, "meta/episodes.jsonl"))
    pairs = sorted((row["episode_index"], row["length"]) for row in rows)
    numbers, lengths = np.array(pairs, np.int64).reshape(-1, 2).T
    fields = [{"episode_index": n, "episode_chunk": n // info["chunks_size"]} for n in numbers.tolist()]
    each, zeros = np.arange(len(numbers)), np.zeros_like(numbers)
    data = Files(_names(info["data_path"], fields), each, zeros, lengths)
    videos = {
        key: Files(_names(info["video_path"], fields, key), each, zeros, zeros + np.inf) for key in keys
    }
    tasks = read_json_lines(storage, urls.join(root, "meta/tasks.jsonl"))
    return numbers, lengths, data, videos, {row["task_index"]: row["task"] for row in tasks}


def _episodes_in_shared_files(
    storage: Storage, root: str, info: dict[str, Any], keys: list[str]
) -> _Episodes:
    parts = ("chunk_index", "file_index", "from_timestamp", "to_timestamp")
    wanted = ["episode_index", "length", "dataset_from_index", "data/chunk_index", "data/file_index"]
    wanted += [f"videos/{key}/{part}" for key in keys for part in parts]
    folder = urls.join(root, "meta/episodes")
    names = [name for name in list_files(storage, folder) if name.endswith(".parquet")]
    tables = [_read_numbers(storage, urls.join(folder, name), wanted) for name in names]
    table = pa.concat_tables(tables, promote_options="permissive").sort_by("episode_index")

    def column(name: str, kind: pa.DataType | None = None) -> Any:
        if table[name].null_count:
            raise ValueError(f"`{name}` has empty cells")
        return table[name].cast(kind or pa.int64()).to_numpy()

    def files(prefix: str, template: str, key: str = "") -> tuple[list[str], Ints]:
        places = np.column_stack([column(f"{prefix}/{part}") for part in parts[:2]])
        distinct, of_episode = np.unique(places, axis=0, return_inverse=True)
        fields = [{"chunk_index": chunk, "file_index": file} for chunk, file in distinct.tolist()]
        return _names(template, fields, key), of_episode.ravel()

    (names, of_episode), starts = files("data", info["data_path"]), column("dataset_from_index")
    file_starts = np.full(len(names), starts.max())
    np.minimum.at(file_starts, of_episode, starts)
    starts, lengths = starts - file_starts[of_episode], column("length")
    videos = {
        key: Files(
            *files(f"videos/{key}", info["video_path"], key),
            *(column(f"videos/{key}/{part}", pa.float64()) for part in parts[2:]),
        )
        for key in keys
    }
    data = Files(names, of_episode, starts, starts + lengths)
    return column("episode_index"), lengths, data, videos, _read_tasks(storage, root)


@contextmanager
def _whole(storage: Storage, url: str) -> Iterator[tuple[Any, Reader]]:
    """In one request, since LeRobot writes a row group for every few episodes."""
    reader = Reader.of(storage.read_all(url))
    reader.name = url
    with parquet.opened(reader) as file:
        yield file, reader


def _read_numbers(storage: Storage, url: str, columns: list[str]) -> pa.Table:
    with _whole(storage, url) as (file, reader):
        check_unpacked_size(url, reader.size, 8 * len(columns) * file.metadata.num_rows)
        schema = file.schema_arrow
        for name in columns:
            if name not in schema.names or not pa.types.is_primitive(schema.field(name).type):
                raise DatasetError(f"{url}: it has no column of numbers called `{name}`; copy it again")
        return file.read(columns, use_threads=False)


def _read_tasks(storage: Storage, root: str) -> dict[int, str]:
    """The text is pandas' index, which has no name in older datasets."""
    with _whole(storage, url := urls.join(root, "meta/tasks.parquet")) as (file, reader):
        rows = [row for batch in parquet.read_limited(file, url, reader.size) for row in batch.to_pylist()]
    return {row["task_index"]: row["task" if "task" in row else "__index_level_0__"] for row in rows}


def _names(template: str, fields: Iterable[dict[str, int]], key: str = "") -> list[str]:
    """Files' names under the root. A template comes with the dataset, so it may name nothing outside."""
    plain = _FIELD.sub("0", template.replace("{video_key}", key))
    if "{" in plain or urls.is_absolute(plain) or ".." in plain.split("/"):
        raise ValueError(f"{template!r} is not a path within the dataset")
    return [template.format(video_key=key, **own) for own in fields]
