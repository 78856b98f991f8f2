"""A user's own stages keep every guarantee, wherever they stand."""

import random
from collections import Counter
from dataclasses import dataclass, replace
from itertools import chain, islice, product

import numpy as np
import pytest
import torch

import clippipes as cp
from clippipes.testing import FaultyFolder, check_pipe, read_stamps, simulate
from tests.loader.tools import damaged, in_turn, resumed, state_after, summary, train

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


class Unchanged(cp.Map):
    def apply(self, item):
        return item


class Backwards(cp.Plan):
    def items(self, positions, run):
        return self.parent.items(len(self) - 1 - positions, run)


@dataclass
class Every(cp.Plan):
    nth: int

    def __len__(self):
        return len(self.parent) // self.nth

    def items(self, positions, run):
        return self.parent.items(positions * self.nth, run)


def twice(item):
    return [item, item]


def noise(item):
    return item, torch.rand(()).item(), random.random(), np.random.random()


def thirds(row):
    return [{"n": 3 * row["n"] + part, "valid": True} for part in range(3)]


def rows(count):
    return cp.Pipe([{"n": n, "valid": True} for n in range(count)])


STAGES = {
    "map": lambda pipe: pipe.map(lambda item: item),
    "seeded map": lambda pipe: pipe.map(lambda item: item, seed=1),
    "Map": lambda pipe: pipe.then(Unchanged()),
    "Plan": lambda pipe: pipe.then(Backwards()),
    "flat_map": lambda pipe: pipe.flat_map(lambda item: [item], count=1),
    "take": lambda pipe: pipe.take(99),
}


@pytest.mark.parametrize("place", range(1, 7))
@pytest.mark.parametrize("stage", STAGES)
def test_a_rank_decodes_only_its_share_wherever_a_stage_stands(dataset, stage, place):
    chain = [
        lambda pipe: pipe.sample_clips(cp.FrameNumbers([0])),
        lambda pipe: pipe.read_ranges().decode_clips(),
        lambda pipe: pipe.batch(1),
        lambda pipe: pipe.shard(rank=1, world_size=4),
        lambda pipe: pipe.collate_clips("TCHW"),
    ]
    chain.insert(place - 1, STAGES[stage])
    pipe = cp.list_videos(dataset)
    for step in chain:
        pipe = step(pipe)
    shown = [int(read_stamps(batch["video"])[0]) for batch in pipe]
    assert shown == ([10, 6, 2] if stage == "Plan" else [1, 5, 9])
    assert (len(pipe), pipe.stats()["frames_decoded"], pipe.classes) == (
        3,
        3,
        cp.list_videos(dataset).classes,
    )


def test_workers_and_a_resume_decode_nothing_twice(dataset):
    clips = cp.list_videos(dataset).shuffle_epochs().sample_clips(cp.FrameNumbers([0]))
    pipe = clips.decode_clips().flat_map(twice, count=2).batch(2).shard(rank=1, world_size=2).collate_clips()
    loader = resumed(pipe, state_after(pipe, 2), num_workers=2)
    assert summary(loader) == summary(pipe)[2:]
    assert loader.stats()["frames_decoded"] == 4


@pytest.mark.parametrize("stream", [False, True])
def test_flat_map_calls_its_function_once_for_neighbours(stream):
    calls = []
    source = cp.Pipe(dict.fromkeys(range(6)).keys() if stream else range(6))
    pipe = source.shard(rank=1, world_size=2).flat_map(lambda n: calls.append(n) or (n, -n), count=2)
    assert (list(pipe), len(pipe), calls) == ([1, -1, 3, -3, 5, -5], 6, [1, 3, 5])


