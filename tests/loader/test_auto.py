"""`num_workers="auto"`, on a machine whose cores are faked."""

import multiprocessing
import random
import shutil
import sqlite3
import warnings
import zipfile
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch

import clippipes as cp
from clippipes.runtime import choice
from clippipes.runtime.user_state import user_state
from tests.loader.tools import noisy, numbers, summary, train

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.fixture
def machine(monkeypatch):
    def fake(cores, shared_bytes=1 << 40):
        monkeypatch.setattr(choice, "usable_cores", lambda: cores)
        monkeypatch.setattr(
            shutil, "disk_usage", lambda _: SimpleNamespace(free=shared_bytes, total=shared_bytes)
        )

    fake(5)
    return fake


@pytest.mark.parametrize(
    ("cores", "plain", "transformed"), [(1, 0, 0), (2, 0, 0), (4, 0, 3), (5, 2, 4), (12, 4, 11), (28, 10, 12)]
)
def test_the_workers_follow_the_cores(dataset, machine, cores, plain, transformed):
    machine(cores)
    loaders = [cp.Loader(train(dataset, batch_size=1, transform=fn)) for fn in (None, noisy)]
    assert [loader.num_workers for loader in loaders] == [plain, transformed]
    assert str(loaders[0]).startswith(f"Loader(num_workers={plain}), since ") and f"{cores} core" in str(
        loaders[0]
    )


def test_it_stays_in_the_process_where_workers_cannot_serve(dataset, machine, monkeypatch):
    def reason(pipe):
        loader = cp.Loader(pipe)
        assert loader.num_workers == 0
        return str(loader)

    machine(16)
    assert "stream" in reason(train(dataset, on_error="skip"))
    assert "decodes no clips" in reason(numbers())
    assert "threads=" in reason(train(dataset, threads=2))
    assert "memory://" in reason(train(cp.testing.write_dataset("memory://auto") and "memory://auto"))
    with monkeypatch.context() as patch:
        patch.setattr("clippipes.stages.decode_clips.check_hwaccel", lambda _: None)
        assert "NVDEC" in reason(train(dataset, hwaccel="cuda"))
        patch.setattr(multiprocessing, "parent_process", lambda: None)
        patch.setattr(multiprocessing, "get_start_method", lambda allow_none: "spawn")
        assert "runs the script again" in reason(train(dataset))
        assert cp.Loader(train(dataset), multiprocessing_context="spawn").num_workers == 6
    usual = cp.recipes.kinetics_train(dataset, batch_size=2)
    machine(16, 32 << 20)
    assert "--shm-size" in reason(usual)
    machine(16, 100 << 20)
    assert cp.Loader(usual).num_workers == 3


@pytest.mark.parametrize(("transform", "count"), [(None, 2), (noisy, 4)])
def test_the_batches_are_the_same_and_the_workers_persist(dataset, machine, transform, count):
    videos = cp.list_videos(dataset).filter(lambda video: True)
    pipe = train(videos, transform=transform, augment=cp.RandAugment())
    in_process, loader = (
        cp.Loader(pipe, num_workers=0),
        cp.Loader(pipe, persistent_workers=transform and True),
    )
    others, workers = set(psutil.Process().children()), []
    with warnings.catch_warnings(action="error", category=cp.ClipPipesWarning):
        for _ in range(3):
            assert summary(loader) == summary(in_process)
            workers.append({own for own in psutil.Process().children() if own not in others})
    assert workers[0] == workers[2] and len(workers[0]) >= loader.num_workers == count
    running = len(multiprocessing.active_children())
    del loader
    assert len(multiprocessing.active_children()) == running - count


class Scale:
    def __init__(self):
        self.factor, self.steps = 1, 0

    def __call__(self, view):
        return self.scaled(view)

    def scaled(self, view):
        return view.float() * self.factor


class Module(Scale, torch.nn.Module):
    def __init__(self):
        torch.nn.Module.__init__(self)
        self.register_buffer("factor", torch.ones(()))


SETTINGS = {"factor": 1}


def scheduled(make):
    """A transform, and a function with which the loop changes it."""
    if make == "global":
        SETTINGS["factor"] = 1
        return lambda view: view.float() * SETTINGS["factor"], partial(SETTINGS.__setitem__, "factor")
    own = Module() if make == "module" else Scale()
    change = own.factor.fill_ if make == "module" else partial(setattr, own, "factor")
    return own.scaled if make == "method" else own, change


