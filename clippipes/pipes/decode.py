"""Planned clips to samples of pixels, several at once on threads, with a policy for bad files."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Literal, get_args

import torch

from clippipes.errors import BAD_FILE, DatasetError, UsageError, cause_of, check_choice, check_int
from clippipes.pipes.ahead import look_ahead
from clippipes.pipes.balance import BatchByClass
from clippipes.pipes.bucket import BucketByClass
from clippipes.pipes.buffers import BatchBuffers
from clippipes.pipes.clip import Clip, open_video
from clippipes.pipes.failures import Failure, FailureLog
from clippipes.pipes.render import Rendered, Renderer
from clippipes.pipes.sample_clips import SampleClips
from clippipes.pipes.shard import require_one_rank
from clippipes.pipes.stage import GAP, Run, Work
from clippipes.pipes.transform import Transform, apply_seeded
from clippipes.process import thread_pool, usable_cores
from clippipes.sampling.spatial import Spatial
from clippipes.stats import Stats
from clippipes.video.audio import Audio
from clippipes.video.decoder import check_hwaccel

OnError = Literal["raise", "skip", "replace", "mark"]

_MOST_THREADS = 16  # Past this, the Python work between decoder calls leaves the threads waiting.


@dataclass
class _Job:
    """One item, and the decoding under way for each video in it."""

    item: Any
    clips: list[Clip] = field(default_factory=list)
    outs: list[torch.Tensor | None] = field(default_factory=list)
    passes: list[tuple[list[int], Future[tuple[list[Rendered | Exception], Stats]]]] = field(
        default_factory=list
    )


@dataclass(eq=False, repr=False)
class DecodeClips(Work):
    name = "decode_clips"
    spatial: Spatial | None
    transform: Transform | None
    audio: Audio | None
    threads: int | None
    on_error: OnError
    max_failures: int | None
    hwaccel: str | None

    def __post_init__(self) -> None:
        check_choice("on_error", self.on_error, get_args(OnError))
        for name, kind, example in (("spatial", Spatial, "CenterCrop(224)"), ("audio", Audio, "Audio()")):
            if not isinstance(getattr(self, name), kind | None):
                raise UsageError(f"{name}={getattr(self, name)!r} is not valid: pass, say, {example}")
        if self.threads is not None:
            check_int("threads", self.threads)
        if self.max_failures is None:
            self.max_failures = max(20, (self.chain()[0].samples or 0) // 20)
        check_int("max_failures", self.max_failures, minimum=0)
        check_hwaccel(self.hwaccel)
        self._check_skip()
        if self.audio is not None and self.audio.duration is None:
            self.audio = replace(self.audio, duration=self._clip_seconds())
        self.log, self._renderer = (
            FailureLog(self.max_failures),
            Renderer(self.spatial, self.audio, self.hwaccel),
        )

    def _check_skip(self) -> None:
        if self.on_error == "skip":
            require_one_rank(self, "on_error='skip'", "pass on_error='replace', or 'mark' for evaluation")
            if self.find(BatchByClass) or self.find(BucketByClass):
                raise UsageError("on_error='skip' would unbalance the classes: pass on_error='replace'")

    def _clip_seconds(self) -> float:
        plan = self.find(SampleClips)
        for clip in plan.everything() if plan is not None else ():
            try:
                table = open_video(clip, self.storage).table
                return float(clip.seconds(table, clip.frames(table)[0]))
            except BAD_FILE:
                continue
        raise UsageError("no readable video shows how long a clip lasts: pass Audio(duration=...)")

    @property
    def has_gaps(self) -> bool:
        return self.on_error == "skip" or super().has_gaps

    def process(self, items: Iterator[Any], run: Run) -> Iterator[Any]:
        self._check_skip()  # The process group may have been made since.
        threads = self.threads or min(_MOST_THREADS, -(-usable_cores() // run.workers))

        def is_enough(waiting: deque[_Job]) -> bool:
            return sum(max(1, len(job.passes)) for job in waiting) - max(1, len(waiting[0].passes)) >= threads

        buffers = BatchBuffers()
        with thread_pool(threads, "decode") as pool:
            for job in look_ahead((self._start(item, pool, buffers) for item in items), is_enough):
                samples = self._finish(job, run)
                yield GAP if not samples else samples if isinstance(job.item, list) else samples[0]

    def _start(self, item: Any, pool: ThreadPoolExecutor, buffers: BatchBuffers) -> _Job:
        if item is GAP:
            return _Job(item)
        clips = item if isinstance(item, list) else [item]
        if not all(isinstance(clip, Clip) for clip in clips):
            raise UsageError(f"decode_clips got a {type(clips[0]).__name__}: call sample_clips before it")
        job, size = _Job(item, clips, [None] * len(clips)), self.spatial and self.spatial.output_size
        if size and clips and self.transform is None:
            job.outs = list(buffers.new((len(clips), *self._renderer.shape(clips[0], size))))
        slots_of: dict[Any, list[int]] = {}
        for slot, clip in enumerate(clips):
            slots_of.setdefault(clip.location, []).append(slot)
        for slots in slots_of.values():
            work = pool.submit(
                self._decode, [clips[slot] for slot in slots], [job.outs[slot] for slot in slots]
            )
            job.passes.append((slots, work))
        return job

    def _decode(
        self, clips: list[Clip], outs: list[torch.Tensor | None]
    ) -> tuple[list[Rendered | Exception], Stats]:
        """Each clip's arrays, or the error of its bad file."""
        stats = Stats()
        try:
            video = clips[0].file or open_video(clips[0], self.storage)
            stats = video.reader.stats
            try:
                return [*self._renderer.render(video, clips, outs)], stats
            finally:
                video.reader.keep_only([])
        except BAD_FILE as error:
            if len(clips) == 1:
                return [error], stats
        # Damage in one clip's span must not fail the others, or a result would depend on the batch.
        return [self._decode([clip], [out])[0][0] for clip, out in zip(clips, outs, strict=True)], stats

    def _finish(self, job: _Job, run: Run) -> list[dict[str, Any]]:
        results: dict[int, Rendered | Exception] = {}
        for slots, work in job.passes:
            with run.stats.timing("decode_wait_seconds"):
                done, stats = work.result()
            results.update(zip(slots, done, strict=True))
            run.stats.add(stats.drain())
        samples, taken = [], {clip.path for clip in job.clips}
        for slot, (clip, out) in enumerate(zip(job.clips, job.outs, strict=True)):
            result = results[slot]
            failed = isinstance(result, Exception)
            if isinstance(result, Exception):
                if self.on_error == "raise":
                    raise result
                self._report(clip, result, run)
                if self.on_error == "skip":
                    continue
                if self.on_error == "replace":
                    clip, result = self._stand_in(clip, out, taken, run)
                else:
                    sizes = (good["video"].shape[-2:] for good in results.values() if isinstance(good, dict))
                    size = (self.spatial and self.spatial.output_size) or next(sizes, (1, 1))
                    result = self._renderer.blank(clip, size, out)
            samples.append(self._sample(clip, result, failed, run))
        return samples

    def _stand_in(
        self, clip: Clip, out: torch.Tensor | None, taken: set[str], run: Run
    ) -> tuple[Clip, Rendered]:
        """The first readable stand-in, preferring videos that the batch does not have yet."""
        fresh = (other for other in self.source.stand_ins(clip, run.epoch) if other.path not in taken)
        in_batch = set(taken)
        repeated = (other for other in self.source.stand_ins(clip, run.epoch) if other.path in in_batch)
        for other in chain(fresh, repeated):
            [result], stats = self._decode([other], [out])
            run.stats.add(stats)
            if not isinstance(result, Exception):
                taken.add(other.path)
                return replace(other, valid=clip.valid), result
            self._report(other, result, run)
        name = (
            self.classes[clip.label] if self.classes and 0 <= clip.label < len(self.classes) else clip.label
        )
        raise DatasetError(
            f"{clip.path} cannot be read, and class {name!r} has no readable video left to stand in for it. "
            "Run `clippipes check` on the dataset, and mend or remove the class"
        )

    def _report(self, clip: Clip, error: Exception, run: Run) -> None:
        run.stats["failures"] += 1
        (run.report or self.log.add)(Failure(clip.path, cause_of(error, clip.path)))

    def _sample(self, clip: Clip, rendered: Rendered, failed: bool, run: Run) -> dict[str, Any]:
        sample = {**rendered, "video": rendered["video"].transpose(1, 2)}
        if self.transform is not None:
            with run.stats.timing("transform_seconds"):
                seeds = (clip.seed("transform", view) for view in range(len(sample["video"])))
                views = [
                    apply_seeded(self.transform, *pair) for pair in zip(sample["video"], seeds, strict=True)
                ]
                sample["video"] = views[0][None] if len(views) == 1 else torch.stack(views)
        if clip.views is None and len(sample["video"]) == 1:
            sample = {
                key: value[0] if isinstance(value, torch.Tensor) else value for key, value in sample.items()
            }
        label: Any = clip.label
        if clip.labels is not None:
            label = torch.zeros(len(self.classes or ()))
            label[list(clip.labels)] = 1
        sample |= {
            "label": label,
            "path": clip.path,
            "video_index": clip.index,
            "clip_index": clip.clip_index,
            "valid": clip.valid and not (failed and self.on_error == "mark"),
            "failed": failed and clip.valid,
        }
        run.stats["samples"] += 1
        return sample | {
            f"extra_{key}" if key in sample else key: value for key, value in clip.extras.items()
        }