@pytest.mark.parametrize("tail", ["drop", "pad"])
@pytest.mark.parametrize("seed", range(25))
def test_flat_map_after_shard_resumes_at_any_step_on_any_ranks(seed, tail):
    chance, seen, state = random.Random(seed), [], None
    for leg in range(4):
        world_size, size = chance.randint(1, 4), chance.randint(1, 2)
        shares = (
            rows(23).shuffle_epochs().shard(rank=r, world_size=world_size, tail=tail)
            for r in range(world_size)
        )
        pipes = [share.flat_map(thirds, count=3).batch(size) for share in shares]
        loaders = [resumed(pipe, state) if state else cp.Loader(pipe) for pipe in pipes]
        steps = chance.randint(0, 2) if leg < 3 else None
        seen += [
            row["n"]
            for batch in in_turn(list(islice(x, steps)) for x in loaders)
            for row in batch
            if row["valid"]
        ]
        state = loaders[0].state_dict()
        assert all(loader.state_dict() == state for loader in loaders)
    assert len(set(seen)) == len(seen)
    assert len(seen) == 69 if tail == "pad" else 69 - len(seen) < 4 * world_size


@pytest.mark.parametrize("later", [lambda pipe: pipe.flat_map(twice, count=2), lambda p: p.then(Backwards())])
def test_padding_is_marked_where_the_shard_was_written(later):
    def build():
        return later(rows(5).shard(tail="pad").map(lambda row: (row["n"], row["valid"])))

    items = in_turn(simulate(build, world_size=3))
    assert Counter(n for n, valid in items if valid) == Counter(n for n, _ in build())
    assert len(items) == 6 * len(build()) // 5


def test_padding_that_cannot_be_marked_is_refused(dataset):
    pairs = cp.list_videos(dataset).map(lambda video: (video.path, video.valid))
    for pipe in (pairs.shard(rank=4, world_size=5, tail="pad"), pairs.batch(5).shard(tail="pad")):
        with pytest.raises(cp.UsageError, match="cannot mark its padding, since map gives"):
            list(pipe)


@pytest.mark.parametrize("worlds", list(product(range(1, 5), repeat=2)))
def test_no_resume_adds_a_step_that_is_all_padding(worlds):
    def ranks(count):
        shares = (rows(5).shard(rank=rank, world_size=count, tail="pad") for rank in range(count))
        return [share.flat_map(thirds, count=3) for share in shares]

    for steps in range(len(ranks(worlds[0])[0]) + 1):
        before = in_turn(list(pipe)[:steps] for pipe in ranks(worlds[0]))
        state = state_after(ranks(worlds[0])[0], steps)
        after = list(zip(*(resumed(pipe, state) for pipe in ranks(worlds[1])), strict=True))
        assert all(any(row["valid"] for row in step) for step in after)
        assert sorted(row["n"] for row in chain(before, *after) if row["valid"]) == list(range(15))


@pytest.mark.parametrize(
    "plan",
    [
        lambda pipe: pipe.filter(lambda row: row["label"]),
        lambda pipe: pipe.batch_by_class(2, 2),
        lambda pipe: pipe.sample_weighted(weights=[0, 1]),
    ],
)
def test_a_plan_is_never_made_from_what_an_unseeded_map_draws(plan):
    def drawn(**seed):
        own = random.Random(0)
        return plan(rows(40).map(lambda row: row | {"label": (random if seed else own).randrange(2)}, **seed))

    with pytest.raises(cp.UsageError, match=r"map (before it )?is random: pass seed="):
        list(drawn())
    for item in drawn(seed=1):
        assert sorted(row["label"] for row in item) == [0, 0, 1, 1] if type(item) is list else item["label"]
    noisy = rows(40).map(lambda row: row | {"label": row["n"] % 2, "noise": random.random()})
    assert len(list(plan(noisy))) == len(plan(noisy))


@pytest.mark.parametrize("workers", [0, 2])
def test_ranks_and_workers_agree_on_a_random_late_filter(workers):
    def build():
        return (
            cp.Pipe(range(60))
            .batch(1)
            .map(lambda b: (b[0], random.random()))
            .filter(lambda p: p[1] < 0.5)
            .shard()
        )

    ranks = simulate(build, world_size=3, num_workers=workers)
    numbers = [n for n, _ in in_turn(ranks)]
    assert len({len(rank) for rank in ranks}) == 1 and numbers == sorted(set(numbers)) != []


