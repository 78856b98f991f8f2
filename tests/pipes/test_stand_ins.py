"""A stand-in is never an item that a stage left out, and it has the label of the slot that it fills."""

from dataclasses import replace
from itertools import islice
from pathlib import Path

import pytest
from torch.utils.data import DataLoader, IterableDataset, Subset

import clippipes as cp
from clippipes.testing import read_stamps, simulate

pytestmark = pytest.mark.filterwarnings("ignore:.*(cannot read|left over)")


@pytest.fixture
def videos(dataset):
    """One class, in which row n is the video stamped n, but for row 0, which is missing."""
    return cp.list_videos([(path, "a") for path in [dataset / "0.mp4", *sorted(dataset.rglob("*.mp4"))[1:]]])


def clips(pipe):
    return pipe.sample_clips(cp.FrameNumbers([0]))


def stand_ins(build, world_size=1):
    found = []
    for epoch in range(8):
        for rank in simulate(
            lambda: build().decode_clips(on_error="replace"), world_size=world_size, epoch=epoch
        ):
            found += [s for item in rank for s in (item if isinstance(item, list) else [item]) if s["failed"]]
    assert found
    return {(int(read_stamps(sample["video"])[0]), sample["label"]) for sample in found}


def is_early(video):
    return video.index < 4


class Backwards(cp.Plan):
    def items(self, positions, run):
        return self.parent.items(len(self) - 1 - positions, run)


def filtered_by_a_name_that_changes(videos):
    limit = 4
    pipe = videos.filter(lambda video: video.index < limit)
    limit = 99
    return clips(pipe)


HOLDING_OUT = {
    "filter after mix": lambda v: cp.mix([clips(v)]).filter(is_early),
    "filter after sample_weighted": lambda v: clips(v).sample_weighted(power=1).filter(is_early),
    "filter after a Plan": lambda v: clips(v).then(Backwards()).filter(is_early),
    "filter after a seeded map": lambda v: clips(v).map(replace, seed=0).filter(is_early),
    "filter of batches": lambda v: clips(v).batch(2).filter(lambda batch: is_early(batch[1])),
    "filter whose test changes": filtered_by_a_name_that_changes,
    "filter of other items": lambda v: clips(v.map(lambda x: [x]).filter(lambda x: is_early(*x)).map(max)),
    "take after shard": lambda v: clips(v).shard().take(4),
    "take after shard, then flat_map": lambda v: clips(v).shard().take(4).flat_map(lambda c: [c], count=1),
    "take in a stream": lambda v: clips(v).shard().filter(bool).take(4),
    "map of batches": lambda v: clips(v).batch(12).shard().map(lambda batch: batch[:4]),
    "flat_map in a stream": lambda v: clips(v).batch(12).filter(bool).flat_map(lambda b: b[:4], count=4),
    "a weight of 0": lambda v: clips(v).sample_weighted(key=is_early, weights={True: 1, False: 0}),
}


@pytest.mark.parametrize("name", HOLDING_OUT)
def test_what_a_stage_leaves_out_never_stands_in(videos, name):
    assert stand_ins(lambda: HOLDING_OUT[name](videos)) <= {(1, 0), (2, 0), (3, 0)}


def test_take_after_shard_allows_the_items_of_every_rank(videos):
    assert stand_ins(lambda: clips(videos).shard().take(2), world_size=2) == {(1, 0), (2, 0), (3, 0)}


class FirstFour(Backwards):
    def __len__(self):
        return 4


class Head:
    def __init__(self, pipe):
        self.pipe = pipe

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.pipe[index]


class HeadStream(Head, IterableDataset):
    def __iter__(self):
        return islice(self.pipe, 4)


@pytest.mark.parametrize(
    "cut",
    [
        lambda pipe: pipe.take(4),
        lambda pipe: pipe.batch(2).shard().take(2),
        lambda pipe: pipe.shard().then(FirstFour()),
        lambda pipe: cp.Pipe(islice(pipe, 4)),
        lambda pipe: cp.Pipe(Head(pipe)),
        lambda pipe: cp.Pipe(HeadStream(pipe)),
    ],
)
def test_a_cut_after_decoding_is_refused_unless_a_shuffle_varies_it(videos, cut):
    with pytest.raises(cp.UsageError, match="leaves out later"):
        list(cut(clips(videos).decode_clips(on_error="replace")))
    assert len(list(cut(clips(videos.take(4).shuffle_epochs()).decode_clips(on_error="replace")))) in (2, 4)
    assert len(list(clips(videos).decode_clips(on_error="replace").take(12))) == 12


def test_a_subset_gets_no_stand_in_and_no_new_shuffle(videos):
    with pytest.raises(cp.UsageError, match="leaves out later"):
        list(Subset(clips(videos.shuffle_epochs()).decode_clips(on_error="replace"), range(12)))
    loader = cp.Loader(Subset(videos.shuffle_epochs(), [5, 3]))
    assert len(list(loader)) == 2
    with pytest.raises(cp.UsageError, match="other videos in each epoch"):
        list(loader)


def test_a_wrapper_that_has_every_item_gets_stand_ins(videos):
    batches = DataLoader(clips(videos).decode_clips(on_error="replace"), batch_size=5)
    assert sum(int(batch["failed"].sum()) for batch in cp.Pipe(batches)) == 1


def test_a_shuffled_take_holds_nothing_out(videos):
    assert len(stand_ins(lambda: clips(videos.shuffle_epochs()).shard().take(1), world_size=12)) > 1
    assert stand_ins(lambda: clips(cp.mix([videos.take(2)])).shard().take(1)) == {(1, 0)}


def test_one_datasets_balancing_leaves_anothers_stand_ins_their_class(dataset, videos):
    weighted = cp.list_videos(dataset).sample_weighted(key=bool, power=1)
    assert {label for _, label in stand_ins(lambda: clips(cp.mix([weighted, videos.take(2)])))} == {3}


def by_thirds(clip):
    return replace(clip, label=clip.index % 3)


@pytest.mark.parametrize(
    "build",
    [
        lambda v: clips(v.map(by_thirds)),
        lambda v: cp.mix([clips(v)]).map(by_thirds, seed=1),
        lambda v: clips(v).batch(3).map(lambda batch: [replace(c, label=n) for n, c in enumerate(batch)]),
        lambda v: clips(v.map(by_thirds)).batch_by_class(3, 1),
        lambda v: clips(cp.list_videos([(x.path, Path(x.path).stem + "x") for x in v]).map(by_thirds)),
    ],
)
def test_a_stand_in_has_the_label_that_a_map_gave_its_slot(videos, build):
    assert stand_ins(lambda: build(videos)) <= {(3, 0), (6, 0), (9, 0)}


def test_a_map_of_batches_only_ever_gets_its_real_input(videos):
    def flattened(batches):
        (a, b), (c, d) = batches
        assert [clip.index - a.index for clip in (b, c, d)] == [1, 2, 3]
        return [a, b, c, d]

    assert len(stand_ins(lambda: clips(videos).batch(2).batch(2).shard().map(flattened), world_size=3)) > 1
