"""The work of one decode thread: send each file its requests, and group the results by clip."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch

from clippipes.clips.clip import Clip, Name, segment_of
from clippipes.clips.files import Files, distinct
from clippipes.clips.pairing import check_image_streams
from clippipes.clips.plan import Arrays, Outs, Planned, Planner
from clippipes.clips.sound import listen, sound_keys
from clippipes.errors import DatasetError, VideoError
from clippipes.media.audio import Audio
from clippipes.media.request import Backend
from clippipes.media.source import FrameSource
from clippipes.media.video.table import FrameTable
from clippipes.sources.videos.video import ExampleFile
from clippipes.storage.reader import Location


class Part(NamedTuple):
    """The arrays of one video's clip, each with a leading view axis. Pixels are (V, T, C, H, W)."""

    named: dict[Name, Arrays]
    sound: dict[str, Any]


Rendered = list[Part]
"""One `Part` for each video of a list, or a single `Part` for any other clip."""


@dataclass(frozen=True)
class Renderer:
    planner: Planner
    backend: Backend
    audio: Audio | None

    def blank(self, clip: Clip, like: Rendered | None, outs: Outs) -> Rendered:
        """Return black frames. Sizes that depend on the video come from `like`."""
        parts, known = [], like[0].named if like else {}
        for part in clip.apart():
            named = {}
            for name in self.planner.names_of(part):
                shape, arrays = self.planner.blank(
                    part, name, known[name]["video"] if name in known else None
                )
                pixels = self.backend.blank(shape, self.planner.pixels_of(name), outs.get(name))
                named[name] = {"video": pixels, **arrays}
            parts.append(Part(named, sound_keys(None, _count_views(named), self.audio)))
        return parts


class Rendering:
    """Decodes clips that share the same files, in a single pass over each file."""

    def __init__(self, renderer: Renderer, clips: list[Clip], outs: list[Outs], files: Files) -> None:
        self._renderer, self._clips, self._files = renderer, clips, files
        self._parts = [(part, own) for clip, own in zip(clips, outs, strict=True) for part in clip.apart()]
        self._order = distinct(clips[0].files)
        self._tables: dict[Location, FrameTable] = {}
        self._plans: list[dict[Name, Planned]] = []
        self._prepared: dict[Location, Callable[[], list[torch.Tensor]]] = {}

    def prepare(self) -> None:
        """Do the work that precedes decoding in advance. Optional, since `run` does whatever is left."""
        self._plan()
        for file in self._order:
            self._prepared[file.location] = self._start(file)

    def run(self) -> list[Rendered]:
        """Decode the clips. If a frame table proves wrong, rescan the file only for a single clip."""
        pixels: dict[Location, list[torch.Tensor]] = {}
        sounds: dict[int, list[Any] | None] = {}

        def attempt(file: ExampleFile, table: FrameTable) -> None:
            if table is not self._tables.get(file.location) or not self._plans:
                self._plan_again(file, table, [done for done in self._order if done.location in pixels])
            tensors = (self._prepared.pop(file.location, None) or self._start(file))()
            self._files[file].reader.stats["frames_delivered"] += self._count_frames(file)
            sounds.update(self._listen(file, table))
            pixels[file.location] = tensors

        for file in self._order:
            self._files[file].read(partial(attempt, file), mend=len(self._clips) == 1)
        answers = {location: iter(tensors) for location, tensors in pixels.items()}
        parts = []
        for at, plan in enumerate(self._plans):
            named = {name: {"video": next(answers[p.file.location]), **p.arrays} for name, p in plan.items()}
            parts.append(Part(named, sound_keys(sounds.get(at), _count_views(named), self._renderer.audio)))
        in_turn = iter(parts)
        return [[next(in_turn) for _ in ([0] if clip.parts is None else clip.parts)] for clip in self._clips]

    def _table(self, file: ExampleFile) -> FrameTable:
        if (table := self._tables.get(file.location)) is None:
            table = self._tables[file.location] = self._files.table(file)
        return table

    def _plan(self) -> None:
        self._plans, self._prepared = [], {}
        for part, _ in self._parts:
            table, source = self._table(part.files[0]), self._files[part]
            if source.outdated_table is not None:
                _check_clip_count(part, source.outdated_table, table)
            if part.streams is not None:
                check_image_streams(part, self._files)
        self._plans = [self._renderer.planner.plan(part, self._table, outs) for part, outs in self._parts]

    def _plan_again(self, file: ExampleFile, table: FrameTable, done: list[ExampleFile]) -> None:
        """Replan with the file's current table. Raise if that changes the requests to `done` files."""
        before = [[plan.request.cuts for plan in self._asked_of(other)] for other in done]
        self._tables[file.location] = table
        self._plan()
        if before != [[plan.request.cuts for plan in self._asked_of(other)] for other in done]:
            raise VideoError(f"{file.path}: the file changed while it was being read")

    def _asked_of(self, file: ExampleFile) -> list[Planned]:
        return [own for plan in self._plans for own in plan.values() if own.file.location == file.location]

    def _start(self, file: ExampleFile) -> Callable[[], list[torch.Tensor]]:
        return self._renderer.backend.prepare(self._files[file], [p.request for p in self._asked_of(file)])

    def _count_frames(self, file: ExampleFile) -> int:
        """Count the delivered frames. Crops of one clip, and views that share a sampler, count once."""
        clips = {id(cut.frames): cut.frames for own in self._asked_of(file) for cut in own.request.cuts}
        return sum(map(len, clips.values()))

    def _listen(self, file: ExampleFile, table: FrameTable) -> dict[int, list[Any] | None]:
        if (audio := self._renderer.audio) is None:
            return {}
        source: FrameSource = self._files[file]
        with source.reader.stats.timing("audio_seconds"):
            own = ((at, part) for at, (part, _) in enumerate(self._parts) if part.location == file.location)
            return {at: listen(source, table, part, audio) for at, part in own}


def _count_views(named: dict[Name, Arrays]) -> int:
    return len(next(iter(named.values()))["video"])


def _check_clip_count(clip: Clip, indexed: FrameTable, table: FrameTable) -> None:
    """Raise if a changed file has a different number of clips than the index implies.

    The epoch was planned from the index, so some clips would be repeated or missed.
    """
    if clip.sampler.count(None) is None:
        planned, found = (clip.sampler.count(segment_of(clip, own)[1]) for own in (indexed, table))
        if planned != found:
            raise DatasetError(
                f"{clip.path} has changed since it was indexed, and has {found} clips, but the index implies "
                f"{planned}; run `clippipes index` again"
            )
