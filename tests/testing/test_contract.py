import os
import random
from functools import partial

import pytest
from torch.utils.data import IterDataPipe, get_worker_info

import clippipes as cp
from clippipes import recipes
from clippipes.testing import check_pipe

ROWS = [{"n": n, "label": n % 4} for n in range(24)]
SMALL = {"num_frames": 2, "stride": 2, "size": 16}


class Numbers(IterDataPipe):
    def __iter__(self):
        yield from range(12)


def is_odd(n):
    return n % 2


def clips(root):
    return cp.list_videos(root).sample_clips(cp.RandomClips(2))


SHIPPED = {
    "list": lambda root: cp.Pipe(ROWS).shard(),
    "foreign": lambda root: cp.Pipe(Numbers()).map(str).batch(2).shard(),
    "foreign, filtered": lambda root: cp.Pipe(Numbers()).filter(is_odd).shard(tail="pad"),
    "list_videos": lambda root: cp.list_videos(root),
    "shuffle_epochs": lambda root: cp.Pipe(ROWS).shuffle_epochs().shard(),
    "filter, map, batch": lambda root: (
        cp.Pipe(range(31)).shuffle_epochs().filter(is_odd).map(str).batch(2).shard()
    ),
    "sample_clips": lambda root: (
        cp.list_videos(root).shuffle_epochs().sample_clips(cp.UniformClips(15)).shard()
    ),
    "batch_by_class": lambda root: cp.Pipe(ROWS).batch_by_class(2, 2).shard(),
    "bucket_by_class": lambda root: cp.Pipe(ROWS).bucket_by_class(2, 2).shard(),
    "sample_weighted": lambda root: cp.Pipe(ROWS).sample_weighted(power=0.5).shard(),
    "read_ranges": lambda root: (
        cp.Pipe([(p, 500, 600) for p in sorted(root.rglob("*.mp4"))]).shard().read_ranges()
    ),
    "read_ranges of clips": lambda root: clips(root).batch(2).shard().read_ranges(),
    "decode_clips": lambda root: clips(root).shard().decode_clips(cp.RandomCrop(8, flip=True)),
    "kinetics_train": lambda root: recipes.kinetics_train(root, batch_size=2, **SMALL),
    "kinetics_eval": lambda root: recipes.kinetics_eval(root, batch_size=3, clips_per_video=2, **SMALL),
    "balanced_batches": lambda root: recipes.balanced_batches(
        root, classes_per_batch=2, examples_per_class=2, **SMALL
    ),
}


@pytest.mark.parametrize("name", SHIPPED)
def test_every_shipped_pipe_keeps_the_contract(dataset, name):
    assert check_pipe(partial(SHIPPED[name], dataset)) is None


def test_stages_after_shard_keep_the_contract():
    assert check_pipe(lambda: cp.Pipe(range(13)).shard().filter(is_odd), world_sizes=()) is None
    assert check_pipe(lambda: cp.Pipe(range(13)).shard().batch(2), world_sizes=()) is None


class Once(IterDataPipe):
    def __init__(self):
        self.left = list(range(6))

    def __iter__(self):
        while self.left:
            yield self.left.pop()


class Unseeded(IterDataPipe):
    def __iter__(self):
        yield from (random.random() for _ in range(6))


class WrongLength(Numbers):
    def __len__(self):
        return 13


class ByRank(IterDataPipe):
    def __init__(self, share):
        self.share = share

    def __iter__(self):
        rank, world_size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        size = {"overlap": 12, "miss": 12 if world_size == 1 else 6, "uneven": 13}[self.share]
        yield from range(0 if self.share == "overlap" else rank, size, world_size)


class FirstWorkerOnly(IterDataPipe):
    def __iter__(self):
        info = get_worker_info()
        yield from range(0, 12, info.num_workers if info else 1)


class OffByOne(IterDataPipe):
    start = position = 0

    def __iter__(self):
        for position in range(self.start, 6):
            self.position = position
            yield position

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.start = state["position"]


@pytest.mark.parametrize(
    ("build", "promise"),
    [
        (Once, "re-iterable"),
        (Unseeded, "deterministic"),
        (lambda: cp.Pipe(range(6)).map(lambda n: n), "picklable"),
        (WrongLength, "of the right length"),
        (partial(ByRank, "overlap"), "sharded without overlap"),
        (partial(ByRank, "miss"), "sharded without loss"),
        (partial(ByRank, "uneven"), "equal in step count across ranks"),
        (FirstWorkerOnly, "sharded without overlap"),
        (OffByOne, "resumable"),
    ],
)
def test_each_kind_of_broken_pipe_is_caught(build, promise):
    with pytest.raises(AssertionError, match=f"not {promise}"):
        check_pipe(build)


@pytest.mark.parametrize("tail", ["drop", "pad"])
def test_batching_after_sharding_passes(dataset, tail):
    check_pipe(lambda: cp.Pipe(ROWS[:23]).shard(tail=tail).batch(4, drop_last=tail == "drop"))
    check_pipe(lambda: clips(dataset).shard(tail=tail).decode_clips().batch(2).collate_clips())


def test_batches_of_overlapping_shares_are_caught():
    with pytest.raises(AssertionError, match="not sharded without overlap"):
        check_pipe(lambda: ByRank("overlap").batch(2).map(list))


def test_a_pipe_in_place_of_a_function_is_refused():
    with pytest.raises(cp.UsageError, match="function that builds"):
        check_pipe(cp.Pipe(ROWS))
