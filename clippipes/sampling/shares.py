"""Divide a number of items by shares, exactly."""

from typing import Any

import numpy as np

from clippipes.sampling.hashing import Ints, key_of, mix


def apportion(shares: Any, total: int) -> Ints:
    """Whole numbers that add up to `total`, each within one of its share. The largest remainders round up."""
    ideal = np.round(np.asarray(shares, float) / np.sum(shares) * total, 6)
    counts: Ints = ideal.astype(np.int64)
    counts[np.argsort(np.round(counts - ideal, 6), kind="stable")[: total - counts.sum()]] += 1
    return counts


def split_evenly(codes: Ints, sizes: Ints, seed: int) -> Ints:
    """Each example's part. Parts have exactly `sizes`, and each takes its share of every class in `codes`."""
    shuffled = np.argsort(mix(key_of(seed, "split"), np.arange(len(codes))))
    left, parts = shuffled[np.argsort(codes[shuffled], kind="stable")], np.zeros(len(codes), np.int64)
    for part, size in enumerate(sizes.tolist()):
        evenly_spaced = (2 * np.arange(size) + 1) * len(left) // (2 * max(size, 1))
        parts[left[evenly_spaced]], left = part, np.delete(left, evenly_spaced)
    return parts


def split_groups(codes: Ints, sizes: Ints, seed: int) -> Ints:
    """Each example's part. Examples with one code stay together, and parts come as near to `sizes` as the
    groups' order allows. No part that has a size is left without a group.
    """
    members = np.bincount(codes)
    groups = np.argsort(mix(key_of(seed, "split"), np.arange(len(members))))
    middles, parts, first = np.cumsum(members[groups]) - members[groups] / 2, np.zeros_like(groups), 0
    for part, end in enumerate(np.cumsum(sizes)):
        stop = max(int(np.searchsorted(middles, end)), first + bool(sizes[part]))
        stop = min(stop, len(groups) - int(np.count_nonzero(sizes[part + 1 :]))) if sizes[part] else first
        parts[groups[first:stop]], first = part, stop
    return parts[codes]


def split_groups_evenly(codes: Ints, classes: Ints, sizes: Ints, seed: int) -> Ints:
    """Like `split_groups`, and each part takes its share of every class. `classes` has each group's."""
    members = np.bincount(codes).tolist()
    shuffled = np.argsort(mix(key_of(seed, "split"), np.arange(len(members))))
    shares = {part: size / len(codes) for part, size in enumerate(sizes.tolist()) if size}
    parts, held, dealt = np.zeros_like(shuffled), dict.fromkeys(shares, 0), 0
    for done, group in enumerate(shuffled[np.argsort(classes[shuffled], kind="stable")].tolist()):
        dealt += members[group]
        empty = [part for part in held if not held[part]]
        choice = empty if len(empty) == len(members) - done else held
        parts[group] = part = max(choice, key=lambda part: shares[part] * dealt - held[part])
        held[part] += members[group]
    return parts[codes]


def interleave(counts: Ints, key: int) -> tuple[Ints, Ints]:
    """For each place, a source and how often it has come before. Each is spread evenly, with some jitter."""
    sources = np.repeat(np.arange(len(counts)), counts)
    draws = np.arange(len(sources)) - np.repeat(np.cumsum(counts) - counts, counts)
    jitter = (mix(key, np.arange(len(sources))) >> np.uint64(40)) / (1 << 24)
    order = np.argsort((draws + jitter) / counts[sources], kind="stable")
    return sources[order], draws[order]
