import random
from collections import Counter
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pytest
import torch

import clippipes as cp
from clippipes.testing import check_pipe, simulate


def examples(sizes):
    """(id, label) pairs, sorted by class."""
    return list(enumerate(label for label, size in enumerate(sizes) for _ in range(size)))


def epoch_of(pipe, epoch):
    pipe.set_epoch(epoch)
    return list(pipe)


def shape_of(batch):
    return list(Counter(label for _, label in batch).values())


def spread(counter, keys):
    return max(counter[key] for key in keys) - min(counter[key] for key in keys)


def random_case(seed):
    chance = random.Random(seed)
    k = chance.randint(1, 7)
    sizes = [
        chance.choice([1, k, k + 1, 2 * k - 1, chance.randint(1, 40)]) for _ in range(chance.randint(1, 14))
    ]
    return chance, sizes, chance.randint(1, len(sizes)), k


@pytest.mark.parametrize("seed", range(40))
def test_every_batch_is_exact_on_any_ranks_and_workers(seed):
    chance, sizes, p, k = random_case(seed)
    ranks, workers, epoch = chance.randint(1, 4), chance.randint(0, 3), chance.choice([0, 1, 7, 10**6])
    data, count = examples(sizes), chance.randint(ranks, 60)
    distinct = p * ranks <= len(sizes)
    if seed % 2:
        chance.shuffle(data)
    pipe = cp.Pipe(data).batch_by_class(p, k, seed=seed, num_batches=count, distinct_across_ranks=distinct)
    shares = simulate(pipe.shard, world_size=ranks, num_workers=workers, epoch=epoch)
    assert [len(share) for share in shares] == [count // ranks] * ranks
    assert shares[-1] == epoch_of(pipe.shard(rank=ranks - 1, world_size=ranks), epoch)
    for step in zip(*shares, strict=True):
        for batch in step:
            assert shape_of(batch) == [k] * p
            for first in range(0, p * k, k):
                uses = Counter(batch[first : first + k])
                assert len(uses) == min(k, sizes[batch[first][1]])
                assert spread(uses, uses) <= 1
        if distinct:
            assert len({label for batch in step for _, label in batch}) == p * ranks


@pytest.mark.parametrize("seed", range(30))
def test_classes_take_even_turns_and_give_their_least_recently_used(seed):
    chance, sizes, p, k = random_case(seed)
    data = examples(sizes)
    pipe = cp.Pipe(data).batch_by_class(p, k, seed=seed, num_batches=chance.choice([1, 2, 5, 23]))
    turns, uses, last_used = Counter(), Counter(), dict.fromkeys(data, -1)
    for epoch in range(8):
        batches = epoch_of(pipe, epoch)
        taken = Counter(example for batch in batches for example in batch)
        in_epoch = Counter(label for batch in batches for _, label in batch[::k])
        turns += in_epoch
        uses += taken
        assert spread(in_epoch, range(len(sizes))) <= 1
        assert spread(turns, range(len(sizes))) <= 1
        for label in range(len(sizes)):
            members = [example for example in data if example[1] == label]
            assert spread(uses, members) <= 1
            assert spread(taken, members) <= 1
            newest_taken = max((last_used[e] for e in members if e in taken), default=-1)
            assert all(last_used[e] >= newest_taken for e in members if e not in taken)
        last_used.update(dict.fromkeys(taken, epoch))


def test_an_epoch_is_n_over_pk_batches_whose_groupings_change():
    data = examples([60] * 20 + [11])
    pipe = cp.Pipe(data).batch_by_class(4, 3)
    assert len(pipe) == len(list(pipe)) == 1211 // 12
    runs = [epoch_of(pipe, 0), epoch_of(pipe, 1), list(cp.Pipe(data).batch_by_class(4, 3, seed=1))]
    groups = [{frozenset(b[at : at + 3]) for b in run for at in range(0, 12, 3)} for run in runs]
    classes = [{frozenset(label for _, label in batch) for batch in run} for run in runs]
    for other in (1, 2):
        assert len(groups[0] & groups[other]) < 8
        assert len(classes[0] & classes[other]) < 10
    assert len(classes[0]) > 90


def test_each_of_fifty_epochs_shows_98_percent_of_qmnist(shared_data):
    labels = cp.read_idx(shared_data / "digits" / "qmnist-train-labels-idx2-int.gz")[:, 0]
    pipe, seen = cp.Pipe(range(60_000)).batch_by_class(5, 6, key=labels), np.zeros(60_000, bool)
    for epoch in range(50):
        batches = np.array(epoch_of(pipe, epoch))
        groups = labels[batches].reshape(2000, 5, 6)
        assert (groups == groups[..., :1]).all()
        assert np.diff(np.sort(groups[..., 0])).all()
        assert np.diff(np.sort(batches)).all()
        assert np.count_nonzero(np.bincount(batches.ravel())) >= 0.98 * 60_000
        seen[batches] = True
        assert seen.all() or epoch == 0


def test_small_classes_are_dropped_or_refused_by_option():
    pipe = cp.Pipe(examples([8, 3, 8]))
    dropped = pipe.batch_by_class(2, 4, small_classes="drop")
    assert sorted(e for batch in dropped for e in batch) == [e for e in pipe if e[1] != 1]
    with pytest.raises(cp.DatasetError, match="class 1 has 3 examples"):
        pipe.batch_by_class(2, 4, small_classes="raise")
    with pytest.raises(cp.DatasetError, match=r"the 0 that .* dropped"):
        pipe.batch_by_class(1, 9, small_classes="drop")


@dataclass
class Take:
    speaker: str
    repeat: str = "its own"


@pytest.mark.parametrize(
    ("make", "key"),
    [
        (lambda n: {"label": n}, "label"),
        (lambda n: {"label": str(n)}, "label"),
        (lambda n: ("x", torch.tensor(n)), "label"),
        (lambda n: ("x", torch.tensor([n])), "label"),
        (lambda n: ("x", "y", np.int32(n - 1)), 2),
        (lambda n: Take(f"s{n}"), "speaker"),
        (lambda n: torch.tensor([n, n % 2]), lambda item: (item[0], item[1])),
    ],
)
def test_the_key_is_any_field_or_function(make, key):
    def kinds(batches):
        return [Counter(map(repr, batch)) for batch in batches]

    items = [make(n % 3) for n in range(12)]
    expected = {repr(make(n)): 4 for n in range(3)}
    assert kinds(cp.Pipe(items).batch_by_class(3, 4, key=key)) == [expected]
    assert kinds(cp.Pipe(items).bucket_by_class(3, 4, key=key)) == [expected]
    assert kinds(cp.Pipe(items[:3]).batch_by_class(3, 4, key=key, num_batches=1)) == [expected]


@pytest.mark.parametrize("kind", [list, np.array, torch.tensor])
def test_a_sequence_of_classes_spares_loading_the_examples(kind):
    loaded = []
    source = cp.Pipe(range(12)).map(lambda n: loaded.append(n) or n)
    pipe = source.batch_by_class(2, 2, key=kind([n // 4 for n in range(12)]))
    assert loaded == []
    assert [list(Counter(n // 4 for n in batch).values()) for batch in pipe] == [[2, 2]] * 3


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (examples([9]), {}, "needs more classes than the 1"),
        (examples([1, 2]), {}, "too small for one batch"),
        ([], {}, "no examples"),
        *[
            ([(0, 0), (1, 1), (2, none)], {}, "1 of 3 are unlabelled")
            for none in (-1, None, "", float("nan"))
        ],
        ([(0, [1, 2])], {}, "cannot be a class"),
        ([(0, torch.tensor([0, 1]))], {}, "cannot be a class"),
        ([1, 2], {}, "not a field"),
        ([1, 2], {"key": [0]}, "all 2 examples"),
        ([1, 2], {"key": None}, "key=None"),
        (iter(examples([4, 4])), {}, "bucket_by_class"),
        (examples([4, 4]), {"small_classes": "pad"}, "small_classes"),
        (examples([4, 4]), {"num_batches": 0}, "num_batches"),
    ],
)
def test_refusals(data, options, cause):
    with pytest.raises(cp.ClipPipesError, match=cause):
        cp.Pipe(data).batch_by_class(2, 2, **options)


def test_distinct_ranks_need_enough_classes():
    with pytest.raises(cp.DatasetError, match="on each of 3 ranks"):
        cp.Pipe(examples([9] * 5)).batch_by_class(2, 2, distinct_across_ranks=True).shard(
            rank=0, world_size=3
        )


def test_only_a_map_may_come_between_distinct_batches_and_the_shard():
    pipe = cp.Pipe(examples([9] * 5)).batch_by_class(2, 2, distinct_across_ranks=True).map(list)
    for one, other in zip(*simulate(pipe.shard, world_size=2), strict=True):
        assert shape_of(one + other) == [2] * 4
    for changed in (pipe.shuffle_epochs(), pipe.filter(bool), pipe.batch(2)):
        with pytest.raises(cp.UsageError, match="would undo distinct_across_ranks"):
            changed.shard()


def loaders(ranks, p=2, k=3, sizes=(2, 9, 30, 7, 12, 5, 8), workers=0, **options):
    pipe = cp.Pipe(examples(sizes)).batch_by_class(p, k, **options)
    return [cp.Loader(pipe.shard(rank=r, world_size=ranks), num_workers=workers) for r in range(ranks)]


def steps(ranks, state=None, count=None):
    for loader in ranks:
        loader.set_epoch(3) if state is None else loader.load_state_dict(state)
    return [batch for step in zip(*(list(islice(r, count)) for r in ranks), strict=True) for batch in step]


@pytest.mark.parametrize(
    ("before", "after", "distinct"), [(1, 1, False), (2, 3, False), (3, 1, False), (3, 3, True)]
)
def test_resume_at_every_step_on_other_ranks(before, after, distinct):
    whole = steps(loaders(before, distinct_across_ranks=distinct))
    assert len(whole) == 12
    for count in range(1, 12 // before + 1):
        first = loaders(before, distinct_across_ranks=distinct)
        done = steps(first, count=count)
        workers = 2 if (after, count) == (1, 1) else 0
        rest = steps(loaders(after, workers=workers, distinct_across_ranks=distinct), first[-1].state_dict())
        assert done + rest == whole[: 12 - (12 - len(done)) % after]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"p": 3}, "classes_per_batch"),
        ({"p": 3, "k": 2}, "classes_per_batch"),
        ({"k": 4}, "examples_per_class"),
        ({"seed": 1}, "seed"),
        ({"key": lambda example: example[0] % 7}, "key"),
        ({"ranks": 1}, "world_size"),
    ],
)
def test_a_changed_plan_is_refused(change, cause):
    options = {"ranks": 2, "distinct_across_ranks": True}
    with pytest.raises(cp.CheckpointError, match=cause):
        loaders(**options | change)[0].load_state_dict(loaders(**options)[0].state_dict())


def test_the_contract():
    pipe = cp.Pipe(examples([2, 9, 30, 7]))
    check_pipe(lambda: pipe.batch_by_class(2, 3).shard())
    check_pipe(lambda: pipe.sample_weighted(power=0.5).batch(6).shard())


@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ({"power": 1}, [900, 100, 16, 1]),
        ({"power": 0.5}, [30, 10, 4, 1]),
        ({"power": 0, "num_samples": 77}, [1, 1, 1, 1]),
        ({"weights": [0.1, 1, 0, 10]}, [90, 100, 0, 10]),
        ({"weights": torch.tensor([0, 1, 2, 0])}, [0, 100, 32, 0]),
        ({"weights": {3: 50, 2: 1, 1: 1, 0: 1}}, [900, 100, 16, 50]),
    ],
)
def test_weighted_classes_get_their_share_to_within_one(options, shares):
    data = examples([900, 100, 16, 1])
    pipe, total = cp.Pipe(data).sample_weighted(**options), options.get("num_samples", 1017)
    epochs = [epoch_of(pipe, epoch) for epoch in range(6)]
    for drawn in epochs:
        assert len(drawn) == len(pipe) == total
        counts, uses = np.bincount([label for _, label in drawn], minlength=4), Counter(drawn)
        assert (np.abs(counts - np.array(shares) / sum(shares) * total) < 1).all()
        assert all(spread(uses, [e for e in data if e[1] == label]) <= 1 for label in range(4))
    assert epochs[0] != epochs[1]
    assert len({label for _, label in epochs[0][:60]}) > 1


def test_weighted_epochs_go_through_a_large_class_and_reach_a_rare_one():
    pipe = cp.Pipe(examples([90, 10])).sample_weighted(power=0, num_samples=20)
    assert len({example for epoch in range(9) for example in epoch_of(pipe, epoch)}) == 100
    rare = cp.Pipe(examples([39, 1])).sample_weighted(power=1, num_samples=10)
    assert 30 < sum(label for epoch in range(200) for _, label in epoch_of(rare, epoch)) < 70


@pytest.mark.parametrize(
    "options",
    [{}, {"power": 2}, {"power": "1"}, {"power": 1, "weights": [1, 1]}]
    + [{"weights": w} for w in ([1], {0: 1}, [0, 0], [1, -1], [1, float("nan")], [1, "x"], 3)],
)
def test_refused_weights(options):
    with pytest.raises(cp.UsageError, match=r"weights|power"):
        cp.Pipe(examples([2, 2])).sample_weighted(**options)
