"""Shape buckets over a scheduled mix, in time and memory that do not depend on the mix's length.

One `Schedule` picks the bucket of each batch, and a `Schedule` for each bucket picks the source of each clip.
A cell is one source's videos in one bucket. Each cell is read in separate laps, and a source's cells advance
through their laps at the same pace.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from clippipes.clips.clip import Clip
from clippipes.core.run import Run, Start
from clippipes.core.stage import Stage
from clippipes.errors import DatasetError, UsageError, warn
from clippipes.formats.checkpoint import LARGEST
from clippipes.sampling.hashing import Ints, key_of, permute
from clippipes.sampling.schedule import Schedule
from clippipes.stages.batch_by_shape import ShapeBuckets, hash_of_numbers, own_class_first
from clippipes.stages.scheduled_mix import ScheduledMix


@dataclass(eq=False, repr=False)
class ScheduledShapes(ShapeBuckets):
    """An id is `number * len(shapes) + bucket`, where `number` counts the bucket's batches in all epochs."""

    _start = Start()

    @property
    def mix(self) -> ScheduledMix:
        return self.parent  # type: ignore[return-value]

    def _plan(self) -> None:
        if variable := next(filter(None, (own.facts.variable for own in self.mix.parents)), None):
            raise UsageError(
                "batch_by_shape over a schedule needs sources that stay the same in every epoch: "
                f"remove {variable}()"
            )
        self._assigned = [self._assign(source, 0) for source in self.mix.parents]
        counts = np.array([np.bincount(own + 1, minlength=len(self.shapes) + 1) for own in self._assigned])
        self._cell_sizes, self._cells = counts[:, 1:], dict[tuple[int, int], Ints]()
        # For each change of weights: the first sample, the first batch, and batches per sample from then on.
        self._changes: list[tuple[int, int, float]] = []
        by_change, left_out = [], counts[:, :1].repeat(len(self.mix.schedule.changes), 1)
        for number, (position, shares) in enumerate(self.mix.schedule.changes):
            cells = self._usable(position, np.array(shares))
            left_out[:, number] = (counts.sum(1) - cells.sum(1)) * (np.array(shares) > 0)
            by_change.append(np.array(shares)[:, None] * cells / cells.sum(1, keepdims=True).clip(1))
            batch = self._batches_before(position) if number else 0
            self._changes.append((position, batch, math.fsum(self._rates(by_change[-1]))))
        if lost := int(left_out.max(1).sum()):
            warn(
                f"batch_by_shape leaves out {lost} of {counts.sum()} videos, which are unreadable, too short "
                "for every shape of their aspect ratio, or in buckets that cannot fill one batch"
            )
        self._weights = [
            (own[1], self._rates(cells)) for own, cells in zip(self._changes, by_change, strict=True)
        ]
        self._order = self._runs = Schedule(self._weights, key_of(self.seed, "shapes"))
        done = [self._order.counts(batch) * self._sizes for batch, _ in self._weights]
        self._sources = {
            bucket: Schedule(
                [(int(at[bucket]), cells[:, bucket]) for at, cells in zip(done, by_change, strict=True)],
                key_of(self.seed, "bucket", bucket),
            )
            for bucket in np.flatnonzero(np.sum(by_change, (0, 1))).tolist()
        }
        self._batches = self._batches_before(len(self.mix))

    def _usable(self, position: int, shares: Any) -> Any:
        """Cell sizes, zeroed for sources with no share and for buckets that cannot fill a batch."""
        cells = self._cell_sizes * (shares > 0)[:, None]
        cells *= cells.sum(0) >= self._sizes
        if len(empty := np.flatnonzero((shares > 0) & ~cells.any(1))):
            raise DatasetError(
                f"batch_by_shape cannot fill a batch with mix's pipe {empty[0]} from sample {position:,} on: "
                f"its buckets have {self._cell_sizes[empty[0]].tolist()} videos. Lower batch_size, or add "
                "shorter shapes"
            )
        return cells

    def _rates(self, cells: Any) -> list[float]:
        """For each bucket, the number of batches per sample of the mix."""
        return [math.fsum(own) / size for own, size in zip(cells.T, self._sizes.tolist(), strict=True)]

    def _batches_before(self, sample: int) -> int:
        first, batch, rate = self._changes[bisect_right(self._changes, sample, key=lambda own: own[0]) - 1]
        return batch + math.ceil(round((sample - first) * rate, 6))

    def __len__(self) -> int:
        return max(0, self._batches - self._start.position) // self._together * self._together

    def resumed(self, start: Start) -> Stage:
        if not self.same_shape_across_ranks:
            return super().resumed(start)
        rest = copy(self)
        rest._start, rest._together = start, start.world_size
        if start.world_size not in (by_ranks := vars(self).setdefault("_by_ranks", {1: self._order})):
            steps = [(-(-batch // start.world_size), weights) for batch, weights in self._weights]
            by_ranks[start.world_size] = Schedule(steps, key_of(self.seed, "shapes"))
        rest._runs = by_ranks[start.world_size]
        return rest

    def _begun(self, epoch: int) -> tuple[int, Ints]:
        """The pass's first step, and each bucket's batch offset after a resume with another world size."""
        first = epoch * (self._batches // self._together) + self._start.position // self._together
        pending = self._start.pending
        return first, pending - self._runs.counts(first) * self._together if pending else 0 * self._sizes

    def ids_at(self, positions: Ints, epoch: int) -> Ints:
        first, shift = self._begun(epoch)
        buckets, runs = self._runs.at(first + positions // self._together)
        numbers = runs * self._together + positions % self._together + shift[buckets]
        return numbers * len(self.shapes) + buckets  # type: ignore[no-any-return]

    def pending_at(self, start: Start, position: int, epoch: int) -> tuple[int, ...]:
        """The batches done in each bucket. A position is not enough: the order depends on the world size."""
        if not self.same_shape_across_ranks or not position:
            return start.pending
        rest: Any = self.resumed(start)
        first, shift = rest._begun(epoch)
        runs = rest._runs.counts(first + (position - start.position) // start.world_size)
        return tuple((runs * start.world_size + shift).tolist())

    def by_id(self, ids: Ints, run: Run) -> Iterator[list[Clip]]:
        for number, bucket in (divmod(own, len(self.shapes)) for own in ids.tolist()):
            size = self._sizes[bucket]
            sources, draws = self._sources[bucket].at(number * size + np.arange(size))
            cells = sources * len(self.shapes) + bucket
            laps, places = self.mix.in_laps(cells, draws, self._cell_sizes[sources, bucket])
            rows = [self._cell(own, bucket)[at] for own, at in zip(sources.tolist(), places, strict=True)]
            yield self._clips(
                self.mix.of_sources(sources, laps, np.array(rows, np.int64), run), bucket, run.epoch
            )

    def stand_ins(self, item: Any, run: Run, any_class: bool) -> Iterator[Clip]:
        """Clips from the item's source and bucket."""
        source, bucket = self.mix.source_of(item), self._bucket_for(item)
        ids = self._cell(source, bucket)
        for first in range(0, len(ids), 1024):
            places = permute(np.arange(first, min(first + 1024, len(ids))), len(ids), item.seed("stand-in"))
            videos = self.mix.of_source(source, ids[places].astype(np.int64), run)
            yield from own_class_first(self._clips(videos, bucket, run.epoch), item)

    def _cell(self, source: int, bucket: int) -> Ints:
        if (source, bucket) not in self._cells:
            ids = np.flatnonzero(self._assigned[source] == bucket)
            self._cells[source, bucket] = ids.astype(np.min_scalar_type(len(self._assigned[source])))
        return self._cells[source, bucket]

    @property
    def lap_sizes(self) -> Ints:
        """For each source, the number of videos that can be drawn."""
        return np.asarray(self._cell_sizes[:, list(self._sources)].sum(1))

    def source_hashes(self) -> list[str]:
        if "_hashes" not in vars(self):
            self._hashes = [hash_of_numbers(buckets) for buckets in self._assigned]
        return [own + buckets for own, buckets in zip(self.mix.source_hashes(), self._hashes, strict=True)]

    def drawn(self, start: Start, epoch: int) -> tuple[int, Ints]:
        """Like `ScheduledMix.drawn`, but `start.position` counts batches."""
        batch = epoch * self._batches + start.position
        if self.same_shape_across_ranks:
            rest: Any = self.resumed(start)
            first, shift = rest._begun(epoch)
            done = rest._runs.counts(first) * start.world_size + shift
            # With several ranks, a bucket can be a step ahead of the single-rank order in the schedule.
            is_live = (
                np.array(self._weights[bisect_right(self._weights, batch, key=lambda w: w[0]) - 1][1]) > 0
            )
            ahead = bisect_left(
                range(LARGEST), True, key=lambda n: all((self._order.counts(n) >= done)[is_live])
            )
            batch = max(batch, ahead if ahead < LARGEST else self._weights[-1][0] + 1)
        else:
            done = self._order.counts(batch)
        counts = sum(own.counts(done[at] * self._sizes[at]) for at, own in self._sources.items())
        return bisect_left(range(LARGEST), batch, key=self._batches_before), np.asarray(counts)
