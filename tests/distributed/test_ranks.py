import dataclasses
import os
import time
import warnings
from collections import Counter

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.utils.data import DataLoader

import clippipes as cp
from clippipes.stages import shard
from tests.distributed.launch import run_ranks
from tests.loader.tools import (
    damaged,
    evaluation,
    expected_scores,
    in_turn,
    indices,
    numbers,
    refused,
    resources,
    score,
    scored,
    summary,
    train,
)

pytestmark = pytest.mark.filterwarnings("ignore:cannot read")


def in_step(batches):
    """Each step has a collective, as training does, so ranks out of step would fail."""
    for batch in batches:
        dist.all_reduce(torch.ones(1))
        yield batch


def _epochs(rank, root, pipe_from_parent):
    warnings.simplefilter("ignore")
    loader = cp.Loader(pipe_from_parent, num_workers=rank, persistent_workers=True)
    trained = [summary(in_step(loader)) for _ in range(3)]
    loader.close()
    evaluated = cp.Loader(evaluation(root, batch_size=5), num_workers=2 - rank)
    return {
        "len": (len(loader), len(evaluated)),
        "trained": trained,
        "padded": summary(in_step(train(root, batch_size=5, tail="pad"))),
        "evaluated": summary(in_step(evaluated)),
        "scores": [score(cp.Loader(scored(root, batch_size=size))) for size in (1, 2, 5, 13)],
        "failures": evaluated.failures,
    }


@pytest.mark.parametrize("world_size", [1, 2, 3])
def test_ranks_share_each_epoch_exactly(dataset, tmp_path, world_size):
    root, paths = damaged(dataset, tmp_path, [0, 10])
    eleven = cp.list_videos(root).filter(_is_not_the_last).shuffle_epochs().sample_clips(cp.RandomClips(2))
    batches = eleven.batch(2, drop_last=True)
    whole = cp.Loader(batches.decode_clips(on_error="replace").collate_clips())
    ranks = run_ranks(
        world_size, _epochs, root, batches.shard().decode_clips(on_error="replace").collate_clips()
    )

    steps = 5 // world_size
    assert {rank["len"] for rank in ranks} == {(steps, len(ranks[0]["evaluated"]))}
    for epoch in range(3):
        assert in_turn(rank["trained"][epoch] for rank in ranks) == summary(whole)[: steps * world_size]

    padded, evaluated = (in_turn(rank[name] for rank in ranks) for name in ("padded", "evaluated"))
    assert {len(batch["valid"]) for batch in padded + evaluated} == {5}
    assert Counter(index // 4 for index in indices(padded)) == {0: 4, 1: 4, 2: 4}
    assert indices(evaluated) == [1, 2, 3, 4, 5, 6, 7, 8, 9, 11]
    assert sum(sum(batch["failed"]) for batch in evaluated) == 2
    assert {path for rank in ranks for path, _ in rank["failures"]} == set(paths)
    for scores in (scores for rank in ranks for scores in rank["scores"]):
        assert dataclasses.asdict(scores) == expected_scores(failed=[0, 10])


def _is_not_the_last(video):
    return video.index != 11


def test_the_dropped_tail_is_another_one_each_epoch():
    loaders, tails = [cp.Loader(numbers(rank=rank, world_size=3)) for rank in range(3)], set()
    for _ in range(5):
        seen = [n for batch in in_turn(map(list, loaders)) for n in batch]
        assert len(seen) == len(set(seen)) == 18
        tails.add(frozenset(range(23)) - set(seen))
    assert len(tails) == 5


def test_arguments_come_before_torchruns_variables(monkeypatch):
    expected, alone, pipe = list(numbers(rank=2, world_size=3)), list(numbers()), numbers()
    late = {"num_workers": 1, "multiprocessing_context": "forkserver"}
    assert list(cp.Loader(pipe, **late)) == alone  # The server starts without the variables.
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert list(pipe) == list(cp.Loader(pipe, num_workers=1)) == list(cp.Loader(pipe, **late)) == expected
    assert list(numbers(world_size=1)) == alone and list(numbers(rank=0)) == alone[:9:3]
    monkeypatch.setenv("RANK", "two")
    with pytest.raises(cp.UsageError, match="RANK='two'"):
        list(pipe)


SBATCH = {"SLURM_PROCID": "0", "SLURM_NTASKS": "4"}
SRUN = {"SLURM_PROCID": "1", "SLURM_NTASKS": "4", "SLURM_STEP_NUM_TASKS": "2"}


@pytest.mark.parametrize(
    ("variables", "rank", "world_size"),
    [
        (SBATCH, 0, 1),
        (SRUN, 1, 2),
        (SRUN | {"OMPI_COMM_WORLD_RANK": "2", "OMPI_COMM_WORLD_SIZE": "3"}, 2, 3),
        (SBATCH | {"PMI_RANK": "2", "PMI_SIZE": "3"}, 2, 3),
        (SRUN | {"RANK": "3", "WORLD_SIZE": "4", "SLURM_PTY_PORT": "1"}, 3, 4),
    ],
)
def test_ranks_come_from_the_innermost_launcher(monkeypatch, variables, rank, world_size):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert list(cp.Loader(cp.Pipe(range(12)).shard())) == list(range(rank, 12, world_size))


def test_an_interactive_srun_of_several_tasks_is_refused(monkeypatch):
    for name, value in (SRUN | {"SLURM_PTY_PORT": "1"}).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(cp.UsageError, match="pass world_size=1"):
        numbers()
    assert list(cp.Loader(cp.Pipe(range(3)).shard(world_size=1))) == [0, 1, 2]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"rank": 2, "world_size": 2}, "ranks count from 0"),
        ({"world_size": 2}, "pass rank="),
        ({"rank": -1}, "rank=-1"),
        ({"group": "data"}, "not a process group"),
        ({"tail": "wrap"}, "tail="),
        ({"rank": 0, "world_size": 12}, "too small for one step: it has 23 examples, and a step takes 24"),
    ],
)
def test_impossible_shards_are_refused(options, reason):
    with pytest.raises(cp.UsageError, match=reason):
        numbers(**options)


