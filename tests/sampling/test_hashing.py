from collections import Counter

import numpy as np
import pytest

from clippipes.sampling.hashing import key_of, mix, permute


@pytest.mark.parametrize("size", [1, 2, 3, 17, 1000, 65537])
def test_permute_is_a_permutation_with_random_access(size):
    whole = permute(np.arange(size), size, key_of(0))
    assert sorted(whole) == list(range(size))
    assert (permute(np.arange(size)[::7], size, key_of(0)) == whole[::7]).all()


def test_every_order_of_four_is_about_as_likely():
    keys = np.repeat(mix(key_of(1), np.arange(24_000)), 4)
    counts = Counter(map(tuple, permute(np.tile(np.arange(4), 24_000), 4, keys).reshape(-1, 4).tolist()))
    assert len(counts) == 24
    assert 880 < min(counts.values()) <= max(counts.values()) < 1120


def test_neighbours_do_not_stay_neighbours():
    order = permute(np.arange(100_000), 100_000, key_of(2))
    assert abs(np.corrcoef(order[:-1], order[1:])[0, 1]) < 0.02
    assert (np.abs(np.diff(order)) == 1).sum() < 12


def test_seed_and_epoch_are_not_added():
    assert key_of(0, 1, "shuffle") != key_of(1, 0, "shuffle")
