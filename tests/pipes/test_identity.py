"""A checkpoint loads only into the pipeline that wrote it, however it was stored."""

import json
from argparse import Namespace

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.utils.data import Subset, TensorDataset

import clippipes as cp
from tests.loader.tools import resumed, state_after
from tests.released import cases, composed

pytestmark = pytest.mark.filterwarnings("ignore:.*(replays|single process|cannot read)")


class Turned(cp.Plan):
    def __init__(self, **attributes):
        vars(self).update(attributes)

    def items(self, positions, run):
        return self.parent.items(positions, run)


def numbers():
    return cp.Pipe(range(12))


def stream():
    return cp.Pipe(dict.fromkeys(range(12)).keys())


def tensors():
    return TensorDataset(torch.arange(12))


DIFFERENT = {
    "a late filter": lambda other: (lambda p: p.filter(bool) if other else p)(cp.mix([numbers()])).batch(2),
    "a filter of a stream": lambda other: stream().filter(bool) if other else stream(),
    "the batches that a filter sees": lambda other: numbers().batch(2 + other).filter(bool),
    "the seed before a filter": lambda other: numbers().map(abs, seed=int(other)).filter(bool),
    "a numpy seed": lambda other: numbers().then(Turned(seed=np.int64(other))),
    "a Plan's array": lambda other: numbers().then(Turned(_order=np.roll(np.arange(12), other))),
    "a Plan's dict": lambda other: numbers().then(Turned(weights={(0, 1): [0.5, other]})),
    "a Plan's generator": lambda other: numbers().then(Turned(chance=np.random.default_rng(int(other)))),
    "a Plan's options": lambda other: numbers().then(Turned(options=Namespace(seed=other, started=object()))),
    "torch's shuffle": lambda other: cp.Pipe(numbers().shuffle(buffer_size=2 + other)),
    "a list of objects": lambda other: cp.Pipe([Namespace(n=n + other) for n in range(3)]),
    "an array": lambda other: cp.Pipe(np.arange(12)[:: 1 - 2 * other]),
    "a tensor": lambda other: cp.Pipe(torch.arange(12.0).roll(int(other))),
    "a list of arrays": lambda other: cp.Pipe(list(np.eye(12)[:: 1 - 2 * other])),
    "a dataset's subset": lambda other: cp.Pipe(Subset(tensors(), [0, 1, 2 + other])),
    "a wrapped pipe": lambda other: cp.Pipe(Subset(numbers().shuffle_epochs(int(other)), [0, 1, 2])),
}


@pytest.mark.parametrize("name", DIFFERENT)
def test_a_state_tells_pipelines_apart_by(name):
    build = DIFFERENT[name]
    for own in (False, True):
        state = json.loads(json.dumps(state_after(build(own), 1)))
        assert repr(list(resumed(build(own), state))) == repr(list(build(own))[1:])
        with pytest.raises(cp.CheckpointError, match="from another run"):
            resumed(build(not own), state)


def test_a_plans_caches_and_the_order_of_its_keys_do_not_count():
    class Caching(Turned):
        def items(self, positions, run):
            self.epoch = run.epoch
            return super().items(positions, run)

    (cyclic := {}).update(a=1, own=cyclic)
    state = state_after(numbers().then(Caching(weights={"a": 1, "b": 2}, graph=cyclic)), 10)
    assert list(resumed(numbers().then(Caching(weights={"b": 2, "a": 1}, graph=cyclic)), state)) == [10, 11]


def through_dcp(state, pipe, folder):
    dcp.save({"loader": state}, checkpoint_id=folder, no_dist=True)
    dcp.load({"loader": (loader := cp.Loader(pipe))}, checkpoint_id=folder, no_dist=True)
    return loader


def test_distributed_checkpoint_shows_a_stage_that_was_removed(tmp_path):
    with pytest.raises(
        cp.CheckpointError, match="stages 'Pipe, shuffle_epochs', and this pipeline has 'Pipe'"
    ):
        through_dcp(state_after(numbers().shuffle_epochs(), 2), numbers(), tmp_path)


@pytest.mark.parametrize(
    "name", ["mix", "filter after mix", "Plan", "flat_map after shard", "buckets in step"]
)
def test_distributed_checkpoint_restores_a_state_of_either_version_whole(name, tmp_path):
    released = json.loads((composed.STORED / "runs.json").read_text())[name]["state"]
    today = cases.checkpoint(composed.CASES[name](cases.STORED))
    for state in (released, today):
        loader = through_dcp(state, composed.CASES[name](cases.STORED), tmp_path / str(state["version"]))
        assert loader.state_dict() == today