def _own_epochs(rank, pipe):
    loader, seen = DataLoader(pipe, batch_size=None, num_workers=1, persistent_workers=True), []
    list(loader)
    for epoch in (1 + rank, 3 + rank):
        pipe.set_epoch(epoch)
        dist.barrier()
        seen.append(list(loader))
    return seen


def test_ranks_given_one_parents_pipe_keep_their_own_epochs():
    pipe = numbers()
    ranks = run_ranks(2, _own_epochs, pipe)
    assert pipe.epoch == 0
    for epoch, seen in enumerate(in_turn(ranks), 1):
        pipe.set_epoch(epoch)
        assert seen == list(pipe)[(epoch - 1) % 2 : 10 : 2]


def _spawned_workers(rank):
    os.environ.update(RANK="0", WORLD_SIZE="1")  # The process group comes first.
    method = ("spawn", "forkserver")[rank]
    with refused("each of the 2 ranks would get all"):
        list(DataLoader(cp.Pipe(range(4)), num_workers=1, multiprocessing_context="forkserver"))
    return list(cp.Loader(numbers(), num_workers=1, multiprocessing_context=method))


def test_spawned_workers_know_their_rank():
    assert in_turn(run_ranks(2, _spawned_workers)) == list(numbers())[:10]


def _groups(rank, dataset):
    """Ranks 0 and 1 hold one model replica between them, and so do ranks 2 and 3."""
    groups = [dist.new_group([0, 2]), dist.new_group([1, 3])]
    with pytest.raises(cp.UsageError, match="not a process group with this rank in it"):
        numbers(group=groups[1 - rank % 2])
    group = groups[rank % 2]
    batches = list(cp.Loader(numbers(group=group), num_workers=rank % 2))
    scores = score(scored(dataset, group=group))
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    assert list(numbers(group=mesh)) == list(numbers(group=mesh["dp"])) == batches
    assert score(scored(dataset, group=mesh)) == scores
    hybrid = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp_replicate", "dp_shard"))
    assert list(numbers(group=hybrid)) == list(numbers(rank=rank, world_size=4))
    with pytest.raises(cp.UsageError, match="which dimensions"):
        numbers(group=init_device_mesh("cpu", (2, 2)))
    dist.barrier()  # Rank 0 holds the store that the other group needs.
    return batches, scores


def test_a_named_group_gives_tensor_parallel_ranks_the_same_batches(dataset):
    batches, scores = zip(*run_ranks(4, _groups, dataset), strict=True)
    assert batches[0] == batches[1] and batches[2] == batches[3]
    assert in_turn(batches[::2]) == list(numbers())[:10]
    assert [dataclasses.asdict(each) for each in scores] == [expected_scores()] * 4


