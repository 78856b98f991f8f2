"""torch's DataPipes, and users' wrappers, around pipes of ours."""

import warnings
from itertools import islice

import pytest
from torch.utils.data import DataLoader, IterDataPipe, Subset
from torch.utils.data.datapipes.iter import IterableWrapper

import clippipes as cp
from clippipes.testing import check_pipe, read_stamps, simulate, write_dataset
from tests.loader.tools import damaged, in_turn, numbers, resumed, state_after, summary, train

pytestmark = pytest.mark.filterwarnings("ignore:(This DataLoader will create|cannot read|.*replays)")


class Wrapper(IterDataPipe):
    def __init__(self, source):
        self.source = source

    def __iter__(self):
        yield from self.source


class InTurn:
    """No DataPipe, and its pipes are in a list."""

    def __init__(self, *sources):
        self.sources = list(sources)

    def __iter__(self):
        for source in self.sources:
            yield from source


def passing(source):
    yield from source


def clips(root):
    return cp.list_videos(root).sample_clips(cp.FrameNumbers([0]))


@pytest.mark.parametrize("loader", [cp.Loader, lambda pipe, **o: DataLoader(pipe, batch_size=None, **o)])
def test_torchs_shuffle_is_the_same_in_every_rank_and_worker_and_new_each_epoch(loader):
    def epoch(number, workers):
        ranks = [cp.Pipe(cp.Pipe(range(16)).shuffle()).batch(2).shard(rank=r, world_size=2) for r in (0, 1)]
        for pipe in ranks:
            pipe.set_epoch(number)
        return [
            n for batch in in_turn(list(loader(pipe, num_workers=workers)) for pipe in ranks) for n in batch
        ]

    assert sorted(epoch(0, 2)) == list(range(16))
    assert epoch(0, 0) == epoch(0, 2) != epoch(1, 2)


def test_a_shuffler_resumes_and_keeps_a_seed_that_it_was_given():
    pipe = cp.Pipe(IterableWrapper(range(20)).shuffle().set_seed(5))
    assert list(pipe) == list(IterableWrapper(range(20)).shuffle().set_seed(5))
    assert list(resumed(pipe, state_after(pipe, 7))) == list(pipe)[7:]


def test_a_sharding_filter_inside_a_wrapper_does_not_split_twice():
    pipe = cp.Pipe(IterableWrapper(range(12)).sharding_filter()).shard()
    loader = DataLoader(pipe, batch_size=None, num_workers=2, persistent_workers=True)
    assert list(loader) == list(loader) == list(range(12))


@pytest.mark.parametrize("wrap", [Wrapper, InTurn, passing, IterableWrapper])
def test_a_shard_shows_through_a_wrapper(wrap):
    def inner():
        return cp.Pipe(wrap(cp.Pipe(range(16)).shard()))

    for build, message in (
        (lambda: inner().shard(), "sharded already"),
        (lambda: inner().filter(bool), "out of step"),
        (lambda: cp.Pipe(Wrapper(inner()).filter(bool)), "out of step"),
    ):
        assert len(simulate(build)[0]) >= 15
        with pytest.raises(cp.UsageError, match=message):
            simulate(build, world_size=2)
    assert in_turn(simulate(inner, world_size=2, num_workers=2)) == list(range(16))


def test_a_pipe_for_one_rank_can_be_sharded_behind_a_wrapper():
    ranks = simulate(lambda: cp.Pipe(Wrapper(cp.Pipe(range(8)).shard(world_size=1))).shard(), world_size=2)
    assert in_turn(ranks) == list(range(8))


@pytest.mark.filterwarnings("ignore:.*throw away")
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("hidden", [False, True])
def test_failures_reach_the_loader_from_behind_a_wrapper(dataset, tmp_path, workers, hidden):
    root, bad = damaged(dataset, tmp_path, [3, 7])
    inner = train(root)
    closure = type("Closure", (), {"__iter__": lambda _: iter(inner)})()
    loader = cp.Loader(closure if hidden else Wrapper(inner), num_workers=workers)
    assert summary(loader) == summary(train(root))
    assert sorted(failure.path for failure in loader.failures) == bad


