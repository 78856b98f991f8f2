import copy
import json
import random
from itertools import product

import numpy as np
import pytest
import torch

import clippipes as cp
from clippipes import recipes
from clippipes.testing import FaultyFolder
from tests.loader.tools import (
    damaged,
    evaluation,
    in_turn,
    indices,
    noisy,
    numbers,
    resumed,
    state_after,
    summary,
    train,
)

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


PIPES = {
    "training": lambda root: train(root, batch_size=3, transform=noisy),
    "several clips": lambda root: train(root, batch_size=5, clips_per_video=2),
    "padded rank": lambda root: evaluation(root, batch_size=2, rank=3, world_size=4),
    "balanced": lambda root: recipes.balanced_batches(
        root, classes_per_batch=2, examples_per_class=2, num_frames=2, size=16
    ),
    "batched last": lambda root: (
        cp.list_videos(root)
        .shuffle_epochs()
        .sample_clips(cp.RandomClips(2))
        .shard(rank=1, world_size=2)
        .decode_clips()
        .batch(4)
        .collate_clips()
    ),
}


@pytest.mark.filterwarnings("ignore:cannot read")
@pytest.mark.parametrize("name", PIPES)
def test_a_resume_at_every_step_gives_the_unbroken_run(dataset, tmp_path, name):
    pipe = PIPES[name](dataset if name == "batched last" else damaged(dataset, tmp_path, [5])[0])
    unbroken = cp.Loader(pipe)
    first, second = summary(unbroken), summary(unbroken)
    for steps in range(len(first) + 1):
        state = state_after(pipe, steps, num_workers=2 * (steps == 1))
        loader = resumed(pipe, state, num_workers=2 * (steps % 2), persistent_workers=True)
        loader.set_epoch(0)
        assert loader.state_dict() == state
        assert (summary(loader), summary(loader)) == (first[steps:], second)


@pytest.mark.parametrize("tail", ["drop", "pad"])
def test_other_ranks_and_batch_sizes_carry_on_the_same_sequence(tail):
    order = list(cp.Pipe(range(23)).shuffle_epochs())
    records = cp.Pipe([{"n": n, "valid": True} for n in range(23)]).shuffle_epochs()

    def pipes(size, ranks):
        batches = records.batch(size, drop_last=tail == "drop")
        return [batches.shard(rank=rank, world_size=ranks, tail=tail) for rank in range(ranks)]

    for (size, ranks), (new_size, new_ranks) in product([(1, 1), (2, 3), (3, 2), (5, 1)], repeat=2):
        for steps in range(len(pipes(size, ranks)[0]) + 1):
            states = [state_after(pipe, steps) for pipe in pipes(size, ranks)]
            assert states == [states[0]] * ranks
            rest = in_turn(list(resumed(pipe, states[0])) for pipe in pipes(new_size, new_ranks))
            expected = order[steps * size * ranks :]
            dropped = len(expected) % (new_size * new_ranks) if tail == "drop" else 0
            assert [row["n"] for batch in rest for row in batch if row["valid"]] == expected[
                : -dropped or None
            ]
            assert all(len(batch) == new_size for batch in rest)


def test_a_resumed_run_can_be_resumed_again():
    state, seen = state_after(numbers(), 0), []
    for size in (3, 5, 2, 7, 6):
        loader = resumed(numbers(batch_size=size), state)
        seen += next(iter(loader))
        state = loader.state_dict()
    assert seen == list(cp.Pipe(range(23)).shuffle_epochs())


def test_only_the_first_pass_after_loading_carries_on():
    whole, state = list(numbers()), state_after(numbers(), 4)
    loader = resumed(numbers(), state)
    assert len(loader) == len(whole)
    assert (next(iter(loader)), next(iter(loader))) == (whole[4], whole[0])
    loader.load_state_dict(state)
    loader.set_epoch(1)
    assert len(list(loader)) == len(whole)
    assert (loader.state_dict()["epoch"], loader.state_dict()["position"]) == (2, 0)


def test_nothing_before_the_checkpoint_is_read(dataset, no_head_start):
    folder = FaultyFolder(dataset)
    state = state_after(train(dataset), 4)
    loader = resumed(train(folder.url), state)
    folder.reset_counts()
    rest = indices(summary(loader))
    assert {int(request.path[-10:-4]) for request in folder.log} == set(rest) and len(rest) == 4
    assert loader.stats()["frames_delivered"] == 8


