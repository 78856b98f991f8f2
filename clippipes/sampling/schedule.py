"""An endless order of draws from several sources, whose weights change at given positions.

Between two changes, a Huffman tree deals the draws out. Each fork cuts its draws into strata, and gives one
random place in each to its rarer side. So any position costs only the tree's depth, a source is never more
than a few draws from its share, and nothing depends on a later change or on a source that has no weight.
"""

import heapq
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from clippipes.sampling.hashing import Ints, key_of, mix

Change = tuple[int, list[float]]
"""A position, and each source's share from there on."""

_FORK = np.dtype([("share", "f8"), ("lead", "f8"), ("key", "u8"), ("rare", "i8"), ("common", "i8")])
"""The rare side's share, and the draws that it is owed. A side is a fork's number, or `~source`."""


class Schedule:
    def __init__(self, weights: Iterable[tuple[int, Sequence[Any]]], key: int) -> None:
        """`weights` are in order of position, from 0. Any that are all 0 leave the last in force."""
        self.changes = _changes(weights)
        self._starts = np.array([start for start, _ in self.changes])
        size = len(self.changes[0][1])
        self._forks = np.zeros(len(self.changes) * size, _FORK)
        self._roots = np.zeros(len(self.changes), np.int64)
        self._before = np.zeros((len(self.changes), size), np.int64)
        due = np.zeros(size)
        for part, (start, shares) in enumerate(self.changes):
            if part:
                length = start - self._starts[part - 1]
                due += length * np.array(self.changes[part - 1][1])
                self._before[part] = self._counts(part - 1, length)
            self._roots[part] = self._grow(part * size, shares, due - self._before[part], key_of(key, start))

    def at(self, positions: Ints) -> tuple[Ints, Ints]:
        """The source at each position, and how often it has come before."""
        parts = np.searchsorted(self._starts, positions, "right") - 1
        nodes, draws = self._roots[parts], positions - self._starts[parts]
        while len(at := np.flatnonzero(nodes >= 0)):
            forks = self._forks[nodes[at]]
            rare, is_rare = _split(forks, draws[at])
            nodes[at] = np.where(is_rare, forks["rare"], forks["common"])
            draws[at] = np.where(is_rare, rare, draws[at] - rare)
        return ~nodes, self._before[parts, ~nodes] + draws

    def counts(self, position: int) -> Ints:
        """Each source's draws before `position`."""
        part = int(np.searchsorted(self._starts, position, "right")) - 1
        return self._counts(part, position - self._starts[part])

    def _counts(self, part: int, length: int) -> Ints:
        counts: Ints = self._before[part].copy()
        nodes, draws = self._roots[[part]], np.array([length])
        while len(nodes):
            counts[~nodes[nodes < 0]] += draws[nodes < 0]
            forks, draws = self._forks[nodes[nodes >= 0]], draws[nodes >= 0]
            rare = _split(forks, draws)[0]
            nodes, draws = np.append(forks["rare"], forks["common"]), np.append(rare, draws - rare)
        return counts

    def _grow(self, fork: int, shares: list[float], owed: Any, key: int) -> int:
        """Make a tree from number `fork` on. It pays what is `owed`, so errors do not add up over changes."""
        heap = [(share, source, ~source, owed[source]) for source, share in enumerate(shares) if share]
        heapq.heapify(heap)
        while len(heap) > 1:
            (small, _, rare, its), (large, name, common, others) = heapq.heappop(heap), heapq.heappop(heap)
            share = small / (small + large)
            self._forks[fork] = share, its - share * (its + others), key_of(key, len(heap)), rare, common
            heapq.heappush(heap, (small + large, name, fork, its + others))
            fork += 1
        return heap[0][2]


def _changes(weights: Iterable[tuple[int, Sequence[Any]]]) -> list[Change]:
    """Weights are read as decimals, so that [0.3, 0.1] is exactly [3, 1]. A repetition is no change."""
    changes: list[Change] = []
    for start, given in dict(weights).items():
        exact = [Fraction(str(weight)) if weight else 0 for weight in given]
        if total := sum(exact):
            shares = [float(weight / total) for weight in exact]
            if not changes or shares != changes[-1][1]:
                changes.append((start if changes else 0, shares))
    return changes


def _split(forks: Any, draws: Ints) -> tuple[Ints, Any]:
    """How many of a fork's first `draws` went to its rare side, and whether the next one does."""

    def start(stratum: Ints) -> Ints:
        ideal = np.ceil((stratum - forks["lead"]) / forks["share"]).clip(-1 << 60, 1 << 60)
        return np.asarray(np.maximum(stratum, ideal.astype(np.int64)))

    stratum = np.minimum(draws, np.floor(draws * forks["share"] + forks["lead"]).astype(np.int64))
    stratum -= start(stratum) > draws  # For rounding.
    stratum += start(stratum + 1) <= draws
    first = start(stratum)
    chosen = first + (mix(forks["key"], stratum) >> np.uint64(1)).view(np.int64) % (
        start(stratum + 1) - first
    )
    return np.where(stratum < 0, 0, stratum + (draws > chosen)), (stratum >= 0) & (draws == chosen)
