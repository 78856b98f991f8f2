import random
from collections import Counter
from itertools import count, islice

import pytest

import clippipes as cp
from clippipes.testing import check_pipe, simulate

pytestmark = pytest.mark.filterwarnings("ignore:bucket_by_class")


class Stream:
    """(id, label) pairs with labels drawn by `weights`, without end unless `length` is given."""

    def __init__(self, weights, length=None):
        self.weights, self.length, self.pulled = weights, length, 0

    def __iter__(self):
        chance = random.Random(0)
        for number in islice(count(), self.length):
            self.pulled += 1
            yield number, chance.choices(range(len(self.weights)), self.weights)[0]


def exact(batches, p, k):
    ids = [number for batch in batches for number, _ in batch]
    shapes = [list(Counter(label for _, label in batch).values()) for batch in batches]
    return bool(batches) and shapes == [[k] * p] * len(batches) and len(set(ids)) == len(ids)


@pytest.mark.parametrize("seed", range(20))
def test_batches_are_exact_and_every_example_is_accounted_for(seed):
    chance = random.Random(seed)
    p, k = chance.randint(1, 5), chance.randint(1, 5)
    stream, size = Stream([chance.randint(1, 5) for _ in range(p + seed % 7)], 1500), 12 * p * k
    pipe, batches = cp.Pipe(stream).bucket_by_class(p, k, buffer_size=size, when_full="drop"), []
    for batch in pipe:
        batches.append(batch)
        assert stream.pulled - pipe.stats().get("bucket_dropped", 0) - (len(batches) - 1) * p * k <= size
    assert exact(batches, p, k)
    stats = Counter(pipe.stats())
    assert len(batches) * p * k + stats["bucket_dropped"] + stats["bucket_left_over"] == 1500


def test_an_endless_stream_on_several_ranks():
    pipe = cp.Pipe(Stream([1] * 10)).bucket_by_class(5, 6)
    shares = [list(islice(pipe.shard(rank=rank, world_size=2), 50)) for rank in range(2)]
    assert exact(shares[0] + shares[1], 5, 6)
    with pytest.raises(TypeError, match="no len"):
        len(pipe)


def test_a_full_buffer_raises_or_drops_the_common_class():
    pipe = cp.Pipe(Stream([9, 1], 2000))
    with pytest.raises(cp.DatasetError, match=r"buffer of 100 is full.*when_full='drop'"):
        list(pipe.bucket_by_class(2, 2, buffer_size=100))
    with pytest.warns(cp.ClipPipesWarning) as caught:
        batches = list(pipe.bucket_by_class(2, 2, buffer_size=100, when_full="drop"))
    assert len(batches) == sum(label for _, label in pipe) // 2
    assert ["dropping" in str(w.message) for w in caught] == [True, False]


def test_many_rare_classes_do_not_starve_each_other():
    pipe = cp.Pipe(Stream([1] * 300, 3000)).bucket_by_class(4, 3, buffer_size=200, when_full="drop")
    batches = list(pipe)
    assert exact(batches, 4, 3)
    assert len(batches) > 50


@pytest.mark.parametrize("when_full", ["raise", "drop"])
def test_sorted_input_that_cannot_fit_points_to_batch_by_class(when_full):
    for source in (((n, n // 500) for n in range(2500)), ((n, 0) for n in count()), [(0, 0), (1, 1)]):
        with pytest.raises(cp.DatasetError, match="use batch_by_class"):
            list(cp.Pipe(source).bucket_by_class(5, 6, buffer_size=200, when_full=when_full))


def test_sorted_input_that_fits_loses_nothing_quietly():
    pipe = cp.Pipe([(n, n // 12) for n in range(72)]).bucket_by_class(5, 6)
    with pytest.warns(cp.ClipPipesWarning, match="12 examples were left over"):
        assert exact(list(pipe), 5, 6)
    assert pipe.stats()["bucket_left_over"] == 12


def test_workers_give_the_same_batches_and_count_once():
    pipe = cp.Pipe(Stream([3, 1, 1], 300)).bucket_by_class(2, 3, buffer_size=40, when_full="drop")
    loader = cp.Loader(pipe, num_workers=2)
    assert list(loader) == list(pipe)
    assert all(
        loader.stats()[name] == pipe.stats()[name] > 0 for name in ("bucket_dropped", "bucket_left_over")
    )


def test_the_contract():
    def build():
        return cp.Pipe(Stream([1] * 4, 50)).bucket_by_class(2, 3).shard()

    check_pipe(build)
    assert exact([batch for share in simulate(build, world_size=3, num_workers=2) for batch in share], 2, 3)


def test_refusals():
    pipe = cp.Pipe([(0, 0), (1, -1)])
    with pytest.raises(cp.DatasetError, match="unlabelled"):
        list(pipe.bucket_by_class(2, 2))
    with pytest.raises(cp.UsageError, match="buffer_size=3"):
        pipe.bucket_by_class(2, 2, buffer_size=3)
    with pytest.raises(cp.UsageError, match="before shard"):
        pipe.shard(rank=0, world_size=2).bucket_by_class(1, 1)
