import gc
import multiprocessing
import os
import pickle
import random
import signal
import subprocess
import sys
import threading
import time
from itertools import islice
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from torch.utils.data import DataLoader
from torch.utils.data.datapipes.iter import IterableWrapper

import clippipes as cp
from tests.distributed.launch import run_ranks
from tests.loader.tools import indices, noisy, numbers, refused, resources, shown, summary, train

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def epochs(loader, count=2):
    return [summary(loader) for _ in range(count)]


@pytest.fixture(scope="module")
def random_pipe(dataset):
    return train(dataset, spatial=cp.RandomResizedCrop(16, flip=True), transform=noisy)


@pytest.fixture(scope="module")
def truth(random_pipe):
    return epochs(cp.Loader(random_pipe))


@pytest.mark.parametrize(
    ("workers", "context", "persistent"),
    [(1, "fork", False), (3, "fork", True), (13, "fork", True), (2, "forkserver", False), (1, "spawn", True)],
)
def test_batches_are_the_same_for_any_workers(random_pipe, truth, workers, context, persistent):
    options = {"num_workers": workers, "multiprocessing_context": context, "persistent_workers": persistent}
    loader = cp.Loader(random_pipe, prefetch_factor=1 + workers % 3, pin_memory=True, **options)
    assert epochs(loader) == truth
    assert len(loader) == len(truth[0]) == 6


@pytest.mark.parametrize("threads", [1, 5])
def test_batches_are_the_same_for_any_threads(dataset, truth, threads):
    pipe = train(dataset, spatial=cp.RandomResizedCrop(16, flip=True), transform=noisy, threads=threads)
    assert epochs(cp.Loader(pipe)) == truth


@pytest.mark.parametrize(("workers", "context"), [(0, None), (2, "fork"), (2, "forkserver")])
def test_set_epoch_reaches_a_plain_dataloaders_persistent_workers(random_pipe, truth, workers, context):
    pipe = cp.Pipe(random_pipe)
    options = {"num_workers": workers, "multiprocessing_context": context, "persistent_workers": workers > 0}
    loader = DataLoader(pipe, batch_size=None, **options)
    for epoch in (1, 0, 1):
        pipe.set_epoch(epoch)
        assert summary(loader) == truth[epoch]


def test_each_epoch_and_seed_has_its_own_order_and_clips(dataset):
    loader = cp.Loader(train(dataset, batch_size=12))
    [first], [second], [other] = list(loader), list(loader), list(train(dataset, batch_size=12, seed=1))
    for batch in (first, second, other):
        assert shown(batch) == batch["video_index"].tolist()
        assert sorted(shown(batch)) == list(range(12))
    assert len({tuple(shown(batch)) for batch in (first, second, other)}) == 3
    clips = [
        batch["frame_indices"][batch["video_index"].argsort()].tolist() for batch in (first, second, other)
    ]
    assert clips[0] != clips[1] != clips[2] != clips[0]


def test_the_epoch_advances_only_when_exhausted():
    pipe = numbers()
    loader, first = cp.Loader(pipe), list(pipe)
    assert list(islice(loader, 3)) == first[:3]
    assert (list(loader), loader.epoch) == (first, 1)
    assert (pipe.epoch, list(cp.Loader(pipe))) == (0, first)
    pipe.set_epoch(5)
    assert (loader.epoch, list(loader), loader.epoch) == (5, list(pipe), 6)
    loader.set_epoch(0)
    assert list(loader) == first


def test_a_new_pass_ends_the_one_before():
    loader = cp.Loader(numbers(), num_workers=2, persistent_workers=True)
    stale = iter(loader)
    next(stale)
    assert list(loader) == list(numbers())
    assert (list(stale), loader.epoch) == ([], 1)


def test_a_loader_pickles_during_a_pass():
    loader = cp.Loader(numbers(), num_workers=1)
    batches = iter(loader)
    next(batches)
    assert list(pickle.loads(pickle.dumps(loader))) == list(numbers())


def _pid(_):
    return os.getpid()


def test_persistent_workers_live_until_closed_and_are_replaced_if_they_end():
    loader = cp.Loader(cp.Pipe(range(4)).map(_pid), num_workers=2, persistent_workers=True)
    pids = set(islice(loader, 4))  # As frameworks do, which stop at len().
    assert set(loader) == set(loader) == pids and len(pids) == 2
    worker = psutil.Process(min(pids))
    worker.send_signal(signal.SIGINT)
    assert set(loader) == pids
    worker.terminate()
    while worker.pid in {child.pid for child in multiprocessing.active_children()}:
        time.sleep(0.01)
    later = set(loader)
    loader.close()
    assert len(later - pids) == 2 and not any(map(psutil.pid_exists, pids | later))


def _draws(_=None):
    return torch.rand(()).item(), random.random(), np.random.random()


