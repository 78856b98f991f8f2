"""A mix whose weights change in mid-run."""

import json
from collections import Counter
from itertools import islice

import numpy as np
import pytest

import clippipes as cp
from clippipes.sampling.schedule import Schedule
from clippipes.testing import check_pipe
from tests.loader.tools import damaged, in_turn, resumed, shown, state_after, summary, train

SIZES = [7, 30, 11]
SHAPES = {(4, 32, 48): 3, (8, 32, 48): 2, (4, 48, 32): 5}


def mixed(weights, num_samples=10**12, sizes=SIZES):
    """Item 1000 * source + row."""
    count = len(weights[0])
    sources = [cp.Pipe(range(1000 * n, 1000 * n + size)) for n, size in enumerate(sizes[:count])]
    return cp.mix(sources, weights, num_samples=num_samples)


def assert_in_laps(items, size):
    for first in range(0, len(items), size):
        assert len(set(lap := items[first : first + size])) == len(lap)


@pytest.mark.parametrize("seed", range(12))
def test_shares_hold_over_any_stretch_and_any_number_of_changes(seed):
    random, length = np.random.default_rng(seed), 6000
    count, changes = [2, 5, 100][seed % 3], [1, 3, 40, 400][seed % 4]
    starts = [0, *np.sort(random.choice(np.arange(1, length), changes - 1, replace=False)).tolist()]
    weights = random.random((changes, count)) ** 4 * (random.random((changes, count)) < 0.8)
    weights[:, 0] += 1e-3
    schedule = Schedule(zip(starts, weights.tolist(), strict=True), seed)
    sources, draws = schedule.at(np.arange(length))
    shares = (weights / weights.sum(1, keepdims=True))[
        np.searchsorted(starts, np.arange(length), "right") - 1
    ]
    came = np.eye(count, dtype=int)[sources].cumsum(0)
    assert np.ptp(came - shares.cumsum(0), axis=0).max() < 6
    assert shares[np.arange(length), sources].all()
    assert np.array_equal(draws, came[np.arange(length), sources] - 1)
    assert np.array_equal(schedule.counts(4321), came[4320])


def test_draws_stay_exact_far_into_a_run():
    schedule, first = Schedule([(0, [1, 2, 1e-9]), (10**13, [0.1, 0.7, 0.2])], 0), 2 * 10**14
    sources, draws = schedule.at(first + np.arange(1000))
    before = schedule.counts(first)
    assert (
        np.abs(
            before - [10**13 / 3.000000001 * w + 19 * 10**12 * v for w, v in [(1, 1), (2, 7), (1e-9, 2)]]
        ).max()
        < 3
    )
    for source in range(3):
        assert draws[sources == source].tolist() == list(
            before[source] + np.arange((sources == source).sum())
        )


def test_no_rank_gets_only_one_source():
    sources = np.array(list(mixed({0: [1, 1]}, 400))) // 1000
    assert 70 < sources[::2].sum() < 130