@pytest.mark.parametrize("make", ["object", "method", "module", "global"])
def test_a_transform_that_the_loop_changes_is_followed(dataset, machine, make):
    def run(workers):
        transform, change = scheduled(make)
        loader = cp.Loader(train(dataset, batch_size=4, transform=transform), num_workers=workers)
        found = summary(loader)
        change(2)
        found, between = found + summary(loader), loader.num_workers
        for step, batch in enumerate(loader):
            found += summary([batch])
            change(3 + step)
        return found, (between, loader.num_workers)

    with pytest.warns(cp.ClipPipesWarning, match="the loop changes"):
        assert run("auto") == (run(0)[0], (3, 0))


def test_any_change_between_epochs_reaches_the_workers(dataset, machine):
    labels = np.zeros(100_000, int)
    loader = cp.Loader(train(dataset).map(lambda batch: labels[batch["video_index"] + 1].tolist()))
    for epoch in range(2):
        labels[1:13] = epoch
        assert list(loader) == [[epoch] * 2] * 6 and loader.num_workers == 2


@dataclass(slots=True)
class Slots:
    training: bool = False
    other: bool = True


def test_a_flag_in_a_slot_and_a_tensors_data_are_watched():
    settings, weight = Slots(), torch.ones(2)
    code = [lambda: (settings.other, settings.training, weight, False)]
    before = user_state(code)
    settings.training = True
    assert before != (before := user_state(code))
    weight.data.mul_(2)
    assert before != user_state(code) == user_state(code)


def test_what_has_a_position_is_not_shared_with_workers(dataset, machine, tmp_path):
    with (
        zipfile.ZipFile(tmp_path / "a.zip", "w") as archive,
        closing(sqlite3.connect(":memory:")) as database,
    ):
        for held, name in [(archive, "open file"), (database, "connection"), (cycle("ab"), "iterator")]:
            loader = cp.Loader(train(dataset, transform=lambda view, held=held: view))
            assert loader.num_workers == 0 and name in str(loader)


def test_a_change_that_the_function_cannot_see_keeps_the_workers(dataset, machine):
    loader = cp.Loader(train(dataset, transform=(scale := Scale()).scaled))
    for _ in loader:
        scale.steps += 1
    assert loader.num_workers == 4


def _stateful(kind):
    generator, seen = np.random.default_rng(0), []
    return {
        "generator": lambda batch: batch | {"n": generator.random()},
        "list": lambda batch: seen.append(1) or batch | {"n": len(seen)},
        "unseeded": lambda batch: batch | {"n": random.random()},
        "unpicklable": lambda batch: batch | {"n": _stateful.__code__},
    }[kind]


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        *((kind, "keeps state") for kind in ("generator", "list")),
        ("unseeded", "no seed="),
        ("unpicklable", "pickle"),
    ],
)
def test_a_function_that_workers_would_change_runs_in_the_process(dataset, machine, kind, reason):
    def run(workers):
        random.seed(0)
        loader = cp.Loader(train(dataset).map(_stateful(kind)), num_workers=workers)
        return summary(loader) + summary(loader)

    with pytest.warns(cp.ClipPipesWarning, match=f"without workers.*{reason}") as caught:
        assert run("auto") == run(0)
    assert sum(own.category is cp.ClipPipesWarning for own in caught) == 1


def test_full_shared_memory_costs_only_the_workers(dataset, machine, monkeypatch):
    def full(size):
        raise RuntimeError(
            "unable to allocate shared memory(shm) for file </torch_1>: No space left on device"
        )

    monkeypatch.setattr(torch.UntypedStorage, "_new_shared", full)
    with pytest.warns(cp.ClipPipesWarning, match="/dev/shm is full"):
        assert summary(cp.Loader(train(dataset))) == summary(train(dataset))


def test_the_users_own_error_is_raised_as_it_is(dataset, machine):
    loader = cp.Loader(train(dataset, transform=lambda view: 1 / 0))
    with pytest.raises(ZeroDivisionError, match=r"^division"):
        list(loader)
    assert loader.num_workers == 4
