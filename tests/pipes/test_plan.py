import pickle

import pytest
from torch.utils.data import DataLoader, IterableDataset, IterDataPipe, get_worker_info
from torch.utils.data.datapipes.iter import IterableWrapper

import clippipes as cp
from clippipes.testing import simulate


def is_even(n):
    return n % 2 == 0


def test_a_pipe_is_a_datapipe_that_keeps_epoch_classes_and_length(dataset):
    listed = cp.list_videos(dataset).shuffle_epochs()
    listed.set_epoch(3)
    pipe = listed.filter(lambda video: video.label != 1).map(lambda video: video.index).batch(3)
    assert isinstance(pipe, IterDataPipe)
    assert (pipe.epoch, pipe.classes, len(pipe)) == (3, listed.classes, 3)
    assert [n for batch in pipe for n in batch] == [video.index for video in listed if video.label != 1]


def test_an_epoch_reaches_the_pipes_built_on_one_but_not_their_siblings():
    base = cp.Pipe(range(9))
    train, validation = base.shuffle_epochs(), base.batch(2)
    base.set_epoch(2)
    train.set_epoch(5)
    assert (base.epoch, train.epoch, validation.epoch) == (2, 5, 2)
    copy = pickle.loads(pickle.dumps(train))
    train.set_epoch(6)
    assert copy.epoch == 5


def test_each_epoch_and_seed_has_its_own_order():
    orders = {
        tuple(simulate(lambda s=seed: cp.Pipe(range(20)).shuffle_epochs(s), epoch=epoch)[0])
        for seed in range(3)
        for epoch in range(3)
    }
    assert len(orders) == 9
    assert all(sorted(order) == list(range(20)) for order in orders)


def test_a_filter_in_the_plan_runs_once():
    calls = []
    pipe = cp.Pipe(range(10)).shuffle_epochs().filter(lambda n: calls.append(n) or n < 4)
    for epoch in range(3):
        pipe.set_epoch(epoch)
        assert sorted(pipe) == [0, 1, 2, 3]
    assert len(calls) == 10


def test_a_rank_pays_only_for_its_own_share():
    calls = []
    list(cp.Pipe(range(4096)).shuffle_epochs().map(calls.append).batch(4).shard(rank=5, world_size=256))
    assert len(calls) == 16


def test_rank_r_takes_batch_s_times_w_plus_r():
    shares = simulate(lambda: cp.Pipe(range(14)).batch(2).shard(), world_size=3, num_workers=4)
    assert shares == [[[0, 1], [6, 7]], [[2, 3], [8, 9]], [[4, 5], [10, 11]]]


@pytest.mark.parametrize("source", [list, IterableWrapper])
def test_padding_fills_the_last_step_and_is_marked(source):
    rows = [{"n": n, "valid": True} for n in range(5)]
    shares = simulate(lambda: cp.Pipe(source(rows)).batch(2).shard(tail="pad"), world_size=2)
    assert [[len(batch) for batch in share] for share in shares] == [[2, 2], [2, 2]]
    assert sorted(row["n"] for share in shares for batch in share for row in batch if row["valid"]) == [
        *range(5)
    ]


@pytest.mark.parametrize("workers", [0, 2, 3])
def test_batching_after_shard_or_a_late_filter_does_not_depend_on_workers(workers):
    assert simulate(lambda: cp.Pipe(range(7)).shard().batch(3), num_workers=workers) == [
        [[0, 1, 2], [3, 4, 5], [6]]
    ]
    late = simulate(lambda: cp.Pipe(range(9)).shard().filter(is_even).batch(2), num_workers=workers)
    assert late == [[[0, 2], [4, 6], [8]]]


class SplitsItself(IterableDataset):
    def __iter__(self):
        info = get_worker_info()
        return iter(range(info.id, 10, info.num_workers) if info else range(10))


@pytest.mark.parametrize(
    "build",
    [
        lambda: cp.Pipe(range(10)),
        lambda: cp.Pipe(SplitsItself()).shard(),
        lambda: IterableWrapper(range(10)).shard(),
        lambda: cp.Pipe(range(10)).sharding_filter(),
        lambda: cp.Pipe(cp.Pipe(range(10)).batch(2).shard().unbatch()),
    ],
)
def test_real_workers_neither_repeat_nor_lose_items(build):
    assert list(DataLoader(build(), batch_size=None, num_workers=2)) == list(range(10))


def test_the_epoch_passes_through_a_foreign_stage():
    inner = cp.Pipe(range(10)).shuffle_epochs()
    outer = cp.Pipe(inner.batch(2).unbatch())
    first = list(outer)
    outer.set_epoch(1)
    second = list(outer)
    inner.set_epoch(1)
    assert first != second == list(inner)


def test_a_used_up_generator_is_an_error_and_not_an_empty_epoch():
    pipe = cp.Pipe(n for n in range(3))
    assert list(pipe) == [0, 1, 2]
    with pytest.raises(cp.UsageError, match="used up"):
        list(pipe)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: cp.Pipe(range(9)).shard(rank=0, world_size=2).filter(is_even), "filter before shard"),
        (lambda: cp.Pipe(range(9)).shard().shuffle_epochs(), r"call it before shard\(\)"),
        (lambda: cp.Pipe(range(9)).shard().shard(), "sharded already"),
        (lambda: cp.Pipe(range(3)).batch(2, True).shard(rank=0, world_size=2), "too small for one step"),
        (lambda: cp.Pipe("videos/"), "use list_videos"),
        (lambda: list(cp.Pipe([1]).sample_clips(cp.RandomClips(2))), "call it on list_videos"),
        (lambda: list(cp.Pipe([1]).decode_clips()), "call sample_clips before it"),
        (lambda: list(cp.Pipe([1]).collate_clips()), "call batch and decode_clips"),
        (lambda: cp.Pipe([1]).decode_clips(224), "spatial=224"),
    ],
)
def test_a_misplaced_stage_says_where_it_belongs(make, message):
    with pytest.raises(cp.UsageError, match=message):
        make()


def test_repr_shows_the_chain_and_no_secret(dataset):
    text = repr(
        cp.recipes.kinetics_train(dataset, batch_size=2, seed=7, storage_options={"secret": "hunter2"})
    )
    stages = [line.strip(" .").partition("(")[0] for line in text.splitlines()]
    assert " ".join(stages) == (
        "list_videos shuffle_epochs sample_clips batch shard read_ranges decode_clips collate_clips"
    )
    assert "seed=7" in text
    assert "batch_size=2" in text
    assert "hunter2" not in text


def test_planning_after_torchs_shuffle_points_to_ours(dataset):
    with pytest.raises(cp.UsageError, match="shuffle with shuffle_epochs"):
        cp.list_videos(dataset).shuffle().sample_clips(cp.RandomClips(2))
