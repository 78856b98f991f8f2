"""Pipelines made of release 0.1.0's public names, and what is recorded of them."""

import dataclasses
import importlib
import inspect
import json
import random
from itertools import islice
from pathlib import Path

import fsspec
import numpy as np
import torch
import typer

import clippipes as cp
from clippipes import recipes
from clippipes.cli import app

STORED = Path(__file__).parent / "0.1.0"
CLIP = {"num_frames": 2, "stride": 3, "size": 16}
ROWS = [{"n": n, "label": n * n % 5, "valid": True} for n in range(23)]
PREPARED = ("files", "tar", "hdf5")


def videos(root, name="videos"):
    return cp.list_videos(root / name)


def clips(root, name="videos"):
    return videos(root, name).shuffle_epochs(3).sample_clips(cp.RandomClips(2, stride=2), seed=4)


def decoded(root, sampler, spatial):
    return videos(root).sample_clips(sampler, seed=5).shard().decode_clips(spatial)


def dim(view):
    return view * (torch.rand(()) + random.random() + np.random.random()) / 3


def is_odd(row):
    return row["n"] % 2


def relabelled(video):
    return dataclasses.replace(video, label=1 - video.label)


CASES = {
    "kinetics_train": lambda root: recipes.kinetics_train(
        root / "videos", batch_size=2, flip=True, clips_per_video=2, seed=7, **CLIP
    ),
    "kinetics_train, a rank": lambda root: recipes.kinetics_train(
        root / "videos", batch_size=1, rank=1, world_size=2, transform=dim, **CLIP
    ),
    "kinetics_eval": lambda root: recipes.kinetics_eval(
        root / "videos", batch_size=4, clips_per_video=2, crops=1, **CLIP
    ),
    "balanced_batches": lambda root: recipes.balanced_batches(
        root / "videos", classes_per_batch=2, examples_per_class=4, num_batches=2, seed=2, **CLIP
    ),
    "qmnist_digits": lambda root: recipes.qmnist_digits(root / "digits", batch_size=5, seed=1),
    "qmnist_digits, balanced": lambda root: recipes.qmnist_digits(
        root / "digits", classes_per_batch=2, examples_per_class=2, key="writer"
    ),
    "stand-ins": lambda root: recipes.kinetics_train(root / "broken.csv", batch_size=2, **CLIP),
    "stand-ins by key": lambda root: recipes.balanced_batches(
        root / "broken.csv", classes_per_batch=2, examples_per_class=2, key="actor", num_batches=3, **CLIP
    ),
    "stand-ins after map": lambda root: recipes.kinetics_train(
        videos(root, "broken.csv").filter(lambda v: v.index != 1).map(relabelled), batch_size=2, **CLIP
    ),
    "segments": lambda root: recipes.kinetics_train(root / "segments.csv", batch_size=1, **CLIP),
    "skip": lambda root: clips(root, "broken.csv").decode_clips(cp.Resize(8), on_error="skip").batch(2),
    "mark": lambda root: clips(root, "broken.csv").batch(3).decode_clips(cp.Resize((8, 8)), on_error="mark"),
    "shard last": lambda root: (
        clips(root).decode_clips(cp.RandomCrop(16)).batch(2).shard(rank=1, world_size=2, tail="pad")
    ),
    "batch last": lambda root: (
        clips(root).shard(rank=1, world_size=2).read_ranges().decode_clips(cp.RandomCrop(16)).batch(2)
    ),
    "weighted clips": lambda root: (
        clips(root).sample_weighted(weights=[1, 4], num_samples=8).decode_clips(cp.RandomCrop(16))
    ),
    "UniformClips": lambda root: decoded(root, cp.UniformClips(3, stride=4, cover_end=True), cp.Resize(12)),
    "SpacedClips": lambda root: decoded(root, cp.SpacedClips(2, fps=7), cp.ThreeCrop(16, resize=24)),
    "SegmentFrames": lambda root: decoded(root, cp.SegmentFrames(3), cp.RandomCrop(20, flip=True)),
    "WholeVideo": lambda root: decoded(root, cp.WholeVideo(3), cp.CenterCrop(16, resize=24)),
    "FrameNumbers": lambda root: decoded(
        root, cp.FrameNumbers([30, 2], short="loop"), cp.RandomResizedCrop(16, interpolation="bicubic")
    ),
    "keyframes": lambda root: decoded(root, cp.RandomClips(2, duration=0.2, on_keyframes=True), None),
    "list": lambda root: cp.Pipe(ROWS).shuffle_epochs(9).filter(is_odd).map(dict).batch(3),
    "list of videos": lambda root: cp.Pipe(list(videos(root))).shuffle_epochs(),
    "shuffled batches": lambda root: cp.Pipe(ROWS).batch(4).shuffle_epochs(1).shard(rank=0, world_size=2),
    "batch_by_class": lambda root: cp.Pipe(ROWS).shuffle_epochs().batch_by_class(2, 3, seed=8),
    "distinct_across_ranks": lambda root: (
        cp.Pipe(ROWS).batch_by_class(1, 3, distinct_across_ranks=True).shard(rank=1, world_size=2)
    ),
    "sample_weighted": lambda root: cp.Pipe(ROWS).sample_weighted(power=0.3, seed=6).batch(4),
    "bucket_by_class": lambda root: cp.Pipe(ROWS).shuffle_epochs().bucket_by_class(2, 2).shard(),
    "late filter": lambda root: cp.Pipe(ROWS).shuffle_epochs().shard().filter(is_odd),
    "wrapper": lambda root: cp.Pipe(cp.Pipe(ROWS).shuffle_epochs().batch(2).unbatch()).batch(5),
    "records": lambda root: (
        cp.list_tfrecords(root / "records").batch_by_class(2, 2).shard().parse_records(bytes.decode)
    ),
    "ranges": lambda root: _ranges(),
}
"""Each takes a folder like `STORED`."""


