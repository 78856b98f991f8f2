"""A tiny LeRobot dataset whose frames and values say which step they belong to."""

import json
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from clippipes.containers.parquet import parquet
from clippipes.errors import check_choice, check_int
from clippipes.sources.lerobot.meta import INFO, VERSIONS
from clippipes.sources.lerobot.values import merged
from clippipes.storage import urls
from clippipes.storage.store import Storage
from clippipes.testing.stamps import draw_stamp
from clippipes.testing.videos import write_pictures

_TASKS = ("pick up the cube", "open the drawer")
_PANDAS = {
    "index_columns": ["task"],
    "columns": [
        {
            "name": "task",
            "field_name": "task",
            "pandas_type": "unicode",
            "numpy_type": "object",
            "metadata": None,
        }
    ],
}
_PATHS = {
    "v2.1": (
        "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
    ),
    "v3.0": (
        "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
    ),
}


def write_lerobot(
    root: urls.StrPath,
    *,
    lengths: Sequence[int] = (12, 9, 10, 11),
    cameras: Sequence[str] = ("observation.images.top", "observation.images.wrist"),
    version: Literal["v2.1", "v3.0"] = "v3.0",
    size: tuple[int, int] = (48, 64),
    fps: int = 30,
    storage_options: Mapping[str, Any] | None = None,
) -> str:
    """Write a tiny LeRobot dataset whose values and frames identify their step.

    `observation.state` is `(episode, frame)`, and `action` is the next step's state. `read_stamps` reads the
    frames of camera n as `(1000 * n + episode, frame)`.

    Args:
        root: The folder's path or URL.
        lengths: The number of steps in each episode.
        cameras: The cameras' feature keys.
        version: The format, "v2.1" or "v3.0". In v3.0, two episodes share a data file, and n + 2 episodes
            share a video file of camera n.
        size: `(height, width)`.
        fps: Steps per second.
        storage_options: Options for fsspec.

    Returns:
        The dataset's URL.

    Raises:
        UsageError: `version` is unknown, or a length is less than 1.
        StorageError: A file cannot be written.

    Example:
        >>> from clippipes.testing import write_lerobot
        >>> len(cp.LeRobot(write_lerobot("toy-lerobot", lengths=[3, 4])).steps())
        7
    """
    check_choice("version", version, VERSIONS)
    for length in lengths:
        check_int("lengths", length)
    root, storage, (data_path, video_path) = urls.normalize(root), Storage(storage_options), _PATHS[version]
    starts = np.cumsum([0, *lengths]).tolist()
    steps = [_steps(n, length, starts[n], fps) for n, length in enumerate(lengths)]
    episodes: list[dict[str, Any]] = [
        {"episode_index": n, "tasks": [_TASKS[n % 2]], "length": length} for n, length in enumerate(lengths)
    ]

    def write(name: str, content: Any) -> None:
        if isinstance(content, pa.Table):
            parquet().write_table(content, sink := pa.BufferOutputStream())
            storage.write(urls.join(root, name), bytes(sink.getvalue()))
        else:
            lines = (json.dumps(row, default=np.ndarray.tolist) + "\n" for row in content)
            storage.write(urls.join(root, name), "".join(lines).encode())

    for camera, key in enumerate([None, *cameras], -1):
        together = 1 if version == "v2.1" else max(2, camera + 2)
        for file, first in enumerate(range(0, len(lengths), together)):
            numbers = range(first, min(first + together, len(lengths)))
            fields = {
                "episode_chunk": first // 1000,
                "episode_index": first,
                "chunk_index": 0,
                "file_index": file,
            }
            if key is None:
                write(data_path.format(**fields), pa.concat_tables(_table(steps[n]) for n in numbers))
            else:
                pictures = (
                    draw_stamp(1000 * camera + n, at, size) for n in numbers for at in range(lengths[n])
                )
                url = urls.join(root, video_path.format(video_key=key, **fields))
                write_pictures(url, pictures, size, Fraction(fps), "h264", 2, storage)
            for n in numbers if version == "v3.0" else ():
                times = ((starts[at] - starts[first]) / fps for at in (n, n + 1))
                own = dict(zip(("from_timestamp", "to_timestamp"), times, strict=True)) if key else {}
                own |= {"chunk_index": 0, "file_index": file}
                episodes[n] |= {f"videos/{key}/{k}" if key else f"data/{k}": v for k, v in own.items()}
                episodes[n] |= {"dataset_from_index": starts[n], "dataset_to_index": starts[n + 1]}

    stats = [{key: _statistics(values) for key, values in own.items()} for own in steps]
    tasks = [{"task_index": n, "task": text} for n, text in enumerate(_TASKS)]
    if version == "v2.1":
        write("meta/episodes.jsonl", episodes)
        write(
            "meta/episodes_stats.jsonl", ({"episode_index": n, "stats": own} for n, own in enumerate(stats))
        )
        write("meta/tasks.jsonl", tasks)
    else:
        write("meta/episodes/chunk-000/file-000.parquet", pa.Table.from_pylist(episodes))
        write("meta/stats.json", [merged(stats)])
        write("meta/tasks.parquet", pa.Table.from_pylist(tasks, metadata={"pandas": json.dumps(_PANDAS)}))
    features: dict[str, Any] = {
        key: {"dtype": "video", "shape": [*size, 3], "names": ["height", "width", "channels"]}
        for key in cameras
    }
    for key, values in steps[0].items():
        features[key] = {"dtype": str(values.dtype), "shape": [values[0].size], "names": None}
    totals = {"total_episodes": len(lengths), "total_frames": starts[-1], "total_tasks": len(tasks)}
    layout = {"chunks_size": 1000, "data_path": data_path, "video_path": video_path}
    info = {"codebase_version": version, "fps": fps, "splits": {"train": f"0:{len(lengths)}"}}
    write(INFO, [info | totals | layout | {"features": features}])
    return root


def _steps(episode: int, length: int, first: int, fps: int) -> dict[str, Any]:
    frames, episodes = np.arange(length), np.full(length, episode)
    return {
        "observation.state": np.column_stack([episodes, frames]).astype(np.float32),
        "action": np.column_stack([episodes, frames + 1]).astype(np.float32),
        "timestamp": (frames / fps).astype(np.float32),
        "frame_index": frames,
        "episode_index": episodes,
        "index": first + frames,
        "task_index": episodes % 2,
    }


def _table(steps: dict[str, Any]) -> pa.Table:
    return pa.table({key: list(values) if values.ndim > 1 else values for key, values in steps.items()})


def _statistics(values: Any) -> dict[str, Any]:
    rows = values.reshape(len(values), -1).astype(float)
    found = {name: getattr(rows, name)(0) for name in ("min", "max", "mean", "std")}
    return found | {"count": np.array([len(rows)])}