def _disagree(rank, dataset, how):
    videos = sorted(dataset.rglob("*.mp4"))
    pipe = {
        "listing": lambda: train(videos[rank // 2 :]),
        "seed": lambda: train(videos, seed=rank // 2),
        "batch_size": lambda: train(videos, batch_size=1 + rank // 2),
    }[how[0]]()
    runner = {
        "Loader": lambda: cp.Loader(pipe, num_workers=1),
        "loop": lambda: pipe,
        "DataLoader": lambda: DataLoader(pipe, batch_size=None, num_workers=1),
    }[how[1]]()
    time.sleep(0.3 * (rank == 0))  # So the others are between polls when the store's rank raises and exits.
    with pytest.raises(cp.DatasetError) as raised:
        next(iter(runner))
    return str(raised.value)


@pytest.mark.parametrize(
    "how", [("listing", "Loader"), ("listing", "DataLoader"), ("seed", "loop"), ("batch_size", "Loader")]
)
def test_ranks_that_disagree_all_raise(dataset, how):
    shown = {"listing": ("'examples': 12", "'examples': 11"), "seed": ("'seed': 0", "'seed': 1")}
    for message in run_ranks(3, _disagree, dataset, how):
        assert "ranks see different listings or settings" in message and "rank 2 has" in message
        assert all(part in message for part in shown.get(how[0], ["'batch_size': 2"]))


def _resume_on_one_rank(rank):
    loader = cp.Loader(numbers())
    if rank == 0:
        loader.load_state_dict(loader.state_dict() | {"position": 4})
    with pytest.raises(cp.UsageError) as raised:
        next(iter(loader))
    return str(raised.value)


def test_a_state_that_only_one_rank_loaded_is_refused():
    for message in run_ranks(2, _resume_on_one_rank):
        assert "epoch 0, position 4" in message and "epoch 0, position 0" in message


def _one_rank_alone(rank, dataset):
    shard.AGREEMENT_TIMEOUT_SECONDS = 0.2
    sharded, other = scored(dataset), numbers(5)
    if rank == 0:
        with warnings.catch_warnings():
            warnings.simplefilter("error", cp.ClipPipesWarning)
            alone = cp.Loader(scored(dataset, world_size=1), num_workers=1)
            assert dataclasses.asdict(score(alone)) == expected_scores()
        with (
            pytest.warns(cp.ClipPipesWarning, match="only 1 of 2 ranks began.*world_size=1"),
            pytest.raises(cp.DatasetError, match=r"only 1 of 2 ranks called compute.*saw 6 of 12"),
        ):
            score(sharded, timeout_seconds=0.1)
        with pytest.warns(cp.ClipPipesWarning), pytest.raises(cp.DatasetError, match="saw 0 of 5"):
            list(other), cp.Accuracy(other, timeout_seconds=0).compute()
    dist.barrier()
    # Neither of those leaves anything that a later pipe or evaluation could mistake for its own.
    accuracy = cp.Accuracy(sharded)
    for batch in sharded:
        accuracy.update(torch.eye(9)[batch["label"]], batch)
    assert accuracy.compute().video_top1 == 1
    assert rank or accuracy.compute().videos == 12
    assert len(list(numbers(9))) == 2
    del other


def test_a_rank_that_runs_alone_never_hangs(dataset):
    assert run_ranks(2, _one_rank_alone, dataset) == [None, None]


def _overlap(rank):
    pipe = (
        cp.Pipe([{"index": n, "label": 0, "valid": True} for n in range(12)])
        .shuffle_epochs()
        .batch(6)
        .shard()
    )
    next(iter(pipe))  # Ranks compare their epochs in the first pass.
    pipe.set_epoch(rank)
    accuracy = cp.Accuracy(pipe)
    for rows in pipe:
        accuracy.update(torch.ones(6, 2), torch.utils.data.default_collate(rows))
    with pytest.raises(cp.DatasetError) as raised:
        accuracy.compute()
    return str(raised.value)


def test_videos_that_come_on_two_ranks_raise():
    assert all("were scored on more than one rank" in message for message in run_ranks(2, _overlap))


def _after_rank_0_exits(rank, dataset):
    if rank:
        with pytest.warns(cp.ClipPipesWarning), pytest.raises(cp.DatasetError, match="before rank 0 exited"):
            score(scored(dataset))


def test_losing_the_store_ends_the_wait(dataset):
    assert run_ranks(2, _after_rank_0_exits, dataset) == [None, None]


def _late_group(_, small, skipping):
    with pytest.raises(cp.UsageError, match="too small for one step"):
        list(cp.Loader(small))
    with pytest.raises(cp.UsageError, match="out of step"):
        list(cp.Loader(skipping, num_workers=1))
    loader = cp.Loader(numbers(), num_workers=1)
    list(loader)
    before = resources()
    steps = sum(1 for _ in range(5) for _ in loader)
    flat = resources() == before
    dist.barrier()  # A rank that exits closes the others' sockets.
    return steps, flat


def test_checks_hold_for_a_group_made_after_the_pipe_and_passes_leak_nothing(dataset):
    assert run_ranks(2, _late_group, numbers(3), train(dataset, on_error="skip")) == [(25, True)] * 2