def test_each_source_comes_whole_before_it_repeats_across_changes_and_epochs():
    loader = cp.Loader(mixed({0: [3, 1, 0], 50: [0, 1, 1], 130: [1, 1, 2]}, 100))
    items = [item for _ in range(3) for item in loader]
    assert {item // 1000 for item in items[:50]} == {0, 1} and {item // 1000 for item in items[50:130]} == {
        1,
        2,
    }
    counts = Counter(item // 1000 for item in items)
    for source, size in enumerate(SIZES):
        assert_in_laps([item for item in items if item // 1000 == source], size)
        assert loader.stats()[f"source_{source}_samples"] == counts[source]
        assert loader.stats()[f"source_{source}_laps"] == counts[source] / size


def test_the_contract():
    check_pipe(lambda: mixed({0: [3, 1, 0], 20: [1, 1, 2]}, 48).shuffle_epochs().batch(2).shard())


def batches(weights, num_samples=10**12, **ranks):
    return mixed(weights, num_samples).batch(4).shard(**ranks)


@pytest.mark.parametrize(
    "weights", [{0: [3, 1], 30: [1, 1]}, {0: [0.3, 0.1, 0], 10: [6, 2, 0], 30: [1, 1, 0], 40: [0, 1, 5]}]
)
def test_a_checkpoint_loads_into_any_mix_with_the_same_past(weights):
    old = {0: [3, 1], 30: [1, 1], 41: [1, 0]}
    state, past = state_after(batches(old, 100), 10), list(islice(mixed(old), 40))
    ranks = [islice(resumed(batches(weights, rank=rank, world_size=3), state), 5) for rank in range(3)]
    assert past + [item for batch in in_turn(ranks) for item in batch] == list(islice(mixed(weights), 100))


def test_a_run_in_several_loops_neither_repeats_nor_skips():
    loader = cp.Loader(pipe := batches({0: [3, 1]}))
    assert [*islice(loader, 3), *islice(loader, 2)] == list(islice(pipe, 5))
    loader.sampler.set_epoch(1)
    with pytest.raises(cp.UsageError, match="skip the rest"):
        next(iter(loader))


def test_a_finished_run_can_be_made_longer():
    first = cp.Loader(batches({0: [3, 1]}, 40))
    past = [item for batch in first for item in batch]
    longer = {0: [3, 1, 0], 40: [1, 1, 1]}
    rest = resumed(batches(longer, 100), first.state_dict())
    assert past + [item for batch in rest for item in batch] == list(mixed(longer, 100))


@pytest.mark.parametrize(
    ("pipe", "cause"),
    [
        (lambda: batches({0: [3, 1], 39: [1, 1]}), "from sample 39 on.*may change from sample 40 on"),
        (lambda: batches({0: [3, 1, 1]}), "from sample 0 on"),
        (lambda: batches({0: [1]}), "pipe 1 is gone"),
        (lambda: mixed({0: [3, 1]}, sizes=[7, 31]).batch(4).shard(), "pipe 1 had different"),
        (lambda: mixed({0: [3, 1]}).flat_map(lambda n: [n], 1).batch(4), "flat_map"),
    ],
)
def test_one_that_would_rewrite_the_past_is_refused(pipe, cause):
    with pytest.raises(cp.CheckpointError, match=cause):
        resumed(pipe(), state_after(batches({0: [3, 1]}), 10))


def test_after_a_stage_that_may_reorder_it_nothing_may_change():
    class Backwards(cp.Plan):
        def items(self, positions, run):
            return self.parent.items(len(self) - 1 - positions, run)

    state = state_after(mixed({0: [3, 1]}, 100).then(Backwards()), 1)
    assert len(list(resumed(mixed({0: [3, 1]}, 100).then(Backwards()), state))) == 99
    with pytest.raises(cp.CheckpointError, match="different weights"):
        resumed(mixed({0: [3, 1], 90: [1, 1]}, 100).then(Backwards()), state)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: mixed({0: [1, 1], 5: [1]}), "each of the 2"),
        (lambda: mixed({0: [1, 1], 0.5: [1, 2]}), "whole numbers"),
        (lambda: cp.mix([cp.Pipe([1])], {5: [1]}), "beginning with 0"),
        (lambda: mixed({0: [1, 1]}).batch_by_class(2, 2), "each source"),
        (lambda: mixed({0: [1, 1]}).sample_weighted(power=0), "each source"),
        (lambda: mixed({0: [1, 1]}).batch(2).take(3), "num_samples"),
        (lambda: cp.mix([cp.Pipe([1])], num_samples=10**12), "schedule"),
        (lambda: cp.concat([mixed({0: [1, 1]}), cp.Pipe([1])]), "one mix"),
    ],
)
def test_what_cannot_keep_a_schedule_is_refused(make, cause):
    with pytest.raises(cp.UsageError, match=cause):
        make()


@pytest.mark.filterwarnings("ignore:cannot read")
def test_a_recipe_keeps_its_order_and_stand_ins_keep_to_their_source(dataset, tmp_path):
    videos = cp.list_videos(damaged(dataset, tmp_path, [0])[0])
    sources = [videos.filter(lambda video, odd=odd: video.index % 2 == odd) for odd in (0, 1)]

    def pipe(change):
        return train(cp.mix(sources, {0: [1, 0], change: [0, 1]}, num_samples=10**12), clips_per_video=2)

    found = list(islice(cp.Loader(pipe(12), num_workers=2), 18))
    assert [{number % 2 for number in shown(batch)} for batch in found] == [{0}] * 12 + [{1}] * 6
    assert sum(batch["failed"].sum() for batch in found) == 4
    assert len({tuple(batch["frame_indices"].flatten().tolist()) for batch in found[:12]}) > 6
    state = state_after(pipe(9), 9)
    assert summary(islice(resumed(pipe(12), state), 9)) == summary(found[9:])
    with pytest.raises(cp.CheckpointError, match="from sample 9 on: keep"):
        resumed(pipe(8), state)


