"""Decode the videos of coming batches on threads, and hand over the results in order."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import NamedTuple

import av

from clippipes.clips.buffers import BatchBuffers
from clippipes.clips.clip import Clip, Name, open_video
from clippipes.clips.fetch import LEFT_TO_DECODING, Fetched, LocalReads, slots_by_file
from clippipes.clips.render import Outs, Prepared, Rendered, Renderer
from clippipes.core.ahead import look_ahead
from clippipes.core.run import Run
from clippipes.errors import BAD_FILE
from clippipes.media.source import FrameSource
from clippipes.media.video.table import TableMismatch
from clippipes.process import pause
from clippipes.stats import Stats
from clippipes.storage import urls

_MOST_TOGETHER = 8

Result = Rendered | Exception
"""A clip's arrays, or the error of its bad file."""


class Decoded(NamedTuple):
    clip: Clip
    out: Outs
    """Its rows of the batch's tensors, where those could be made beforehand."""
    result: Result


class _Work(NamedTuple):
    """A batch's clips of one video, with their places in the batch."""

    slots: list[int]
    clips: list[Clip]
    outs: list[Outs]
    video: FrameSource | None


class _Job(NamedTuple):
    clips: list[Clip]
    outs: list[Outs]
    tasks: list[Future[list[tuple[list[int], list[Result], Stats]]]]


def decode_ahead(
    batches: Iterator[Fetched],
    renderer: Renderer,
    threads: int,
    local: LocalReads,
    run: Run,
    *,
    into_batch: list[Name],
) -> Iterator[list[Decoded]]:
    """The views `into_batch` are written to the rows of one tensor, so that collating copies nothing."""
    pool, buffers = run.threads("decode", threads), {name: BatchBuffers() for name in into_batch}

    def start(batch: Fetched) -> _Job:
        clips = batch.clips
        outs: list[Outs] = [{} for _ in clips]
        for name, own_buffers in buffers.items():
            if len(shapes := {renderer.fixed_shape(clip, name) for clip in clips}) == 1 and (
                shape := shapes.pop()
            ):
                for own, row in zip(outs, own_buffers.new((len(clips), *shape)), strict=True):
                    own[name] = row
        work = [
            _Work(
                slots, [clips[slot] for slot in slots], [outs[slot] for slot in slots], batch.videos.get(key)
            )
            for key, slots in slots_by_file(clips).items()
        ]
        count = max(min(threads, len(work)), -(-len(work) // _MOST_TOGETHER))
        return _Job(clips, outs, [pool.submit(_together, renderer, work[n::count]) for n in range(count)])

    def is_enough(waiting: deque[_Job]) -> bool:
        return sum(max(1, len(job.tasks)) for job in waiting) - max(1, len(waiting[0].tasks)) >= threads

    for job in look_ahead(map(start, batches), is_enough):
        with run.stats.timing("decode_wait_seconds"):
            finished = [video for task in job.tasks for video in task.result()]
        results: dict[int, Result] = {}
        for slots, done, stats in finished:
            results.update(zip(slots, done, strict=True))
            if urls.is_local(job.clips[slots[0]].location.url):
                local.note(stats)
            run.stats.add(stats.drain())
        yield [Decoded(clip, job.outs[slot], results[slot]) for slot, clip in enumerate(job.clips)]


def _together(renderer: Renderer, work: list[_Work]) -> list[tuple[list[int], list[Result], Stats]]:
    """Prepare some videos, and then decode them.

    Decoding empties the processor's caches, so Python that runs once between two videos takes three times as
    long as it does in a loop over them.
    """
    ready, finished = deque(_prepared(renderer, own) for own in work), []
    for own in work:
        pause()
        finished.append((own.slots, *decode(renderer, own.clips, own.outs, *ready.popleft())))
    return finished


def _prepared(renderer: Renderer, work: _Work) -> tuple[FrameSource | None, Prepared | None]:
    video = work.video
    with suppress(*LEFT_TO_DECODING, TableMismatch, av.FFmpegError):
        video = video or open_video(work.clips[0])
        return video, renderer.prepare(video, work.clips, work.outs)
    return video, None


def decode(
    renderer: Renderer,
    clips: list[Clip],
    outs: list[Outs],
    video: FrameSource | None = None,
    prepared: Prepared | None = None,
) -> tuple[list[Result], Stats]:
    """Clips of one video, in one pass."""
    stats = Stats()
    try:
        video = video or open_video(clips[0])
        stats = video.reader.stats
        try:
            return [*renderer.render(video, clips, outs, prepared)], stats
        finally:
            video.release()
    except BAD_FILE as error:
        if len(clips) == 1:
            return [error], stats
    except TableMismatch:
        pass
    # What one clip meets in its span must not affect the others, or a result would depend on the batch.
    return [
        decode(renderer, [clip], [out], video)[0][0] for clip, out in zip(clips, outs, strict=True)
    ], stats