@pytest.mark.parametrize("workers", [0, 2])
def test_a_stream_resumes_by_replay_with_a_warning(workers, recwarn):
    pipe = (
        cp.Pipe(dict.fromkeys(range(20)).keys()).filter(lambda n: n % 3).batch(2).shard(rank=1, world_size=2)
    )
    whole = list(pipe)
    assert whole == [[4, 5], [10, 11], [16, 17]]
    for steps in range(4):
        assert list(resumed(pipe, state_after(pipe, steps), num_workers=workers)) == whole[steps:]
    assert workers or any("replays" in str(warning.message) for warning in recwarn)


def test_a_state_from_another_run_is_refused_with_the_reason(dataset):
    state, videos = state_after(train(dataset), 1), sorted(dataset.rglob("*.mp4"))
    others = [
        (train(dataset, seed=1), "had seed=0, and now has seed=1"),
        (train(videos[:-1]), r"another dataset.*12 examples then, and 11 now"),
        (train(dataset, classes=["class_002", "class_001", "class_000"]), "other names or labels"),
        (train(dataset, clips_per_video=2), "had clips=12, and now has clips=24"),
        (evaluation(dataset), "stage 'shuffle_epochs' where this pipeline has 'sample_clips'"),
    ]
    for pipe, reason in others:
        with pytest.raises(cp.CheckpointError, match=reason):
            resumed(pipe, state)
    with pytest.raises(cp.CheckpointError, match="upgrade clippipes"):
        resumed(train(dataset), state | {"version": state["version"] + 1})
    with pytest.raises(cp.CheckpointError, match="not a loader's state"):
        resumed(train(dataset), {"loader": state})


def test_shuffled_batches_refuse_another_batch_size():
    state = state_after(cp.Pipe(range(20)).batch(2).shuffle_epochs(), 2)
    with pytest.raises(cp.CheckpointError, match="batch_size=2"):
        resumed(cp.Pipe(range(20)).batch(4).shuffle_epochs(), state)


def test_a_garbled_state_is_refused_or_works_and_changes_nothing_if_refused():
    junk = [
        None,
        True,
        -1,
        3,
        1.5,
        float("nan"),
        1 << 47,
        10**5000,
        "",
        "x" * 10**5,
        b"x",
        [],
        {},
        [{}],
        [[]],
    ]
    junk += [{1: 2}, {(): 1}, object(), np.arange(3), torch.zeros(2), [{"stage": []}]]
    good, chance, refused = state_after(numbers(), 3), random.Random(0), 0
    for _ in range(1500):
        state = copy.deepcopy(good)
        place = chance.choice([state, state, state["sequence"], *state["sequence"]])
        key = chance.choice([*place, "new"] if isinstance(place, dict) else range(len(place)))
        place[key] = chance.choice(junk)
        if chance.random() < 0.2:
            del place[key]
        loader = resumed(numbers(), good)
        try:
            loader.load_state_dict(chance.choice(junk) if chance.random() < 0.05 else state)
        except cp.CheckpointError as error:
            refused += 1
            assert len(str(error)) < 300 and loader.state_dict() == good
        else:
            assert len(list(loader)) == max(0, 23 - state["position"]) // 2
    assert 1000 < refused < 1500


# Written by the first release. It must load, and give these samples, in every later one.
VERSION_1 = {
    "version": 1,
    "epoch": 3,
    "position": 4,
    "sequence": [
        {"stage": "list_videos", "examples": 12, "dataset": "00fbaa9f9027de29"},
        {"stage": "shuffle_epochs", "seed": 7},
        {"stage": "sample_clips", "seed": 7, "clips": 12, "clips_per_video": "f3ffc4501533249f"},
    ],
}
AFTER_VERSION_1 = [
    [(7, 17), (2, 2), (0, 1), (4, 4), (5, 21), (3, 8), (11, 21), (6, 2)],
    [
        (7, 13),
        (10, 20),
        (9, 22),
        (2, 27),
        (0, 8),
        (11, 20),
        (3, 23),
        (1, 23),
        (4, 8),
        (8, 21),
        (5, 19),
        (6, 7),
    ],
]


def test_a_version_1_state_gives_the_same_samples_for_ever(dataset):
    loader = resumed(train(dataset, seed=7, spatial=None, size=16), VERSION_1)
    state = loader.state_dict()
    assert (state["epoch"], state["position"]) == (VERSION_1["epoch"], VERSION_1["position"])
    assert len(json.dumps(state)) < 400
    for expected in AFTER_VERSION_1:
        rows = (zip(b["video_index"], b["frame_indices"], strict=True) for b in summary(loader))
        assert [(video, frames[0]) for row in rows for video, frames in row] == expected
