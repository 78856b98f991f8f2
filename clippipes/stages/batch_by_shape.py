"""Planned batches in which all clips have the same shape."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, partial
from typing import Any

import numpy as np

from clippipes.clips.clip import Clip
from clippipes.core.items import ROW, Extents
from clippipes.core.plan import Plan
from clippipes.core.run import Run, Start
from clippipes.core.stage import Stage
from clippipes.errors import DatasetError, UsageError, check_int, warn
from clippipes.formats.checkpoint import Rehashed
from clippipes.sampling.clips import RandomClips
from clippipes.sampling.hashing import Ints, key_of, mix
from clippipes.sampling.shapes import batch_order, bucket_of
from clippipes.sampling.spatial import Cover
from clippipes.sources.videos.video import Video
from clippipes.storage.local import digest

Shape = tuple[int, int, int]


@dataclass(eq=False, repr=False)
class ShapeBuckets(Plan):
    """The base of the `batch_by_shape` stages. Batch sizes vary, so a position counts batches."""

    NAME = "batch_by_shape"
    shapes: Sequence[Shape]
    batch_size: int | Sequence[int] | Mapping[Shape, int]
    stride: int
    fps: float | Fraction | None
    seed: int
    same_shape_across_ranks: bool
    _together = 1

    def setup(self) -> None:
        check_int("seed", self.seed, minimum=0)
        if self.facts.clips or self.facts.listing != "list_videos":
            raise UsageError(
                "batch_by_shape takes videos and samples the clips itself: call it on list_videos, without "
                "sample_clips"
            )
        self.shapes = _checked(self.shapes)
        self._sizes = _batch_sizes(self.batch_size, self.shapes)
        self._samplers = [
            RandomClips(length, stride=self.stride, fps=self.fps) for length, _, _ in self.shapes
        ]
        self._crops = [Cover((height, width)) for _, height, width in self.shapes]
        self._plan()
        self.declare(
            clips=self,
            batched=True,
            shuffled=True,
            same_shape_across_ranks=len(self.shapes) if self.same_shape_across_ranks else 0,
        )

    def _plan(self) -> None:
        raise NotImplementedError

    def identity(self) -> dict[str, Any]:
        plan = {"shapes": [list(shape) for shape in self.shapes], "batch_sizes": self._sizes.tolist()}
        return plan | {"seed": int(self.seed), "together": bool(self.same_shape_across_ranks)}

    def _assign(self, videos: Stage, epoch: int) -> Ints:
        """The bucket of each video, by id, or -1 if the video fits no bucket."""
        return np.asarray(videos.column_of(Extents(self._bucket_of), epoch), np.int16)

    def _bucket_of(self, frames: Ints, micros: Ints, heights: Ints, widths: Ints) -> Ints:
        if self.fps is not None:  # Allow 2 ms for rounding in the duration.
            frames = np.ceil((micros - 2000) * float(self.fps) / 1e6).clip(frames > 0)
        spans = np.array([sampler.span for sampler in self._samplers])
        return bucket_of(np.array(self.shapes), spans, frames, heights, widths)

    def _bucket_for(self, clip: Any) -> int:
        return self.shapes.index((clip.sampler.num_frames, *clip.spatial.size))

    def _clips(self, videos: Iterable[Video], bucket: int, epoch: int) -> list[Clip]:
        shape = {"sampler": self._samplers[bucket], "spatial": self._crops[bucket], "clip_index": 0}
        return [
            Clip.of(video, key=key_of(self.seed, epoch, "video", video.index), **shape) for video in videos
        ]


@dataclass(eq=False, repr=False)
class BatchByShape(ShapeBuckets):
    """Ids number the batches of the first bucket, then those of the second, and so on."""

    def _plan(self) -> None:
        self._first = buckets = self._assign(self.parent, 0)
        self._unfit, *members = np.bincount(buckets + 1, minlength=len(self.shapes) + 1).tolist()
        self._members, self._counts = np.array(members), members // self._sizes
        self._ends, self._done = np.cumsum(self._counts), np.zeros_like(self._counts)
        if not len(self):
            raise DatasetError(
                f"batch_by_shape cannot fill a batch: its buckets have {members} videos, and {self._unfit} "
                "videos fit no bucket. Lower batch_size, or add shorter shapes"
            )
        never = int(self._members[self._counts == 0].sum())
        if self._unfit or never:
            warn(
                f"batch_by_shape leaves out {self._unfit} of {len(buckets)} videos, which are unreadable "
                f"or too short for every shape of their aspect ratio, and {never} more in buckets that "
                "cannot fill one batch"
            )
        self._drawn: tuple[int, Ints, dict[int, Ints]] = (0, buckets, {})

    def __len__(self) -> int:
        return int(((self._counts - self._done) // self._together).sum()) * self._together

    def resumed(self, start: Start) -> Stage:
        if not self.same_shape_across_ranks:
            return super().resumed(start)
        rest = copy(self)
        rest._together, rest._done = start.world_size, np.array(start.pending or self._done)
        return rest

    def pending_at(self, start: Start, position: int, epoch: int) -> tuple[int, ...]:
        """The batches done in each bucket. A position is not enough: the order depends on the world size."""
        if not self.same_shape_across_ranks or not position:
            return ()
        rest = self.resumed(start)
        given = self._buckets(rest.ids_at(np.arange(min(position - start.position, len(rest))), epoch))
        return tuple((np.bincount(given, minlength=len(self.shapes)) + (start.pending or 0)).tolist())

    def ids_at(self, positions: Ints, epoch: int) -> Ints:
        return batch_order(self._counts, self._done, self._together, key_of(self.seed, epoch, "shapes"))[
            positions
        ]

    def by_id(self, ids: Ints, run: Run) -> Iterator[list[Clip]]:
        for number, bucket in zip(ids.tolist(), self._buckets(ids).tolist(), strict=True):
            if number == 0:  # Count once an epoch, across all ranks and workers.
                used = self._counts // self._together * self._together * self._sizes
                run.stats.add(
                    {"shape_unfit": self._unfit, "shape_left_over": int((self._members - used).sum())}
                )
            first = (number - self._ends[bucket] + self._counts[bucket]) * self._sizes[bucket]
            yield self._clips_at(
                self._draw(bucket, run.epoch)[first : first + self._sizes[bucket]], bucket, run
            )

    def stand_ins(self, item: Any, run: Run, any_class: bool) -> Iterator[Clip]:
        """Clips from the item's bucket, preferring videos unused in this epoch and of the item's class."""
        ids = self._draw(bucket := self._bucket_for(item), run.epoch)
        is_used = np.arange(len(ids)) < self._counts[bucket] * self._sizes[bucket]
        ids = ids[np.lexsort((mix(item.seed("stand-in"), ids), is_used))]
        for first in range(0, len(ids), 1024):
            yield from own_class_first(self._clips_at(ids[first : first + 1024], bucket, run), item)

    def identity(self) -> dict[str, Any]:
        plan = super().identity()
        together = plan.pop("together")  # Keep this key last: the checkpoint's hash depends on key order.
        return plan | {"buckets": self._fingerprint, "together": together}

    @cached_property
    def _fingerprint(self) -> str:
        return Rehashed(hash_of_numbers(self._first), partial(_hash_as_text, self._first))

    def _buckets(self, ids: Ints) -> Ints:
        return np.searchsorted(self._ends, ids, "right")

    def _draw(self, bucket: int, epoch: int) -> Ints:
        """The bucket's ids in this epoch's order.

        A mix draws different videos in each epoch, but the number of batches must not change. So a short
        bucket is topped up from epoch 0, preferring videos that the bucket does not already contain.
        The ids of these extra videos are bitwise complemented.
        """
        if self._drawn[0] != epoch:
            is_new = self.parent.facts.variable and epoch
            self._drawn = epoch, self._assign(self.parent, epoch) if is_new else self._first, {}
        _, buckets, drawn = self._drawn
        if bucket not in drawn:
            key, ids = key_of(self.seed, epoch, "members"), np.flatnonzero(buckets == bucket)
            ids = ids[np.argsort(mix(key, ids))]
            if (short := self._counts[bucket] * self._sizes[bucket] - len(ids)) > 0:
                spare = np.flatnonzero(self._first == bucket)
                then, now = (np.asarray(self.parent.column_of(ROW, own)) for own in (0, epoch))
                best = np.lexsort((mix(key, spare), np.isin(then[spare], now[ids])))
                ids = np.append(ids, ~spare[best[:short]])
            drawn[bucket] = ids.astype(np.min_scalar_type(-len(buckets)))
        return drawn[bucket]

    def _clips_at(self, ids: Ints, bucket: int, run: Run) -> list[Clip]:
        ids = ids.astype(np.int64)
        own = iter(self.parent.by_id(ids[ids >= 0], run))
        spare = iter(self.parent.by_id(~ids[ids < 0], replace(run, epoch=0)))
        return self._clips((next(own if at >= 0 else spare) for at in ids.tolist()), bucket, run.epoch)


def own_class_first(clips: list[Clip], item: Clip) -> list[Clip]:
    """The clips from files other than `item`'s, with those of `item`'s class first."""
    others = (clip for clip in clips if clip.file_key != item.file_key)
    return sorted(others, key=lambda clip: (clip.label != item.label, clip.listed_class != item.listed_class))


def hash_of_numbers(buckets: Ints) -> str:
    return hashlib.sha256(buckets.astype("<i2", copy=False).data).hexdigest()[:16]


def _hash_as_text(buckets: Ints) -> str:
    return digest(buckets.astype("<i8").tobytes())[:16]


def _checked(shapes: Any) -> list[Shape]:
    is_valid = (
        np.iterable(shapes)
        and len(shapes := list(shapes))
        and all(np.shape(shape) == (3,) for shape in shapes)
    )
    if not is_valid or len({tuple(shape) for shape in shapes}) < len(shapes):
        raise UsageError(
            f"shapes={shapes!r} is not valid: pass a list of distinct (frames, height, width) tuples"
        )
    for side in (side for shape in shapes for side in shape):
        check_int("shapes", side)
    return [(int(length), int(height), int(width)) for length, height, width in shapes]


def _batch_sizes(given: Any, shapes: Sequence[Shape]) -> Ints:
    if isinstance(given, Mapping):
        sizes = [given.get(shape) for shape in shapes]
    else:
        sizes = list(given) if np.iterable(given) else [given] * len(shapes)
    if len(sizes) != len(shapes) or None in sizes:
        raise UsageError(f"batch_size={given!r} is not valid: pass one number, or one for each shape")
    for size in sizes:
        check_int("batch_size", size)
    return np.array(sizes, np.int64)
