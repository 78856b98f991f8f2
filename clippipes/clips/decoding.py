"""Decode the videos of coming batches on threads, and hand over the results in order."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from typing import NamedTuple

from clippipes.clips.buffers import BatchBuffers
from clippipes.clips.clip import Clip, Name, open_video
from clippipes.clips.fetch import Fetched, slots_by_file
from clippipes.clips.render import Outs, Rendered, Renderer
from clippipes.core.ahead import look_ahead
from clippipes.core.run import Run
from clippipes.errors import BAD_FILE
from clippipes.media.source import FrameSource
from clippipes.media.video.engine import TableMismatch
from clippipes.stats import Stats

Result = Rendered | Exception
"""A clip's arrays, or the error of its bad file."""


class Decoded(NamedTuple):
    clip: Clip
    out: Outs
    """Its rows of the batch's tensors, where those could be made beforehand."""
    result: Result


class _Job(NamedTuple):
    clips: list[Clip]
    outs: list[Outs]
    passes: list[tuple[list[int], Future[tuple[list[Result], Stats]]]]
    """For each video, its clips' places in the batch, and their decoding."""


def decode_ahead(
    batches: Iterator[Fetched], renderer: Renderer, threads: int, run: Run, *, into_batch: list[Name]
) -> Iterator[list[Decoded]]:
    """The views `into_batch` are written to the rows of one tensor, so that collating copies nothing."""
    pool, buffers = run.threads("decode", threads), {name: BatchBuffers() for name in into_batch}

    def start(batch: Fetched) -> _Job:
        clips = batch.clips
        job = _Job(clips, [{} for _ in clips], [])
        for name, own_buffers in buffers.items():
            if len(shapes := {renderer.fixed_shape(clip, name) for clip in clips}) == 1 and (
                shape := shapes.pop()
            ):
                for outs, row in zip(job.outs, own_buffers.new((len(clips), *shape)), strict=True):
                    outs[name] = row
        for key, slots in slots_by_file(clips).items():
            own = [clips[slot] for slot in slots], [job.outs[slot] for slot in slots]
            job.passes.append((slots, pool.submit(decode, renderer, *own, batch.videos.get(key))))
        return job

    def is_enough(waiting: deque[_Job]) -> bool:
        return sum(max(1, len(job.passes)) for job in waiting) - max(1, len(waiting[0].passes)) >= threads

    for job in look_ahead(map(start, batches), is_enough):
        results: dict[int, Result] = {}
        for slots, work in job.passes:
            with run.stats.timing("decode_wait_seconds"):
                done, stats = work.result()
            results.update(zip(slots, done, strict=True))
            run.stats.add(stats.drain())
        yield [Decoded(clip, job.outs[slot], results[slot]) for slot, clip in enumerate(job.clips)]


def decode(
    renderer: Renderer, clips: list[Clip], outs: list[Outs], video: FrameSource | None = None
) -> tuple[list[Result], Stats]:
    """Clips of one video, in one pass."""
    stats = Stats()
    try:
        video = video or open_video(clips[0])
        stats = video.reader.stats
        try:
            return [*renderer.render(video, clips, outs)], stats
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
