"""Randomness as a pure function of its inputs. Changing anything here changes every saved run's order."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Hashes = NDArray[np.uint64]

_ROUNDS = 24


def key_of(*parts: int | str) -> int:
    """A 64-bit hash of, say, (seed, epoch, purpose, item)."""
    return int.from_bytes(hashlib.blake2b("/".join(map(str, parts)).encode(), digest_size=8).digest())


def fraction_of(*parts: int | str) -> float:
    """A number in [0, 1), uniform over different `parts`."""
    return (key_of(*parts) >> 11) / (1 << 53)


def mix(key: int | Hashes, values: Any) -> Hashes:
    """A 64-bit hash of each of `values` under `key`, by the SplitMix64 finaliser."""
    mixed = np.atleast_1d(values).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.asarray(
        key, np.uint64
    )
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    return np.asarray(mixed ^ mixed >> np.uint64(31), np.uint64)


def permute(positions: Ints, size: int | Ints, key: int | Hashes) -> Ints:
    """Where `positions` land in the shuffle of range(size) that `key` picks.

    This is the swap-or-not shuffle (Hoang, Morris and Rogaway, 2012): it costs only the positions asked
    for, and `size` and `key` may differ from one position to the next.
    """
    places, sizes = np.asarray(positions, np.int64), np.asarray(size, np.int64)
    for round_ in range(_ROUNDS):
        secret = mix(key, round_)
        partner = ((secret >> np.uint64(1)).view(np.int64) % sizes) - places
        partner += (partner >> 63) & sizes
        coin = (np.maximum(places, partner).view(np.uint64) + secret) * np.uint64(0x9E3779B97F4A7C15)
        coin ^= coin >> np.uint64(32)
        coin *= np.uint64(0xBF58476D1CE4E5B9)
        places = places ^ ((places ^ partner) & (coin.view(np.int64) >> 63))
    return places