def _ranges():
    """A checkpoint hashes the URLs, so they must not depend on where the checkout is."""
    url = "memory://released/segments.csv"
    fsspec.filesystem("memory").pipe_file(url, (STORED / "segments.csv").read_bytes())
    return cp.Pipe([(url, n, 9) for n in range(4)]).read_ranges()


def checkpoint(pipe):
    """The state after the first step of epoch 2."""
    loader = cp.Loader(pipe)
    loader.set_epoch(2)
    assert len(list(islice(loader, 1))) == 1
    return json.loads(json.dumps(loader.state_dict()))


def after(pipe, state):
    """The rest of the state's epoch, and the first steps of the next."""
    loader = cp.Loader(pipe)
    loader.load_state_dict(state)
    return record([*loader, *islice(loader, 2)])


def record(items):
    """What must stay exactly the same, and a summary of the pixels, which may round differently."""
    pixels = []

    def plain(item):
        if dataclasses.is_dataclass(item):
            return {"index": item.index, "label": item.label}
        if isinstance(item, dict):
            if "video" in item:
                views = item["video"].values() if isinstance(item["video"], dict) else [item["video"]]
                pixels.extend(level for view in views for level in where_from(view))
            return {key: shown(key, value) for key, value in item.items()}
        if isinstance(item, list):
            return [plain(part) for part in item]
        return item.hex() if isinstance(item, bytes) else item

    def shown(key, value):
        if isinstance(value, dict):
            return {name: shown(key, view) for name, view in value.items()}
        if key in ("video", "image"):
            return [*value.shape, str(value.dtype)]
        if key == "path":
            return [Path(path).name for path in np.ravel(value)]
        return value.double().round(decimals=4).flatten().tolist() if torch.is_tensor(value) else value

    return {"items": plain(list(items)), "pixels": pixels}


def where_from(video):
    """Each channel's mean in the top left and bottom right quarters of each clip's last frame.

    The videos' red rises with the column, green with the row and blue with the frame number.
    """
    channels_first = video.shape[-3] != 3 or video.shape[-4] == 3 != video.shape[-3]
    last = (video.select(-3, -1) if channels_first else video.select(-4, -1)).float()
    rows, columns = (side // 2 for side in last.shape[-2:])
    corners = last[..., :rows, :columns], last[..., rows:, columns:]
    return torch.stack([corner.mean((-2, -1)) for corner in corners], -1).round().int().flatten().tolist()


def read_whole(source, **options):
    """Everything that a stored dataset gives."""
    pipe = cp.list_videos(source, **options)
    whole = pipe.sample_clips(cp.WholeVideo(4)).read_ranges().decode_clips(on_error="mark")
    return {"classes": pipe.classes, **record(whole), "scans": whole.stats().get("scans", 0)}


MODULES = [
    "clippipes",
    "clippipes.recipes",
    "clippipes.testing",
    "clippipes.compat.pytorchvideo.data",
    "clippipes.compat.pytorchvideo.transforms",
    "clippipes.compat.pytorchvideo.transforms.functional",
]


def public_names():
    """For each public name and member, its parameters as "name", "name=default" or "*, name=default"."""
    found = {}
    for module in map(importlib.import_module, MODULES):
        own = [n for n, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__]
        for name in getattr(module, "__all__", own):
            value = getattr(module, name)
            found[f"{module.__name__}.{name}"] = parameters(value)
            for base in value.__mro__ if inspect.isclass(value) else ():
                for member in vars(base) if base.__module__.startswith("clippipes") else ():
                    found[f"{module.__name__}.{name}.{member}"] = parameters(getattr(value, member))
    return {name: listed for name, listed in sorted(found.items()) if "._" not in name}


def parameters(value):
    try:
        listed = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return []
    return [
        f"{'*, ' * (p.kind == p.KEYWORD_ONLY)}{p.name}{'' if p.default is p.empty else f'={plain_repr(p)}'}"
        for p in listed
        if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
    ]


def plain_repr(parameter):
    return repr(parameter.default).partition(" at 0x")[0]


def flags():
    commands = typer.main.get_command(app).commands
    return {
        name: sorted(f"{flag}={p.default!r}" for p in command.params for flag in p.opts)
        for name, command in commands.items()
    }
