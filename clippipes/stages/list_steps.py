"""The episodes of a LeRobot dataset, and their steps as planned clips."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from clippipes.clips.clip import Clip
from clippipes.core.ahead import look_ahead
from clippipes.core.items import FILE, Key
from clippipes.core.plan import Plan
from clippipes.core.run import Run
from clippipes.masking import redact
from clippipes.sampling.hashing import Ints
from clippipes.sources.lerobot.episodes import EpisodeReader
from clippipes.sources.videos.video import Video
from clippipes.stages.sample_clips import SampleClips
from clippipes.storage import urls
from clippipes.storage.local import digest

_STEPS_AHEAD, _THREADS = 64, 16


@dataclass(eq=False, repr=False)
class Episodes(Plan):
    NAME = "LeRobot"
    reader: EpisodeReader
    places: Ints

    def setup(self) -> None:
        self.declare(rows=len(self), listing=self.NAME, storage=self.reader.storage)

    def __len__(self) -> int:
        return len(self.places)

    def by_id(self, ids: Ints, run: Run) -> Iterator[Video]:
        return map(self.reader.video, self.places[ids].tolist(), ids.tolist())

    def column_of(self, key: Key, epoch: int) -> Any:
        meta = self.reader.meta
        if key == FILE:  # Treat each episode as a separate file: sharing a file does not relate episodes.
            return np.array([hash((meta.root, place)) for place in self.places.tolist()], np.int64)
        if key == "label":
            return np.full(len(self), -1)
        return meta.numbers[self.places] if key == "episode_index" else super().column_of(key, epoch)

    def identity(self) -> dict[str, Any]:
        meta = self.reader.meta
        episodes = np.stack([meta.numbers, meta.lengths])[:, self.places].astype("<i8").tobytes()
        return {"examples": len(self), "episodes": digest(episodes, sorted(meta.tasks.items()))[:16]}

    def __repr__(self) -> str:
        return f"LeRobot({redact(self.reader.meta.root)!r}, episodes={len(self)})"


@dataclass(eq=False, repr=False)
class Steps(SampleClips):
    """One clip for each step, whose frame number is `clip_index`.

    Episode lengths come from the metadata, so planning opens no video.
    """

    NAME = "steps"
    offsets: Mapping[str, Ints] = field(repr=False)
    drop_last_steps: int

    def setup(self) -> None:
        episodes: Any = self.parent
        self._reader: EpisodeReader = episodes.reader
        self._places: Ints = episodes.places
        super().setup()
        meta = self._reader.meta
        values = [key for key in meta.features if key not in meta.cameras]
        self.declare(columns=(*values, *(f"{key}_is_pad" for key in self.offsets), "task"))

    def _counts(self) -> Ints:
        return np.maximum(self._reader.meta.lengths[self._places] - self.drop_last_steps, 0)

    def _count(self, video: Video) -> int:
        return int(self._expansion.counts(np.array(video.index)))

    def by_id(self, ids: Ints, run: Run) -> Iterator[Clip]:
        steps = super().by_id(ids, run)
        if urls.is_local(self._reader.meta.root):
            yield from steps
            return
        pool, places = run.threads("read", _THREADS), self._places[self._expansion.split(ids)[0]]
        requests = (pool.submit(self._reader.columns, place) for place in places.tolist())
        for request in look_ahead(requests, lambda waiting: len(waiting) > _STEPS_AHEAD):
            with run.stats.timing("read_wait_seconds"):
                request.result()
            yield next(steps)

    def _extras(self, video: Video, number: int) -> dict[str, Any]:
        columns = self._reader.columns(int(self._places[video.index]))
        last, rows, masks = len(columns["frame_index"]) - 1, {}, {}
        for key, offsets in self.offsets.items():
            rows[key] = np.minimum(np.maximum(wanted := number + offsets, 0), last)
            masks[f"{key}_is_pad"] = torch.from_numpy(rows[key] != wanted)
        values = {key: _taken(column, rows.get(key, number)) for key, column in columns.items()}
        return values | masks | {"task": self._reader.meta.tasks[columns["task_index"].item(number)]}

    def column_of(self, key: Key, epoch: int) -> Any:
        if key in ("label", "episode_index", FILE):
            return super().column_of(key, epoch)
        return Plan.column_of(self, key, epoch)


def _taken(column: Any, rows: Any) -> Any:
    """Copy `rows` of `column`, so that modifying a sample cannot change the cached episode."""
    if column.dtype.hasobject:
        return column[rows] if isinstance(rows, int) else column[rows].tolist()
    return torch.from_numpy(np.array(column[rows]))