@pytest.mark.parametrize("join", ["concat", "mux"])
def test_torchs_joins_merge_classes_by_name(tmp_path, join):
    for name, classes in (("a", ["cat", "dog"]), ("b", ["run", "swim"])):
        write_dataset(tmp_path / name, classes=classes, videos_per_class=1, num_frames=2)
    pipe = getattr(clips(tmp_path / "a"), join)(clips(tmp_path / "b")).decode_clips()
    assert pipe.classes == ["cat", "dog", "run", "swim"]
    assert [pipe.classes[s["label"]] for s in pipe] == [s["path"].split("/")[-2] for s in pipe]
    for wrap in (InTurn, lambda *pipes: Subset(pipes, [0])):
        with pytest.raises(cp.UsageError, match=r"labels clash: use cp\.concat"):
            cp.Pipe(wrap(clips(tmp_path / "a"), clips(tmp_path / "b")))
    listed = cp.Pipe([*cp.list_videos(tmp_path / "b"), *cp.list_videos(tmp_path / "a")])
    assert [listed.classes[video.label] for video in listed] == ["run", "swim", "cat", "dog"]


def test_a_list_of_videos_keeps_its_classes_its_stand_ins_and_its_order(dataset, tmp_path):
    listed = cp.list_videos(damaged(dataset, tmp_path, [5])[0])
    videos = [video for video in listed if video.index not in (4, 6)]
    pipe = train(cp.Pipe(videos), batch_size=1)
    assert pipe.classes == listed.classes
    assert [int(batch["video_index"]) for batch in pipe if batch["failed"]] == [7]
    with pytest.raises(cp.CheckpointError, match="in another order"):
        resumed(train(cp.Pipe(videos[::-1]), batch_size=1), state_after(pipe, 2))


def test_stand_ins_pass_through_a_shuffle_and_not_through_a_filter(dataset, tmp_path):
    planned = clips(damaged(dataset, tmp_path, [5])[0])
    [sample] = (s for s in planned.shuffle().decode_clips(on_error="replace") if s["failed"])
    assert int(read_stamps(sample["video"])[0]) in (4, 6, 7)
    with pytest.raises(cp.DatasetError, match="do not pass through a wrapper"):
        list(Wrapper(planned).filter(bool).decode_clips(on_error="replace"))


def test_decoding_that_is_thrown_away_draws_one_warning(dataset):
    def build(**shard):
        return cp.Pipe(Wrapper(clips(dataset).decode_clips())).batch(2).shard(**shard)

    for run in (
        lambda: [list(loader) for loader in [cp.Loader(build(rank=0, world_size=2))] * 2],
        lambda: [list(loader) for loader in [cp.Loader(build(), num_workers=2)] * 2],
        lambda: check_pipe(build),
    ):
        with pytest.warns(cp.ClipPipesWarning, match="throw away most: .*flat_map") as caught:
            run()
        assert sum("throw away" in str(warning.message) for warning in caught) == 1
    with warnings.catch_warnings():
        warnings.simplefilter("error", cp.ClipPipesWarning)
        assert len(list(build())) == 6
        assert len(list(cp.Loader(Wrapper(clips(dataset)).shard().decode_clips(), num_workers=2))) == 12


def test_a_map_style_wrapper_follows_the_epoch():
    inner = cp.Pipe(range(20)).shuffle_epochs()
    loader = cp.Loader(Subset(inner, range(5)))
    assert [list(loader), list(loader)] == [simulate(lambda: inner, epoch=e)[0][:5] for e in (0, 1)]


def test_torchdata_nodes_checkpoint_a_loader_with_no_replay(dataset):
    from torchdata import nodes

    def wrapped(pipe):
        inner = cp.Loader(pipe)
        return inner, nodes.Loader(nodes.Mapper(nodes.IterableWrapper(inner), lambda batch: batch))

    _, running = wrapped(train(dataset))
    first = summary(islice(running, 4))
    inner, restored = wrapped(train(dataset))
    restored.load_state_dict(running.state_dict())
    assert first + summary(restored) == summary(train(dataset))
    assert inner.stats()["frames_delivered"] == 8

    (_, running), expected = wrapped(numbers()), cp.Loader(numbers())
    assert [list(running), list(running)] == [list(expected), list(expected)]