def test_a_filter_after_a_plain_map_still_runs_once():
    seen = set()
    pipe = (
        rows(9)
        .map(lambda row: {"n": row["n"] % 3})
        .filter(lambda r: r["n"] not in seen and not seen.add(r["n"]))
    )
    assert [row["n"] for row in pipe] == [0, 1, 2]


def test_persistent_workers_get_a_restored_state():
    pipe = rows(8).shard(rank=1, world_size=2).flat_map(thirds, count=3)
    loader = cp.Loader(pipe, num_workers=2, persistent_workers=True)
    whole = list(loader)
    loader.load_state_dict(state_after(pipe, 4))
    assert (list(loader), list(loader)) == (whole[4:], whole)
    loader.close()


@pytest.mark.parametrize("sharded_first", [False, True])
def test_a_plan_resumes_on_other_ranks(sharded_first):
    def ranks(count):
        pipe = cp.Pipe(range(49)).shuffle_epochs()
        shards = [{"rank": rank, "world_size": count} for rank in range(count)]
        return [
            pipe.shard(**s).then(Every(2)) if sharded_first else pipe.then(Every(2)).shard(**s)
            for s in shards
        ]

    order, state = list(cp.Pipe(range(49)).shuffle_epochs())[:48:2], state_after(ranks(2)[0], 3)
    assert in_turn(ranks(2)) == order
    assert in_turn(resumed(pipe, state) for pipe in ranks(3)) == order[6:]
    with pytest.raises(cp.CheckpointError, match="Every had settings"):
        resumed(cp.Pipe(range(49)).shuffle_epochs().then(Every(3)), state)


SEEDED = {
    "examples": lambda: cp.Pipe(range(12)).map(noise, seed=3).shuffle_epochs().shard(),
    "batches": lambda: cp.Pipe(range(24)).batch(2).shard().map(noise, seed=3),
    "batched after shard": lambda: cp.Pipe(range(24)).shard().batch(2).map(noise, seed=3),
    "a stream": lambda: cp.Pipe(dict.fromkeys(range(12)).keys()).shard().map(noise, seed=3),
    "flat_map": lambda: cp.Pipe(range(6)).shard().flat_map(twice, count=2).map(noise, seed=3),
    "in flat_map": lambda: cp.Pipe(range(12)).shard().flat_map(lambda n: [noise(n)], count=1, seed=3),
}


@pytest.mark.filterwarnings("ignore:.*replays")
@pytest.mark.parametrize("name", SEEDED)
def test_a_seeded_function_draws_the_same_for_any_workers_and_after_a_resume(name, monkeypatch):
    build, before = SEEDED[name], (torch.get_rng_state(), random.getstate())
    ranks = simulate(build, world_size=2)
    assert torch.get_rng_state().equal(before[0]) and random.getstate() == before[1]
    assert simulate(build, world_size=2, num_workers=3) == ranks
    both_epochs = in_turn(ranks) + in_turn(simulate(build, world_size=2, epoch=1))
    assert len({number for _, *numbers in both_epochs for number in numbers}) == 3 * 24
    if name != "batched after shard":
        assert sorted(simulate(build, world_size=1)[0]) == sorted(in_turn(ranks))
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert list(resumed(build(), state_after(build(), 3))) == ranks[1][3:]


@pytest.mark.parametrize(
    "build",
    [
        lambda: rows(7).flat_map(thirds, count=3).batch(2).shard(),
        lambda: rows(6).shard().flat_map(thirds, count=3),
        lambda: rows(6).shard().flat_map(thirds, count=3).flat_map(thirds, count=3),
        lambda: cp.Pipe(set(range(6))).flat_map(twice, count=2).shard(),
        lambda: rows(13).shuffle_epochs().then(Backwards()).take(8).shard().then(Unchanged()),
    ],
)
def test_own_stages_pass_the_contract(build):
    assert check_pipe(build) is None


