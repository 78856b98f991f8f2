"""Class-balanced and class-weighted epochs, as pure functions of (seed, epoch, position)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clippipes.sampling.hashing import Hashes, Ints, fraction_of, key_of, mix, permute


@dataclass(frozen=True, eq=False)
class Rings:
    """Examples grouped by class. Classes, and each class's examples, stand in a fixed shuffled ring.

    Taking a ring's next members is taking its least recently used ones, with no state to save.
    """

    codes: Ints
    sizes: Ints
    starts: Ints
    members: Ints

    @classmethod
    def of(cls, codes: Ints, seed: int, smallest: int = 1) -> "Rings":
        """`codes` numbers each example's class from 0. Classes smaller than `smallest` are left out."""
        shuffled = np.argsort(mix(key_of(seed, "examples"), np.arange(len(codes))))
        members = shuffled[np.argsort(codes[shuffled], kind="stable")]
        sizes = np.bincount(codes)
        kept = np.flatnonzero(sizes >= smallest)
        kept = kept[np.argsort(mix(key_of(seed, "classes"), kept))]
        return cls(kept, sizes[kept], (np.cumsum(sizes) - sizes)[kept], members)

    def member(self, classes: Ints, places: Ints) -> Ints:
        return self.members[self.starts[classes] + places % self.sizes[classes]]


def balanced(
    rings: Rings, slots: Ints, *, total: int, distinct: int, examples: int, seed: int, epoch: int
) -> tuple[Ints, Ints]:
    """Fill `slots` of an epoch's `total`, each with `examples` examples of one class.

    Each aligned run of `distinct` slots has different classes. Returns the examples, (slots, examples),
    and how often each has already been used in the epoch.
    """
    count, before = len(rings.sizes), epoch * total
    classes = (before + _deal(slots, total, count, distinct, key_of(seed, epoch, "classes"))) % count
    turns_before = (before - classes + count - 1) // count
    turns = (before + total - classes + count - 1) // count - turns_before

    classes, turns_before, turns = (np.repeat(values, examples) for values in (classes, turns_before, turns))
    positions = ((slots // count * examples)[:, None] + np.arange(examples)).ravel()
    sizes = rings.sizes[classes]
    keys = mix(key_of(seed, epoch, "examples"), classes)
    # A class that is too small just goes round its ring, so that its repeats are as even as can be.
    places = np.where(sizes < examples, positions, _deal(positions, turns * examples, sizes, examples, keys))
    chosen = rings.member(classes, turns_before * examples + places)
    return chosen.reshape(-1, examples), (positions // sizes).reshape(-1, examples)


def weighted(
    rings: Rings, shares: NDArray[np.float64], positions: Ints, *, total: int, seed: int, epoch: int
) -> tuple[Ints, Ints]:
    """The examples at `positions` of an epoch in which each class has its share of `total`, to within one.

    Also returns how often each has been used before, in one fixed order of the epoch's draws.
    """
    bounds = np.cumsum(shares) / shares.sum() * total
    edges = np.append(0, np.minimum(np.floor(bounds + fraction_of(seed, epoch, "shares")), total)).astype(
        np.int64
    )
    edges[1:][bounds >= bounds[-1]] = total
    slots = permute(positions, total, key_of(seed, epoch, "weighted"))
    classes = np.searchsorted(edges, slots, "right") - 1
    draws = slots - edges[classes]
    used = np.floor(epoch * total * shares[classes] / shares.sum()).astype(np.int64)
    return rings.member(classes, used + draws), draws // rings.sizes[classes]


def _deal(positions: Ints, total: int | Ints, size: int | Ints, hand: int, key: int | Hashes) -> Ints:
    """Deal `total` cards from a deck of `size`, lap after lap, with no card twice in a hand.

    A last, partial lap deals the deck's first cards. Returns the card at each of `positions`.
    """
    totals, sizes, keys = (np.broadcast_to(value, positions.shape) for value in (total, size, np.uint64(key)))
    period = np.lcm(sizes, hand)
    lap, place = np.divmod(positions, sizes)

    # Within a period, at whose ends laps and hands line up, the deck has one order. Each later lap
    # reshuffles only its middle, so a hand that straddles two laps gets the order's two distinct ends.
    length = np.minimum(sizes, totals - lap * sizes)
    head, tail = -(lap * sizes) % hand, (lap * sizes + length) % hand
    middle: Any = (positions % period >= sizes) & (place >= head) & (place < length - tail)
    if middle.any():
        lap_keys = mix(keys[middle], 2 * lap[middle])
        place[middle] = head[middle] + permute(
            (place - head)[middle], (length - head - tail)[middle], lap_keys
        )

    # In the last period, the cards of the partial lap keep to the front of that order.
    front = np.where(positions // period == (totals - 1) // period, totals % sizes, 0)
    low, high = np.where(place < front, 0, front), np.where(place < front, front, sizes)
    return np.asarray(low + permute(place - low, high - low, mix(keys, 2 * (positions // period) + 1)))