def _seed_everything():
    torch.manual_seed(1), random.seed(1), np.random.seed(1)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_transform_is_seeded_per_sample_and_leaves_the_loops_generators_alone(dataset, workers):
    _seed_everything()
    expected = [_draws() for _ in range(6)]
    _seed_everything()
    pipe = train(dataset, transform=lambda view: torch.tensor(_draws(), dtype=torch.float64).view(1, 3, 1, 1))
    loader = cp.Loader(pipe, num_workers=workers)
    steps = [(batch["video"].flatten().tolist(), _draws()) for batch in loader]
    assert [draws for _, draws in steps] == expected
    values = [value for values, _ in steps for value in values]
    values += [value for batch in loader for value in batch["video"].flatten().tolist()]
    assert len(set(values)) == 2 * 12 * 3


def test_a_random_map_in_workers_differs_by_worker_epoch_and_rank():
    def run(rank):
        torch.manual_seed(0)
        loader = cp.Loader(cp.Pipe(range(4)).shard(rank=rank, world_size=2).map(_draws), num_workers=2)
        return [value for _ in range(2) for draws in loader for value in draws]

    assert run(0) == run(0)
    assert len({*run(0), *run(1)}) == 2 * 2 * 2 * 3


def _left_early(_, dataset, workers, persistent):
    list(cp.Loader(train(dataset), num_workers=workers))  # What a process opens once, for good.
    gc.collect()
    before = resources()
    loader = cp.Loader(train(dataset, threads=2), num_workers=workers, persistent_workers=persistent)
    for _ in loader:
        during = resources()
        break
    _ = None
    after_break = resources()
    with pytest.raises(KeyError) as kept:
        for _ in loader:
            _ = None
            raise KeyError
    return before, during, after_break, kept and resources()


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_leaving_early_leaves_nothing_behind(dataset, workers, persistent):
    [(before, during, after_break, after_error)] = run_ranks(1, _left_early, dataset, workers, persistent)
    assert during != before == after_break == after_error


def _interrupted(_, dataset):
    """Ctrl-C as a terminal sends it, to the whole process group, while the loop waits for a batch."""
    os.setpgrp()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    list(cp.Loader(train(dataset), num_workers=1))
    before, outcomes = resources(), []
    for workers, persistent in ((0, False), (2, False), (2, True)):
        last = indices(summary(train(dataset)))[-1]
        armed = [True]

        def interrupt(batch, last=last, armed=armed):
            if armed and last in batch["video_index"]:
                os.killpg(0, signal.SIGINT)
                time.sleep(0.2)
            return batch["video_index"].tolist()

        loader = cp.Loader(train(dataset).map(interrupt), num_workers=workers, persistent_workers=persistent)
        seen = []
        with pytest.raises(KeyboardInterrupt) as kept:
            for batch in loader:
                seen += batch
        after = resources()
        armed.clear()
        loader.load_state_dict(loader.state_dict())
        outcomes.append((after, seen, [index for batch in loader for index in batch]))
        loader.close()
        del kept
    return before, outcomes


def test_ctrl_c_leaves_nothing_behind_and_the_loader_usable(dataset):
    [(before, outcomes)] = run_ranks(1, _interrupted, dataset)
    whole = indices(summary(train(dataset)))
    for after, seen, rest in outcomes:
        assert after == before
        # The signal may land between a batch's delivery and the loop's note of it.
        assert seen == whole[: len(seen)] and rest in (whole[len(seen) :], whole[len(seen) + 2 :])


def test_an_item_that_cannot_be_sent_is_an_error_and_not_a_hang():
    with pytest.raises(TypeError, match="cannot pickle 'generator'"):
        list(cp.Loader(cp.Pipe(range(4)).map(lambda n: (n for _ in ())), num_workers=1))


def test_a_killed_worker_is_an_error_and_not_a_hang():
    loader = cp.Loader(cp.Pipe(range(4)).map(lambda _: os.kill(os.getpid(), signal.SIGKILL)), num_workers=1)
    with pytest.raises(RuntimeError, match="DataLoader worker"):
        list(loader)


def _many_epochs(_, dataset, workers, persistent, count):
    pipe = train(sorted(dataset.rglob("*.mp4"))[:2], num_frames=1)
    loader = cp.Loader(pipe, num_workers=workers, persistent_workers=persistent)
    assert sum(1 for _ in range(3) for _ in loader) == 3
    gc.collect()
    before, memory = resources() | {"threads": None}, psutil.Process().memory_info().rss
    assert sum(1 for _ in range(count) for _ in loader) == count
    after, growth = resources() | {"threads": None}, psutil.Process().memory_info().rss - memory
    return before, after, threading.active_count(), growth


@pytest.mark.parametrize(("workers", "persistent", "count"), [(0, False, 200), (1, True, 50), (1, False, 8)])
def test_many_short_epochs_stay_flat(dataset, workers, persistent, count):
    [(before, after, threads, growth)] = run_ranks(1, _many_epochs, dataset, workers, persistent, count)
    assert after == before and threads < 8  # A head start has up to a few.
    assert growth < 16 << 20


