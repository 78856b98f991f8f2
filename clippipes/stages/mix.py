"""Several datasets, each with its share of an epoch."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from clippipes.core.items import Key, rows_of_column
from clippipes.core.run import Run
from clippipes.core.stage import Stage
from clippipes.errors import (
    DatasetError,
    UsageError,
    check_int,
    warn,
)
from clippipes.sampling.hashing import Ints, key_of, mix, permute
from clippipes.sampling.shares import apportion, interleave
from clippipes.sources.videos.video import Video
from clippipes.stages.concat import Concat

_MOST_SAMPLES = 1 << 32  # Ordering this many samples would take 200 GB.


@dataclass(eq=False, repr=False)
class Mix(Concat):
    """Each source is read in laps, which continue across epochs. Every lap is reshuffled.

    Lap n is the source's own epoch n, so any randomness in the source differs from lap to lap.
    """

    NAME = "mix"
    keeps_examples = False
    weights: Any
    num_samples: int | None
    seed: int

    def setup(self) -> None:
        super().setup()
        check_int("seed", self.seed, minimum=0)
        if self.num_samples is not None:
            check_int("num_samples", self.num_samples)
        self.sizes = np.diff(self._starts)
        self._plan()
        self.declare(shuffled=True)

    def _plan(self) -> None:
        if (self.num_samples or 0) > _MOST_SAMPLES:
            raise UsageError(
                f"num_samples={self.num_samples} is too many to order in memory: pass the weights as a "
                "schedule, as in weights={0: [3, 1]}"
            )
        weights = np.array(self._checked(self.sizes if self.weights is None else self.weights), float)
        self._counts = apportion(weights, int(self.num_samples or self._starts[-1]))
        if len(absent := np.flatnonzero((weights > 0) & (self._counts == 0))):
            message = (
                f"mix's pipe {absent[0]} has a share of less than one item, so it is never sampled: increase "
                "num_samples"
            )
            warn(message)
        self._order: tuple[int, Ints, Ints] | None = None

    def _checked(self, given: Any) -> list[float]:
        given = given.tolist() if hasattr(given, "tolist") else given
        sound = isinstance(given, list | tuple | range) and all(
            isinstance(w, Real) and 0 <= float(w) < np.inf for w in given
        )
        if not sound or len(given) != len(self.parents) or not any(given):
            raise UsageError(
                f"weights={given!r} is not valid: pass a number of 0 or more for each of the "
                f"{len(self.parents)} pipes, not all 0"
            )
        if len(empty := np.flatnonzero((np.array(given, float) > 0) & (self.sizes == 0))):
            raise DatasetError(
                f"mix's pipe {empty[0]} is empty: check its source and filters, or give it a weight of 0"
            )
        return [float(weight) if isinstance(weight, bool) else weight for weight in given]

    def __len__(self) -> int:
        return int(self._counts.sum())

    def ids_at(self, positions: Ints, epoch: int) -> Ints:
        return positions

    def by_id(self, ids: Ints, run: Run) -> Iterator[Any]:
        sources, draws = self._draws(ids, run.epoch)
        return self.of_sources(sources, *self.in_laps(sources, draws, self.sizes[sources]), run)

    def in_laps(self, groups: Ints, draws: Ints, sizes: Ints) -> tuple[Ints, Ints]:
        """For each draw, the lap and the selected member of its group. `sizes` are the groups' sizes."""
        laps, places = np.divmod(draws, sizes)
        return laps, permute(places, sizes, mix(mix(key_of(self.seed, "laps"), groups), laps))

    def of_sources(self, sources: Ints, laps: Ints, rows: Ints, run: Run) -> Iterator[Any]:
        streams = {
            n: self._laps(n, laps[sources == n], rows[sources == n], run) for n in np.unique(sources).tolist()
        }
        return (next(streams[source]) for source in sources.tolist())

    def _laps(self, source: int, laps: Ints, rows: Ints, run: Run) -> Iterator[Any]:
        first_lap, facts = self._first_lap(source, run.epoch), self.parents[source].facts
        # A plain listing is the same in every lap, so read all laps in one call, which is faster.
        cuts = np.flatnonzero(np.diff(laps)) + 1 if facts.variable or facts.clips else np.zeros(0, np.int64)
        for own_laps, own_rows in zip(np.split(laps, cuts), np.split(rows, cuts), strict=True):
            items = self.of_source(source, own_rows, replace(run, epoch=int(own_laps[0])))
            for item, repeat in zip(items, (own_laps - first_lap).tolist(), strict=True):
                yield item.repeated(repeat) if isinstance(item, Video) else item

    def _first_lap(self, source: int, epoch: int) -> int:
        return int(epoch * self._counts[source] // self.sizes[source])

    def _draws(self, ids: Ints, epoch: int) -> tuple[Ints, Ints]:
        """The source of each id, and how many times that source was drawn before, over all epochs."""
        if self._order is None or self._order[0] != epoch:
            self._order = epoch, *interleave(self._counts, key_of(self.seed, epoch, "mix"))
        sources = self._order[1][ids]
        return sources, epoch * self._counts[sources] + self._order[2][ids]

    def column_of(self, key: Key, epoch: int) -> Any:
        if not self._has_column(key) or any(parent.facts.variable for parent in self.parents):
            return Stage.column_of(self, key, epoch)
        sources, draws = self._draws(np.arange(len(self)), epoch)
        rows = self.in_laps(sources, draws, self.sizes[sources])[1]
        return rows_of_column(super().column_of(key, epoch), self._starts[sources] + rows)

    def identity(self) -> dict[str, Any]:
        return {**super().identity(), "seed": int(self.seed), "counts": self._counts.tolist()}

    def epoch_samples(self) -> int | None:
        return int(self._counts @ [parent.facts.batch_size for parent in self.parents])

    def sources_in_use(self) -> Iterable[int]:
        return np.flatnonzero(self._counts).tolist()
