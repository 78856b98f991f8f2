"""Pipelines made of the stages and sources that release 818ad67 added. It also wrote their inputs."""

from pathlib import Path

import numpy as np

import clippipes as cp
from clippipes import recipes
from tests.released.cases import CLIP, ROWS, clips, is_odd, videos

STORED = Path(__file__).parent / "818ad67"
SHAPES = [(2, 16, 24), (18, 16, 24)]
SOURCES = {"frames": {"frame_folders": True}, "shards": {}}


class Rotate(cp.Plan):
    def __init__(self, by):
        self.by = by

    def items(self, positions, run):
        return self.parent.items((positions + self.by) % len(self), run)


def twice(row):
    return [row, row | {"n": -row["n"]}]


def frames(root):
    return cp.list_videos(root.with_name(STORED.name) / "frames", frame_folders=True)


def shards(root):
    return cp.list_videos(root.with_name(STORED.name) / "shards")


def train(source, **options):
    return recipes.kinetics_train(source, batch_size=2, **CLIP, **options)


def buckets(source, **options):
    return source.batch_by_shape(SHAPES, [2, 1], seed=3, **options)


CASES = {
    "concat": lambda root: train(cp.concat([frames(root), videos(root)])),
    "mix": lambda root: train(cp.mix([shards(root), videos(root, "broken.csv")], [1, 3], seed=2)),
    "mix of clips": lambda root: (
        cp.mix([clips(root), clips(root, "broken.csv")], num_samples=9)
        .shard()
        .decode_clips(cp.RandomCrop(16), on_error="replace")
    ),
    "filter after mix": lambda root: cp.mix([cp.Pipe(ROWS), cp.Pipe(ROWS[:5])]).filter(is_odd).batch(2),
    "split": lambda root: train(videos(root, "broken.csv").split([6, 1], seed=1)[0]),
    "split, stratified": lambda root: cp.Pipe(ROWS).split([0.7, 0.3], stratify="label")[1].shuffle_epochs(),
    "split by group": lambda root: videos(root, "broken.csv").split([0.5, 0.5], by="actor")[0],
    "take": lambda root: train(videos(root, "broken.csv").take(6)),
    "buckets": lambda root: buckets(videos(root)).shard().decode_clips(on_error="replace").collate_clips(),
    "buckets in step": lambda root: (
        buckets(cp.concat([videos(root)] * 2), same_shape_across_ranks=True)
        .shard(rank=1, world_size=2)
        .decode_clips()
        .collate_clips()
    ),
    "views": lambda root: (
        videos(root)
        .sample_clips({"fast": cp.RandomClips(4), "slow": cp.RandomClips(2, stride=4)}, seed=1)
        .batch(2)
        .decode_clips(
            {"fast": cp.RandomCrop(16, flip=True), "slow": [cp.RandomResizedCrop(8)] * 2}, return_crops=True
        )
        .collate_clips()
    ),
    "uneven": lambda root: (
        videos(root)
        .sample_clips(cp.FramesAtRate(10))
        .batch(3)
        .decode_clips(cp.Resize(8))
        .collate_clips(uneven="pad")
    ),
    "frame folders": lambda root: train(frames(root), seed=5),
    "Parquet shards": lambda root: train(shards(root), seed=6),
    "captions": lambda root: recipes.captioned_clips(shards(root), batch_size=2, num_frames=2, size=16),
    "flat_map after shard": lambda root: (
        cp.Pipe(ROWS).shuffle_epochs().shard(rank=1, world_size=2, tail="pad").flat_map(twice, count=2)
    ),
    "Plan": lambda root: cp.Pipe(ROWS).then(Rotate(np.int64(4))).batch(4),
    "array": lambda root: cp.Pipe(np.arange(9)).shuffle_epochs().map(int),
}
"""Each takes a folder like `cases.STORED`, with this release's own beside it."""