def test_an_item_costs_only_its_own_work(dataset):
    folder = FaultyFolder(dataset)
    pipe = train(folder.url, rank=1, world_size=2)
    pipe.set_epoch(4)
    folder.reset_counts()
    last = pipe[-1]
    assert folder.requests == 2
    assert summary([pipe[0], pipe[np.int64(1)], last]) == summary(pipe)
    with pytest.raises(IndexError, match="it has 3 items"):
        pipe[3]


@pytest.mark.filterwarnings("ignore:.*replays")
@pytest.mark.parametrize("workers", [0, 2])
def test_take_gives_the_first_steps_of_each_epoch(workers):
    shuffled = cp.Pipe(range(30)).shuffle_epochs()
    stream = cp.Pipe(dict.fromkeys(range(30)).keys())
    for pipe in (
        shuffled,
        shuffled.shard(rank=1, world_size=2).batch(2),
        stream,
        stream.filter(lambda n: n % 3),
    ):
        for epoch in (0, 1):
            pipe.set_epoch(epoch)
            assert list(cp.Loader(pipe.take(5), num_workers=workers)) == list(pipe)[:5]
        assert list(resumed(pipe.take(5), state_after(pipe.take(5), 2))) == list(pipe)[2:5]
    assert (len(shuffled.take(5)), len(shuffled.take(99)), len(stream.take(5))) == (5, 30, 5)


@pytest.mark.filterwarnings("ignore:cannot read")
def test_stand_ins_come_through_own_stages_and_never_from_what_they_left_out(dataset, tmp_path):
    videos = cp.list_videos(damaged(dataset, tmp_path, [0])[0]).then(Every(2))
    halves = videos.flat_map(lambda v: [replace(v, end_seconds=0.5), replace(v, start_seconds=0.5)], count=2)
    swapped = halves.map(lambda video: replace(video, label=2 - video.label), seed=0)
    samples = swapped.sample_clips(cp.RandomClips(2)).decode_clips(on_error="replace")
    assert Counter((s["video_index"], s["label"]) for s in samples if s["failed"]) == {(2, 2): 2}


class Short(cp.Plan):
    def items(self, positions, run):
        return self.parent.items(positions[:-1], run)


class PastTheEnd(cp.Plan):
    def items(self, positions, run):
        return self.parent.items(positions + 1, run)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda pipe: pipe.then(twice), "for a function, use map"),
        (lambda pipe: pipe.then(Unchanged), "takes an instance"),
        (lambda pipe: pipe.then(cp.Plan()), "no items"),
        (lambda pipe: list(pipe.then(cp.Map())), "no apply"),
        (lambda pipe: list(pipe.then(Short()).batch(2)), "gave 3 items for 4 positions"),
        (lambda pipe: list(pipe.shuffle_epochs().then(PastTheEnd())), "asked for positions 1 to 4"),
        (lambda pipe: list(pipe.flat_map(twice, count=3)), "returned 2 for an item"),
        (lambda pipe: list(pipe.flat_map(twice, count=1)), "returned 1 and more"),
        (lambda pipe: list(pipe.flat_map(lambda n: {"a": 1, "b": 2}, count=2)), "returned a dict"),
        (lambda pipe: pipe.batch(2).filter(bool)[0], r"pipe\[i\] needs random access"),
        (lambda pipe: pipe[1:], "use take"),
        (lambda pipe: cp.Pipe(iter(pipe)).then(Backwards()), "Backwards needs random access"),
    ],
)
def test_a_mistake_in_a_stage_is_named(make, message):
    with pytest.raises(cp.UsageError, match=message):
        make(cp.Pipe(range(4)))
