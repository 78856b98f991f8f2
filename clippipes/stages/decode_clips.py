"""Planned clips to samples of pixels, with a policy for bad files."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any, Literal, get_args

from clippipes.clips.augments import augments_by_name
from clippipes.clips.clip import Clip
from clippipes.clips.decoding import Decoded, decode, decode_ahead
from clippipes.clips.fetch import Fetched, LocalReads, fetch_ahead
from clippipes.clips.files import Files, blamed, open_video, read_together, watch_files
from clippipes.clips.plan import Outs, Planner
from clippipes.clips.render import Rendered, Renderer
from clippipes.clips.sample import arrays_of, sample_of
from clippipes.clips.views import by_name, pixels_by_name, spatial_by_name, view_names
from clippipes.core.callers import reading_subset
from clippipes.core.failures import Failure, FailureLog, FailureReport
from clippipes.core.head_start import Begun
from clippipes.core.items import samples_in
from clippipes.core.map import BatchMap, Map
from clippipes.core.run import Run
from clippipes.core.stage import Stage, every_item, upstream
from clippipes.errors import (
    BAD_FILE,
    DatasetError,
    UsageError,
    cause_of,
    check_callable,
    check_choice,
    check_int,
)
from clippipes.media.audio import Audio
from clippipes.media.cpu import CpuBackend
from clippipes.media.request import Shape
from clippipes.media.video.nvdec import check_hwaccel
from clippipes.process import usable_cores
from clippipes.sampling.augment import Augment
from clippipes.stages.batch_by_shape import BatchByShape
from clippipes.stages.stand_ins import stand_ins_for
from clippipes.storage.local import digest

OnError = Literal["raise", "skip", "replace", "mark"]

_MOST_THREADS = 16  # Past this, the Python work between decoder calls leaves the threads waiting.
_MOST_STAND_INS = 1000  # A dataset may have millions of clips of files that are all bad.


@dataclass(eq=False, repr=False)
class DecodeClips(BatchMap):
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
    """A later stage that leaves out the same samples in every epoch. A stand-in could be one of those."""
    frames_first: bool = field(default=False, repr=False)
    """Whether the batch will be in the order TCHW, so that decoding in that order spares it a copy."""

    def setup(self) -> None:
        check_choice("on_error", self.on_error, get_args(OnError))
        if not isinstance(self.audio, Audio | None):
            raise UsageError(f"audio={self.audio!r} is not valid: pass, say, Audio()")
        if isinstance(self.facts.clips, BatchByShape) and self.spatial is not None:
            raise UsageError("batch_by_shape sets each clip's size: call decode_clips with no spatial option")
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
                "one transform would treat depths and masks as colours: pass a dict, with a function for "
                "each stream that is to have one"
            )
        if self.threads is not None:
            check_int("threads", self.threads)
        if self.max_failures is None:
            self.max_failures = max(20, (self.facts.rows or 0) // 20)
        check_int("max_failures", self.max_failures, minimum=0)
        check_hwaccel(self.hwaccel)
        self.before_pass(0)
        if self.audio is not None and self.audio.duration is None:
            self.audio = replace(self.audio, duration=self._clip_seconds())
        self._planner = Planner(
            names, spatial, pixels, augments, bool(self.return_crops), bool(self.return_info)
        )
        self._shapes: dict[str, Shape] = {}
        self._planned = self.parent  # A pass replaces `parent` by what is left of this rank's share.
        self.declare(decoded=True, logs=(*self.facts.logs, self.log))
        if self.on_error == "skip":
            ends = (
                "decode_clips(on_error='skip') is a stream: call it before that, or pass on_error='replace'"
            )
            self.declare(stream=self.facts.stream or ends, gaps=True)

    @property
    def _renderer(self) -> Renderer:
        return Renderer(self._planner, CpuBackend(self.hwaccel, self.frames_first), self.audio)

    def before_pass(self, workers: int) -> None:
        if self.on_error == "skip":
            self.facts.require_one_rank(
                "on_error='skip'", "pass on_error='replace', or 'mark' for evaluation"
            )
            if self.facts.balanced:
                raise UsageError("on_error='skip' would unbalance the classes: pass on_error='replace'")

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
            for waited in ("read_wait_seconds", "decode_wait_seconds"):  # Nothing waited for those.
                run.stats.pop(waited, None)
            return results
        threads = self.threads or min(_MOST_THREADS, -(-usable_cores() // run.workers))
        readers = limits.concurrency if limits else 1
        # In this order, so that the pools that it waits for are stopped before a head start's own thread.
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
        run.stats.clear()  # The real pass plans these again, and counts then.
        start.is_current = watch_files(chain(*head), pools[1])
        start.begin(self.log.key, head, is_all, work, pools[0])
        raise Begun

    def sample_bytes(self) -> int | None:
        """Those of the first sample's pixels, if they are known before any file or function is touched."""
        planned = self.facts.clips
        for item in islice(every_item(planned), 1) if planned and not planned.facts.user_code else ():
            clip = next(iter(samples_in(item)))
            shapes = [self._planner.fixed_shape(clip, name) for name in self._planner.names_of(clip)]
            return sum(3 * math.prod(shape) for shape in shapes if shape)
        return None

    def has_values(self, name: str) -> bool:
        """Whether that view's pixels are numbers, such as depths, and not colours."""
        return self._planner.pixels_of(name) in ("raw", "index")

    def _is_plain(self, name: str) -> bool:
        return name not in self._transforms and "" not in self._transforms

    def _checked(self, samples: list[Any]) -> list[Clip]:
        """Only the clips tell the names of their streams."""
        for sample in samples:
            if not isinstance(sample, Clip):
                raise UsageError(f"decode_clips got a {type(sample).__name__}: call sample_clips before it")
        for streams in {tuple(clip.streams or ()) for clip in samples}:
            given = {"the listing": streams} if streams else {"another option": self._planner.names}
            view_names(**given, **self._named)
            has_views = streams or any(self._named["sampler"]) or any(self._named["spatial"])
            if any(self._named["pixels"]) and not has_views:
                raise UsageError(f"pixels={self.pixels!r} names streams, and there are none: pass one value")
        return samples

    def _sample(
        self, decoded: Decoded, batch: list[Decoded], taken: set[Any], run: Run
    ) -> dict[str, Any] | None:
        clip, out, result = decoded
        valid, failed = clip.valid, clip.valid and isinstance(result, Exception)
        if isinstance(result, Exception):
            if self.on_error == "raise":
                raise result
            self._report(clip, result, run)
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
        """Those of a list of videos, which must have them even when it is empty."""
        if clip.parts is None:
            return []
        sound = ["audio", "has_audio"] if self.audio else []
        return ["video", *self._planner.blank(clip, self._planner.names[0], None)[1], *sound]

    def _stand_in(self, clip: Clip, out: Outs, taken: set[Any], run: Run) -> tuple[Clip, Rendered]:
        """The first readable stand-in."""
        wrapper = "torch's Subset" if reading_subset() else None if self.facts.shuffled else run.cut_by
        if cut_by := self.cut_by or wrapper:
            raise UsageError(
                f"{clip.path} cannot be read, and its stand-in could be a video that {cut_by} leaves out "
                "after decoding: choose the videos before decode_clips(), or pass on_error='mark'. If "
                "nothing is held out, call shuffle_epochs() first"
            )
        tried = set()
        for other in islice(stand_ins_for(clip, self._planned, taken, run), _MOST_STAND_INS):
            if (attempt := (other.file_key, other.index, other.clip_index)) in tried:
                continue
            tried.add(attempt)
            [result], stats = decode(self._renderer, [other], [out], Files(other.origin))
            run.stats.add(stats)
            if not isinstance(result, Exception):
                taken.add(other.file_key)
                return other, result
            self._report(other, result, run)
        is_wrapped = next(upstream(self)).facts.stream
        name = clip.label if self.facts.user_code else clip.listed_class or clip.label
        raise DatasetError(
            f"{clip.path} cannot be read, and class {name!r} has no readable video left to stand in for it. "
            "Run `clippipes check` on the dataset, and fix or remove the class, or pass on_error='mark'"
            + (". Stand-ins do not pass through a wrapper: use map, flat_map or then" if is_wrapped else "")
        )

    def _report(self, clip: Clip, error: Exception, run: Run) -> None:
        run.stats["failures"] += 1
        path, at = blamed(clip, error)[:2]
        file = digest(clip.origin.storage.token, at.url, at.offset, at.entry)
        failure = Failure(path, cause_of(error, path))
        run.report(FailureReport(self.log.key, file, failure, self.max_failures or 0))

    def _clip_seconds(self) -> float:
        for item in every_item(self.facts.clips) if self.facts.clips else ():
            for clip in (item[0] if isinstance(item, list) else item).apart():
                with suppress(*BAD_FILE):
                    table = open_video(clip).table
                    return float(clip.seconds(table, next(iter(clip.frames(table).values()))[0]))
        raise UsageError("no readable video shows how long a clip lasts: pass Audio(duration=...)")


def _first_batches(batches: Iterator[list[Clip]], files: int) -> tuple[list[list[Clip]], bool]:
    """Enough to have that many files under way beyond the first two, and whether there are no more."""
    head = []
    for batch in batches:
        head.append(batch)
        if len(head) > 2 and (files := files - max(1, len(read_together(batch)))) <= 0:
            return head, False
    return head, True


def with_cut(stage: Stage, name: str) -> Stage:
    """A copy of the chain, whose decoding knows that the stage `name` leaves out some of its samples."""
    if not stage.facts.decoded or stage.facts.shuffled:
        return stage
    stage = stage.with_parents(*(with_cut(parent, name) for parent in stage.parents))
    if isinstance(stage, DecodeClips):
        stage.cut_by = f"{name}()"
    return stage


def with_frames_first(stage: Stage) -> Stage:
    """A copy of the chain, whose decoding knows that its batches will be in the order TCHW."""
    if not stage.facts.decoded or not isinstance(stage, Map):
        return stage
    stage = stage.with_parents(with_frames_first(stage.parent))
    if isinstance(stage, DecodeClips):
        stage.frames_first = True
    return stage
