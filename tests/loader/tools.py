"""What the loader's and the distributed tests share."""

import hashlib
import json
import multiprocessing
import random
import shutil
import threading
import traceback
from contextlib import contextmanager
from itertools import islice

import numpy as np
import psutil
import pytest
import torch

import clippipes as cp
from clippipes import recipes
from clippipes.testing import read_stamps

# A forkserver that has imported these starts a process in milliseconds.
multiprocessing.set_forkserver_preload(["clippipes", "torchdata.stateful_dataloader", "pytest"])


def train(root, **options):
    """Whole frames, so that their stamps can be read."""
    defaults = {"batch_size": 2, "num_frames": 2, "stride": 2, "spatial": cp.Resize((16, 16))}
    return recipes.kinetics_train(root, **defaults | options)


def evaluation(root, **options):
    defaults = {"num_frames": 2, "stride": 2, "size": 16, "clips_per_video": 2, "crops": 1}
    return recipes.kinetics_eval(root, **defaults | options)


def numbers(count=23, batch_size=2, seed=0, **shard):
    """A pipe with no videos, for what concerns only the order."""
    drop = shard.get("tail", "drop") == "drop"
    return cp.Pipe(range(count)).shuffle_epochs(seed).batch(batch_size, drop_last=drop).shard(**shard)


def shown(batch):
    """The video that each sample's pixels come from."""
    return read_stamps(batch["video"].transpose(-4, -3))[0].flatten(1)[:, 0].tolist()


def summary(batches):
    """Everything in each batch, in a form that compares with ==."""
    return [
        {key: value.tolist() if isinstance(value, torch.Tensor) else value for key, value in batch.items()}
        | {"video": hashlib.sha256(batch["video"].numpy().tobytes()).hexdigest()}
        for batch in batches
    ]


def indices(summaries, *, valid=True):
    rows = (row for batch in summaries for row in zip(batch["video_index"], batch["valid"], strict=True))
    return [index for index, is_valid in rows if is_valid == valid]


def in_turn(ranks):
    """The ranks' batches in the order of the global sequence."""
    return [batch for step in zip(*ranks, strict=True) for batch in step]


def noisy(view):
    return view + torch.rand(()) + random.random() + np.random.random()


def damaged(dataset, folder, videos):
    """A copy of the dataset in which the numbered videos are garbage."""
    root = shutil.copytree(dataset, folder / "damaged")
    paths = sorted(root.rglob("*.mp4"))
    for number in videos:
        paths[number].write_bytes(b"not a video" * 20)
    return root, [str(paths[number]) for number in videos]


@contextmanager
def refused(match):
    """Also frees a DataLoader's iterator, which takes 5 s for each worker if left to the collector."""
    with pytest.raises(cp.UsageError, match=match) as raised:
        yield
    traceback.clear_frames(raised.tb)


def resources():
    """Use it in a process of its own: the suite's has servers and other tests' leftovers."""
    process = psutil.Process()
    return {
        "threads": {thread.name for thread in threading.enumerate()},
        "children": {child.pid for child in process.children()},
        "descriptors": process.num_fds(),
    }


LOGITS = np.random.default_rng(0).normal(size=(12, 3, 9)) + np.eye(9)[np.arange(12) // 4, None]
"""A model's answer for 3 views of each video in the dataset."""


MODEL_CLASSES = [f"class_{number:03d}" for number in range(9)]


def scored(root, **options):
    """An evaluation pipe with the classes of that model."""
    return evaluation(root, classes=MODEL_CLASSES, **options)


def logits_of(batch):
    return torch.from_numpy(LOGITS[shown(batch)])


def score(pipe, batches=None, **options):
    accuracy = cp.Accuracy(pipe, **options)
    for batch in pipe if batches is None else batches:
        accuracy.update(logits_of(batch), batch)
    return accuracy.compute()


def expected_scores(failed=()):
    kept = np.setdiff1d(np.arange(12), failed)
    clips, labels = LOGITS[kept], kept // 4
    videos = (np.exp(clips) / np.exp(clips).sum(-1, keepdims=True)).mean(1, keepdims=True)
    scores = {"videos": len(kept), "failed": len(failed)}
    for name, values in (("clip", clips), ("video", videos)):
        for k in (1, 5):
            scores[f"{name}_top{k}"] = (np.argsort(-values)[..., :k] == labels[:, None, None]).any(-1).mean()
    return scores


def state_after(pipe, steps, **options):
    loader = cp.Loader(pipe, **options)
    assert len(list(islice(loader, steps))) == steps
    return json.loads(json.dumps(loader.state_dict()))


def resumed(pipe, state, **options):
    loader = cp.Loader(pipe, **options)
    loader.load_state_dict(state)
    return loader
