"""Decode upcoming batches on threads, and yield each batch's results in order."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import torch

from clippipes.clips.clip import Clip, Name
from clippipes.clips.fetch import LEFT_TO_DECODING, Fetched, LocalReads, is_local
from clippipes.clips.files import Files
from clippipes.clips.plan import Outs
from clippipes.clips.render import Rendered, Renderer, Rendering
from clippipes.core.ahead import look_ahead
from clippipes.errors import BAD_FILE
from clippipes.media.request import Rows, Shape
from clippipes.media.video.table import TableMismatch
from clippipes.process import pause
from clippipes.stats import Stats

_MOST_TOGETHER = 8

Result = Rendered | Exception
"""A clip's arrays, or the error that its bad file raised."""


class Decoded(NamedTuple):
    clip: Clip
    out: Outs
    result: Result


class _Work(NamedTuple):
    """The clips of a batch that share the same files, with their slots in the batch."""

    slots: list[int]
    clips: list[Clip]
    outs: list[Outs]
    files: Files


class _Job(NamedTuple):
    clips: list[Clip]
    outs: list[Outs]
    tasks: list[Future[list[tuple[list[int], list[Result], Stats]]]]


class _BatchRows:
    """Preallocates a batch tensor for each view name to decode into, so that collating copies nothing.

    If the shape depends on the videos, the previous batch's shape is assumed, provided that all of that
    batch's clips had the same shape.
    """

    def __init__(
        self, renderer: Renderer, is_wanted: Callable[[Name], bool], last_shapes: dict[Name, Shape]
    ) -> None:
        self._planner, self._backend, self._is_wanted = renderer.planner, renderer.backend, is_wanted
        self._rows: dict[Name, Rows] = {}
        self._last_shapes = last_shapes

    def outs(self, clips: list[Clip]) -> list[Outs]:
        outs: list[dict[Name, torch.Tensor]] = [{} for _ in clips]
        forms = {self._planner.names_of(clip) if clip.parts is None else () for clip in clips}
        for name in filter(self._is_wanted, forms.pop() if len(forms) == 1 else ()):
            shapes = {self._planner.fixed_shape(clip, name) for clip in clips}
            if len(shapes) == 1 and (shape := shapes.pop() or self._last_shapes.get(name)):
                new = self._rows.get(name) or self._rows.setdefault(name, self._backend.rows())
                rows = new(len(clips), shape, self._planner.pixels_of(name), clips[0].path)
                for own, row in zip(outs, rows, strict=True):
                    own[name] = row
        return list(outs)

    def note(self, results: list[Result]) -> None:
        shapes: dict[Name, set[torch.Size]] = {}
        for part in (part for result in results if isinstance(result, list) for part in result):
            for name, arrays in part.named.items():
                shapes.setdefault(name, set()).add(arrays["video"].shape)
        same = {name: own.pop() for name, own in shapes.items() if len(own) == 1}
        self._last_shapes.clear()
        self._last_shapes |= {name: (own[0], own[1], own[3], own[4]) for name, own in same.items()}


def decode_ahead(
    batches: Iterator[Fetched],
    renderer: Renderer,
    pool: ThreadPoolExecutor,
    threads: int,
    local: LocalReads,
    totals: Stats,
    *,
    into_batch: Callable[[Name], bool],
    last_shapes: dict[Name, Shape],
) -> Iterator[list[Decoded]]:
    """Yield decoded batches in order. `last_shapes` is updated in place, for reuse in the next pass."""
    rows = _BatchRows(renderer, into_batch, last_shapes)

    def start(batch: Fetched) -> _Job:
        clips, outs = batch.clips, rows.outs(batch.clips)
        work = [
            _Work(slots, [clips[slot] for slot in slots], [outs[slot] for slot in slots], files)
            for slots, files in batch.groups
        ]
        count = max(min(threads, len(work)), -(-len(work) // _MOST_TOGETHER))
        return _Job(clips, outs, [pool.submit(_together, renderer, work[n::count]) for n in range(count)])

    def is_enough(waiting: deque[_Job]) -> bool:
        return sum(max(1, len(job.tasks)) for job in waiting) - max(1, len(waiting[0].tasks)) >= threads

    for job in look_ahead(map(start, batches), is_enough):
        with totals.timing("decode_wait_seconds"):
            finished = [group for task in job.tasks for group in task.result()]
        results: dict[int, Result] = {}
        for slots, done, stats in finished:
            results.update(zip(slots, done, strict=True))
            if is_local(job.clips[slots[0]]):
                local.note(stats)
            totals.add(stats)
        rows.note(list(results.values()))
        yield [Decoded(clip, job.outs[slot], results[slot]) for slot, clip in enumerate(job.clips)]


def _together(renderer: Renderer, work: list[_Work]) -> list[tuple[list[int], list[Result], Stats]]:
    """Open and plan several videos first, and then decode them.

    Decoding evicts the CPU caches, so Python code that runs between two decodes takes three times as long as
    it does in one loop over the videos.
    """
    ready, finished = deque(Rendering(renderer, *own[1:]) for own in work), []
    for rendering in ready:
        with suppress(*LEFT_TO_DECODING, TableMismatch):
            rendering.prepare()
    for own in work:
        pause()
        finished.append((own.slots, *decode(renderer, *own[1:], ready.popleft())))
    return finished


def decode(
    renderer: Renderer, clips: list[Clip], outs: list[Outs], files: Files, prepared: Rendering | None = None
) -> tuple[list[Result], Stats]:
    """Decode clips that share the same files, in one pass over each file."""
    try:
        return [*(prepared or Rendering(renderer, clips, outs, files)).run()], files.finish()
    except BAD_FILE as error:
        if len(clips) == 1:
            return [error], files.finish()
    except TableMismatch:
        pass
    # Retry each clip independently. If damage in one clip's frames affected the others, a clip's result would
    # depend on its batch.
    results, stats = [], files.finish()
    for clip, out in zip(clips, outs, strict=True):
        [result], more = decode(renderer, [clip], [out], files)
        results.append(result)
        stats.add(more)
    return results, stats
