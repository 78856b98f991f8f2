"""Decode planned clips into samples, applying the `on_error` policy to bad files."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any

from clippipes.clips.augments import augments_by_name
from clippipes.clips.clip import Clip
from clippipes.clips.decoding import Decoded, decode, decode_ahead
from clippipes.clips.fetch import Fetched, LocalReads, fetch_ahead
from clippipes.clips.files import Files, blamed, open_video, read_together, watch_files
from clippipes.clips.plan import Outs, Planner
from clippipes.clips.render import Rendered, Renderer
from clippipes.clips.sample import arrays_of, sample_of
from clippipes.clips.views import by_name, pixels_by_name, spatial_by_name, view_names
from clippipes.core.failures import FailureLog
from clippipes.core.head_start import Begun
from clippipes.core.items import samples_in
from clippipes.core.map import Map
from clippipes.core.run import Run
from clippipes.core.stage import Stage, every_item, upstream
from clippipes.errors import (
    BAD_FILE,
    DatasetError,
    UsageError,
    check_callable,
    check_int,
)
from clippipes.media.audio import Audio
from clippipes.media.cpu import CpuBackend
from clippipes.media.request import Shape
from clippipes.media.video.nvdec import check_hwaccel
from clippipes.process import usable_cores
from clippipes.sampling.augment import Augment
from clippipes.stages.bad_files import MeetsBadFiles, OnError
from clippipes.stages.batch_by_shape import ShapeBuckets

_MOST_THREADS = 16  # More threads would only wait for the Python code between decoder calls.


@dataclass(eq=False, repr=False)
class DecodeClips(MeetsBadFiles):
    NAME = "decode_clips"
    spatial: Any
    transform: Any
    audio: Audio | None
    threads: int | None
    on_error: OnError
    max_failures: int | None
    hwaccel: str | None
    return_crops: bool | None = None
    return_info: bool | None = None
    pixels: Any = None
    augment: Any = None
    log: FailureLog = field(default_factory=FailureLog, repr=False)
    cut_by: str | None = field(default=None, repr=False)
    frames_first: bool = field(default=False, repr=False)
    """Whether the batch's layout will be TCHW. Decoding directly into that layout avoids a copy."""

    def setup(self) -> None:
        super().setup()
        if not isinstance(self.audio, Audio | None):
            raise UsageError(f"audio={self.audio!r} is not valid: pass an Audio, such as Audio(), or None")
        if isinstance(self.facts.clips, ShapeBuckets) and self.spatial is not None:
            raise UsageError("batch_by_shape sets each clip's size: call decode_clips without `spatial`")
        spatial, pixels = spatial_by_name(self.spatial), pixels_by_name(self.pixels)
        transforms, samplers = (
            by_name("transform", self.transform),
            getattr(self.facts.clips, "view_names", ()),
        )
        augments = augments_by_name(self.augment, spatial, pixels, bool(self.return_crops))
        self._named = {"sampler": samplers, "spatial": spatial, "transform": transforms}
        self._named |= {"pixels": pixels, "augment": augments}
        names = view_names(**self._named)
        self._transforms = {name: fn for name, fn in transforms.items() if fn is not None}
        for transform in self._transforms.values():
            if isinstance(transform, Augment):
                raise UsageError(f"transform={transform!r} is not valid: pass it as augment=")
            check_callable("transform", transform)
        if "" in self._transforms and any(name and kind in ("raw", "index") for name, kind in pixels.items()):
            raise UsageError(
                "one transform would treat depths and masks as colours: pass a dict with a function for "
                "each stream to transform"
            )
        if self.threads is not None:
            check_int("threads", self.threads)
        check_hwaccel(self.hwaccel)
        if self.audio is not None and self.audio.duration is None:
            self.audio = replace(self.audio, duration=self._clip_seconds())
        self._planner = Planner(
            names, spatial, pixels, augments, bool(self.return_crops), bool(self.return_info)
        )
        self._shapes: dict[str, Shape] = {}
        self.declare(decoded=True)

    @property
    def _renderer(self) -> Renderer:
        return Renderer(self._planner, CpuBackend(self.hwaccel, self.frames_first), self.audio)

    def process_batches(self, batches: Iterator[list[Any]], run: Run) -> Iterator[list[Any]]:
        for batch in self._decoded(map(self._checked, batches), run):
            taken = {decoded.clip.file_key for decoded in batch}
            samples = [sample for decoded in batch if (sample := self._sample(decoded, batch, taken, run))]
            run.stats["samples"] += len(samples)
            yield samples

    def _decoded(self, batches: Iterator[list[Clip]], run: Run) -> Iterator[list[Decoded]]:
        start, limits, local = run.head_start, self.facts.read_ahead, LocalReads()
        if start is not None and start.owner == self.log.key:
            results = start.take_over(batches)
            for waited in ("read_wait_seconds", "decode_wait_seconds"):  # Training did not wait for these.
                run.stats.pop(waited, None)
            return results
        threads = self.threads or min(_MOST_THREADS, -(-usable_cores() // run.workers))
        readers = limits.concurrency if limits else 1
        # Pools stop in reverse order, so a head start's "ahead" thread outlives the pools it waits on.
        pools = run.threads("ahead", 1), run.threads("read", readers), run.threads("decode", threads)

        def work(clips: Iterator[list[Clip]]) -> Iterator[list[Decoded]]:
            fetched = (
                fetch_ahead(clips, limits, local, pools[1], run.stats)
                if limits
                else map(Fetched.nothing_of, clips)
            )
            rows: dict[str, Any] = {"into_batch": self._is_plain, "last_shapes": self._shapes}
            return decode_ahead(fetched, self._renderer, pools[2], threads, local, run.stats, **rows)

        if start is None or not start.is_trial:
            return work(batches)
        head, is_all = _first_batches(batches, threads + readers)
        run.stats.clear()  # The real pass plans these batches again, and counts them then.
        start.is_current = watch_files(chain(*head), pools[1])
        start.begin(self.log.key, head, is_all, work, pools[0])
        raise Begun

    def sample_bytes(self) -> int | None:
        """The first sample's pixel bytes, if known without opening a file or calling user code."""
        planned = self.facts.clips
        for item in islice(every_item(planned), 1) if planned and not planned.facts.user_code else ():
            clip = next(iter(samples_in(item)))
            shapes = [self._planner.fixed_shape(clip, name) for name in self._planner.names_of(clip)]
            return sum(3 * math.prod(shape) for shape in shapes if shape)
        return None

    def has_values(self, name: str) -> bool:
        """Whether the pixels of view `name` are values, such as depths, rather than colours."""
        return self._planner.pixels_of(name) in ("raw", "index")

    def _is_plain(self, name: str) -> bool:
        return name not in self._transforms and "" not in self._transforms

    def _checked(self, samples: list[Any]) -> list[Clip]:
        """Validate the clips and the options' stream names, which cannot be checked until clips arrive."""
        for sample in samples:
            if not isinstance(sample, Clip):
                raise UsageError(f"decode_clips got a {type(sample).__name__}: call sample_clips before it")
        for streams in {tuple(clip.streams or ()) for clip in samples}:
            given = {"the listing": streams} if streams else {"another option": self._planner.names}
            view_names(**given, **self._named)
            has_views = streams or any(self._named["sampler"]) or any(self._named["spatial"])
            if any(self._named["pixels"]) and not has_views:
                raise UsageError(
                    f"pixels={self.pixels!r} names streams, but the clips have none: pass one value"
                )
        return samples

    def _sample(
        self, decoded: Decoded, batch: list[Decoded], taken: set[Any], run: Run
    ) -> dict[str, Any] | None:
        clip, out, result = decoded
        valid, failed = clip.valid, clip.valid and isinstance(result, Exception)
        if isinstance(result, Exception):
            if self.on_error == "raise":
                raise result
            self._report(clip, *blamed(clip, result)[:2], result, run)
            if self.on_error == "skip":
                return None
            if self.on_error == "replace":
                clip, result = self._stand_in(clip, out, taken, run)
            else:
                like = next((good for _, _, good in batch if isinstance(good, list) and good), None)
                valid, result = False, self._renderer.blank(clip, like, out)
        arrays = arrays_of(clip, result, self._transforms, self._keys(clip), run.stats)
        return sample_of(clip, arrays, self.facts.classes, valid=valid, failed=failed)

    def _keys(self, clip: Clip) -> list[str]:
        """The keys that a sample with a list of videos must have, even if the list is empty."""
        if clip.parts is None:
            return []
        sound = ["audio", "has_audio"] if self.audio else []
        return ["video", *self._planner.blank(clip, self._planner.names[0], None)[1], *sound]

    def _stand_in(self, clip: Clip, out: Outs, taken: set[Any], run: Run) -> tuple[Clip, Rendered]:
        """Decode and return the first readable stand-in."""
        for other in self._candidates(clip, taken, run):
            [result], stats = decode(self._renderer, [other], [out], Files(other.origin))
            run.stats.add(stats)
            if not isinstance(result, Exception):
                taken.add(other.file_key)
                return other, result
            self._report(other, *blamed(other, result)[:2], result, run)
        is_wrapped = next(upstream(self)).facts.stream
        name = clip.label if self.facts.user_code else clip.listed_class or clip.label
        raise DatasetError(
            f"{clip.path} cannot be read, and class {name!r} has no readable video left to stand in for it. "
            "Run `clippipes check` on the dataset, and fix or remove the class, or pass on_error='mark'"
            + (". Stand-ins do not pass through a wrapper: use map, flat_map or then" if is_wrapped else "")
        )

    def _clip_seconds(self) -> float:
        for item in every_item(self.facts.clips) if self.facts.clips else ():
            for clip in (item[0] if isinstance(item, list) else item).apart():
                with suppress(*BAD_FILE):
                    table = open_video(clip).table
                    return float(clip.seconds(table, next(iter(clip.frames(table).values()))[0]))
        raise UsageError("no video is readable, so the clip duration is unknown: pass Audio(duration=...)")


def _first_batches(batches: Iterator[list[Clip]], files: int) -> tuple[list[list[Clip]], bool]:
    """Take two batches plus enough to cover `files` more files. Also return whether the input ran out."""
    head = []
    for batch in batches:
        head.append(batch)
        if len(head) > 2 and (files := files - max(1, len(read_together(batch)))) <= 0:
            return head, False
    return head, True


def with_frames_first(stage: Stage) -> Stage:
    """Copy the chain, telling its decoding stage that the batches' layout will be TCHW."""
    if not stage.facts.decoded or not isinstance(stage, Map):
        return stage
    stage = stage.with_parents(with_frames_first(stage.parent))
    if isinstance(stage, DecodeClips):
        stage.frames_first = True
    return stage