def bucketed(weights, num_samples=10**12, **options):
    def rows(source, count):
        kinds = [(96, 64, 5), (96, 64, 9), (64, 96, 9), (96, 64, 9 - source)]
        for n in range(count):
            yield dict(zip("whn", kinds[n % 4], strict=True)) | {"path": f"/{source}/{n}.mp4", "fps": 10}

    columns = {"width": "w", "height": "h", "num_frames": "n", "fps": "fps", "label": None}
    sources = [cp.list_videos(list(rows(*own)), columns=columns) for own in enumerate([40, 60, 24])]
    videos = cp.mix(sources[: len(weights[0])], weights, num_samples=num_samples)
    return videos.batch_by_shape(list(SHAPES), SHAPES, **options)


def paths(batches):
    return [[clip.path for clip in batch] for batch in batches]


def assert_cells_in_laps(batches):
    cells = {}
    for clip in (clip for batch in batches for clip in batch):
        cells.setdefault((clip.dataset_index, clip.sampler.num_frames, clip.spatial.size), []).append(
            clip.path
        )
    for own in cells.values():
        counts = Counter(own).values()
        assert max(counts) - min(counts) <= 1


def test_shape_buckets_follow_the_schedule():
    loader = cp.Loader(bucketed({0: [3, 1, 0], 600: [0, 1, 1]}, 1200))
    found = list(loader)
    for batch in found:
        [shape] = {(clip.sampler.num_frames, *clip.spatial.size) for clip in batch}
        assert len(batch) == SHAPES[shape] and all(clip.info.num_frames >= shape[0] for clip in batch)
    sources = np.array([clip.dataset_index for batch in found for clip in batch])
    assert np.bincount(sources) == pytest.approx([450, 450, 300], abs=10)
    assert (
        np.flatnonzero(sources == 0).max() < np.flatnonzero(sources == 2).min() == pytest.approx(600, abs=15)
    )
    assert [loader.stats()[f"source_{n}_samples"] for n in range(3)] == np.bincount(sources).tolist()
    assert_cells_in_laps(found)


def test_shape_buckets_keep_the_contract():
    check_pipe(lambda: bucketed({0: [3, 1], 30: [1, 1]}, 70).shard())


@pytest.mark.parametrize(("before", "after"), [(8, 3), (2, 4)])
def test_shape_buckets_go_on_after_their_end_on_other_ranks(before, after):
    def loaders(num_samples, count):
        plan = bucketed({0: [3, 1]}, num_samples, same_shape_across_ranks=True)
        return [cp.Loader(plan.shard(rank=rank, world_size=count)) for rank in range(count)]

    seen = in_turn(first := loaders(400, before))
    for loader in (second := loaders(700, after)):
        loader.load_state_dict(first[0].state_dict())
    for _ in range(2):
        assert_cells_in_laps(seen := seen + in_turn(second))
    assert second[0].stats()["source_0_samples"] == sum(not c.dataset_index for batch in seen for c in batch)


def test_ranks_that_share_a_shape_resume_exactly():
    pipe = bucketed({0: [3, 1], 30: [1, 1]}, 200, same_shape_across_ranks=True).shard(rank=1, world_size=3)
    whole = paths(pipe)
    assert all(paths(resumed(pipe, state_after(pipe, steps))) == whole[steps:] for steps in (1, 4, 9))


@pytest.mark.parametrize("together", [False, True])
def test_shape_buckets_resume_with_other_weights_and_ranks(together):
    def ranks(weights, count):
        plan = bucketed(weights, same_shape_across_ranks=together)
        return [plan.shard(rank=rank, world_size=count) for rank in range(count)]

    past = in_turn(islice(pipe, 20) for pipe in ranks({0: [3, 1]}, 3))
    state = state_after(ranks({0: [3, 1]}, 3)[0], 20)
    drawn = json.loads(state["schedule"])["drawn"]
    with pytest.raises(cp.CheckpointError, match=f"may change from sample {drawn} on"):
        resumed(ranks({0: [3, 1, 0], drawn - 1: [1, 1, 2]}, 2)[0], state)
    weights = {0: [3, 1, 0], drawn: [1, 1, 2]}
    if not together:
        assert paths(in_turn(islice(pipe, 20) for pipe in ranks(weights, 3))) == paths(past)
    steps = list(zip(*(islice(resumed(pipe, state), 60) for pipe in ranks(weights, 2)), strict=True))
    assert not together or all(len(left) == len(right) for left, right in steps)
    assert_cells_in_laps(past + [batch for step in steps for batch in step])
    assert any(clip.dataset_index == 2 for step in steps for clip in step[0])
