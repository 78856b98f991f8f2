"""Plan the clips of each video."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from clippipes.clips.clip import Clip, segment_of
from clippipes.clips.files import open_video
from clippipes.clips.views import by_name
from clippipes.core.expansion import Expansion
from clippipes.core.items import Key, chunks
from clippipes.core.plan import Plan
from clippipes.core.run import Run
from clippipes.core.stage import Stage, every_item, upstream
from clippipes.errors import (
    BAD_FILE,
    UsageError,
    check_int,
)
from clippipes.process import thread_pool
from clippipes.progress import track
from clippipes.sampling.clips import NamedSamplers
from clippipes.sampling.hashing import Ints, key_of
from clippipes.sources.videos.video import Video
from clippipes.stages.list_videos import Videos
from clippipes.storage.local import digest


@dataclass(eq=False, repr=False)
class SampleClips(Plan):
    NAME = "sample_clips"
    keeps_examples = True
    sampler: Any
    seed: int
    as_views: bool

    def setup(self) -> None:
        check_int("seed", self.seed, minimum=0)
        named = by_name("sampler", self.sampler)
        for sampler in named.values():
            if not all(hasattr(sampler, member) for member in ("num_frames", "count", "frames")):
                raise UsageError(
                    f"sampler={sampler!r} is not a ClipSampler: pass one, such as RandomClips(16)"
                )
            _refuse_uncut_times(self.parent, getattr(sampler, "at", None))
        if "" not in named:
            self.sampler = NamedSamplers(tuple(named.items()))
        self._each, self.views = self.sampler.count(None), None
        counts = self._each if self._each is not None else self._counts()
        if self.as_views:
            sizes = set(np.unique(counts).tolist()) - {0}
            if len(sizes) > 1:
                raise UsageError(
                    f"{self.sampler!r} yields {min(sizes)} to {max(sizes)} clips per video, which cannot "
                    "be views of one shape: use a sampler with a fixed clip count, such as SpacedClips"
                )
            self.views = max(sizes, default=1)
            counts = counts // self.views
        self._expansion = Expansion(self.parent, counts)
        self._fingerprint = digest(np.asarray(counts, "<i8").tobytes())[:16]
        self.view_names = tuple(filter(None, named))
        self.declare(clips=self)

    def _counts(self) -> Ints:
        if self.facts.variable:
            raise UsageError(
                f"{self.sampler!r} needs each video's length: call sample_clips before {self.facts.variable}"
            )
        with thread_pool(16, "list") as pool:
            counts = (
                n for videos in chunks(every_item(self.parent), 256) for n in pool.map(self._count, videos)
            )
            found = np.fromiter(track(counts, "Measuring videos", len(self.parent)), np.int64)
        # An unreadable video stays in the plan, so that `on_error` handles it during decoding.
        return np.where(found < 0, found.max(initial=1) if self.as_views else 1, found)

    def _count(self, video: Video) -> int:
        """The number of clips in the video, or -1 if the video is unreadable."""
        if video.parts is not None:
            raise UsageError(
                f"{self.sampler!r} gives each video its own number of clips, but this example is a list of "
                "videos: use a sampler with a fixed clip count, such as FramesAtRate"
            )
        try:
            return self.sampler.count(segment_of(video, open_video(video).table)[1]) or 0
        except BAD_FILE:
            return -1

    def __len__(self) -> int:
        return len(self._expansion)

    def ids_at(self, positions: Ints, epoch: int) -> Ints:
        return self._expansion.ids_at(positions, epoch)

    def by_id(self, ids: Ints, run: Run) -> Iterator[Clip]:
        owners, numbers = self._expansion.split(ids)
        for video, number in zip(self.parent.by_id(owners, run), numbers.tolist(), strict=True):
            yield self._clip(video, number, key_of(self.seed, run.epoch, "video", getattr(video, "index", 0)))

    def _clip(self, video: Video, number: int, key: int) -> Clip:
        if not isinstance(video, Video):
            raise UsageError(
                f"sample_clips got a {type(video).__name__}: call it on list_videos, before batching"
            )
        extras = self._extras(video, number)
        return Clip.of(video, extras, sampler=self.sampler, clip_index=number, views=self.views, key=key)

    def _extras(self, video: Video, number: int) -> Mapping[str, Any]:
        return video.extras

    def column_of(self, key: Key, epoch: int) -> Any:
        if callable(key) or (key == "clip_index" and key not in self.facts.columns):
            return super().column_of(key, epoch)
        values, counts = (
            self.parent.column_of(key, epoch),
            self._expansion.counts(np.arange(len(self.parent))),
        )
        if isinstance(values, np.ndarray):
            return np.repeat(values, counts)
        return [value for value, count in zip(values, counts.tolist(), strict=True) for _ in range(count)]

    def identity(self) -> dict[str, Any]:
        return {"seed": int(self.seed), "clips": len(self), "clips_per_video": self._fingerprint}

    def stand_ins(self, item: Any, run: Run, any_class: bool) -> Iterator[Clip]:
        for video in self.parent.stand_ins(item, run, any_class):
            if count := self._each or abs(self._count(video)):
                yield self._clip(video, item.clip_index % count, item.seed("stand-in", video.index))


def _refuse_uncut_times(parent: Stage, column: Any) -> None:
    for stage in upstream(parent):
        if isinstance(stage, Videos) and stage.catalog.was_cut and column in stage.facts.columns:
            raise UsageError(
                f"at={column!r} counts from the uncut videos, but the videos in {stage.catalog.root} were "
                "cut: prepare the dataset without `cut`, or use map() to add a column of times measured "
                "from the start of each cut"
            )
