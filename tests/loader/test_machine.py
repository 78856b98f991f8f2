"""A machine that is short of something says so."""

import errno
import os
import signal
import time

import psutil
import pytest
import torch

import clippipes as cp
from clippipes.process import usable_cores
from clippipes.runtime.device import _moved
from tests.loader.tools import train

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def test_a_worker_that_is_killed_during_a_step_is_named_at_the_next(dataset):
    before, loader = set(psutil.Process().children()), cp.Loader(train(dataset), num_workers=2)
    batches = iter(loader)
    next(batches)
    os.kill(min(child.pid for child in set(psutil.Process().children()) - before), signal.SIGKILL)
    time.sleep(0.3)
    with pytest.raises(cp.ClipPipesError, match=r"killed by SIGKILL.*out of memory"):
        list(batches)
    loader.load_state_dict(loader.state_dict())
    assert len(list(loader)) == 5


def test_full_shared_memory_says_what_workers_need(dataset, monkeypatch):
    def full(size):
        raise RuntimeError(
            "unable to allocate shared memory(shm) for file </torch_1_2_0>: No space left on device"
        )

    monkeypatch.setattr(torch.UntypedStorage, "_new_shared", full)
    with pytest.raises(cp.ClipPipesError, match=r"/dev/shm is full.*12 batches.*--shm-size"):
        list(cp.Loader(train(dataset), num_workers=2))


@pytest.mark.parametrize(
    ("target", "variable"),
    [
        ("clippipes.sources.videos.index.write_unpacked", "CLIPPIPES_CACHE_DIR"),
        ("clippipes.jobs.convert.encode", "TMPDIR"),
    ],
)
def test_a_full_folder_names_the_variable_that_moves_it(dataset, tmp_path, monkeypatch, target, variable):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    cp.build_index(dataset, tmp_path / "index", num_workers=0)
    monkeypatch.setattr(target, full)
    with pytest.raises(cp.StorageError, match=f"is full: .*{variable}"):
        cp.prepare(dataset, tmp_path / "out", index=tmp_path / "index", num_workers=2)


def test_lightnings_ranks_share_the_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(2))
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert usable_cores() == 1


def test_float64_is_narrowed_for_mps_alone(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, _: tensor)
    times = torch.zeros(2, dtype=torch.float64)
    assert [_moved(torch.device(name), times).dtype for name in ("mps", "cpu")] == [
        torch.float32,
        torch.float64,
    ]