@pytest.mark.parametrize("workers", [0, 2])
def test_stats_are_summed_over_workers(dataset, workers):
    loader = cp.Loader(train(dataset, transform=noisy), num_workers=workers)
    assert loader.stats() == {}
    epochs(loader)
    stats = loader.stats()
    assert (stats["batches"], stats["samples"], stats["frames_delivered"]) == (12, 24, 48)
    assert stats["frames_decoded"] >= 48 and stats["requests"] >= 24 and stats["bytes_read"] > 0
    assert all(stats[f"{stage}_seconds"] > 0 for stage in ("wait", "read", "decode", "transform", "collate"))


@pytest.mark.parametrize(
    "options",
    [{"num_workers": -1}, {"prefetch_factor": 0}, {"multiprocessing_context": "thread"}, {"normalize": True}],
)
def test_bad_options_are_refused_by_name(options):
    with pytest.raises(cp.UsageError, match=next(iter(options))):
        cp.Loader(numbers(), **options)


def plain(pipe, **options):
    return DataLoader(pipe, batch_size=None, **options)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("loader", [cp.Loader, plain])
def test_a_pipe_that_every_rank_would_run_whole_is_refused(monkeypatch, loader, workers):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    pipe = cp.Pipe(range(4))
    with refused(r"each of the 2 ranks would get all.*world_size=1"):
        list(loader(pipe, num_workers=workers))
    assert list(pipe) == list(loader(pipe.shard(world_size=1), num_workers=workers)) == [0, 1, 2, 3]


def test_workers_that_would_repeat_or_lose_items_are_refused():
    batches = cp.Pipe(range(8)).batch(2)
    with refused("each of the 2 workers would yield all"):
        list(plain(batches.unbatch(), num_workers=2))
    with refused(r"sharding_filter\(\) after shard"):
        list(plain(batches.shard().sharding_filter(), num_workers=2))
    pairs = cp.Pipe(range(3)).shard().zip(IterableWrapper(range(3)))
    with refused("not the source that is joined to it"):
        list(plain(pairs, num_workers=2))
    assert list(plain(cp.Pipe(pairs), num_workers=2)) == [[0, 0], [1, 1], [2, 2]]
    assert list(plain(batches.unbatch().shard(), num_workers=2)) == list(range(8))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_workers": 2},
        {"num_workers": 1, "persistent_workers": True},
        {"num_workers": 1, "multiprocessing_context": "forkserver"},
    ],
)
def test_a_dataloader_repeats_a_shuffled_epoch_only_when_told_to(options):
    pipe = numbers()
    loader, first = plain(pipe, **options), list(pipe)
    assert list(loader) == first
    with refused(r"repeat epoch 0.*set_epoch"):
        list(loader)
    pipe.set_epoch(0)
    assert list(loader) == list(pipe) == first


def test_a_dataloader_repeats_an_unshuffled_pipe():
    loader = plain(cp.Pipe(range(4)).shard())
    assert list(loader) == list(loader) == [0, 1, 2, 3]


def test_a_loop_that_stops_at_len_moves_on_to_the_next_epoch():
    loader, exhausted = cp.Loader(numbers()), cp.Loader(numbers())
    epochs = [list(exhausted), list(exhausted)]
    assert [list(islice(loader, len(loader))) for _ in range(2)] == epochs
    loader.set_epoch(1)
    assert list(loader) == epochs[1]


WITHOUT_DATAPIPES = """
import multiprocessing
import sys
from torch.utils.data import DataLoader, IterableDataset, IterDataPipe

for name in [name for name in sys.modules if name.startswith("torch.utils.data.datapipes")]:
    sys.modules[name] = None
import clippipes as cp
from tests.loader.tools import refused

multiprocessing.set_start_method("fork")
pipe = cp.Pipe(type("Numbers", (), {"__iter__": lambda _: iter(range(8))})())
assert isinstance(pipe, IterableDataset) and not isinstance(pipe, IterDataPipe)
assert list(cp.Loader(pipe, num_workers=2)) == list(range(8))
pipe = cp.Pipe(range(8)).shuffle_epochs().batch(2).shard()
loader = cp.Loader(pipe, num_workers=2, persistent_workers=True)
plain = DataLoader(pipe, batch_size=None, num_workers=2)
for epoch in range(2):
    pipe.set_epoch(epoch)
    assert list(loader) == list(plain) == list(pipe)
loader.close()
with refused("repeat epoch 1"):
    list(plain)
"""


def test_pipes_work_once_torch_has_removed_its_datapipes():
    subprocess.run([sys.executable, "-c", WITHOUT_DATAPIPES], check=True, cwd=Path(__file__).parents[2])
