"""Several views of a clip, frames at a rate from long videos, and planning shape buckets."""

import time
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import torch

import clippipes as cp
from benchmarks import contenders, footage
from benchmarks.cases import plan, training
from benchmarks.harness import Remote
from benchmarks.race import race, remote
from clippipes.formats.index_file import write_parquet
from clippipes.formats.index_rows import SCHEMA
from clippipes.storage.local import digest

VIEWS = {
    "global": [cp.RandomResizedCrop(224, scale=(0.4, 1))] * 2,
    "local": [cp.RandomResizedCrop(96, scale=(0.05, 0.4))] * 8,
}


def use_torchcodec_crops(videos):
    from torchcodec.decoders import VideoDecoder
    from torchvision.transforms import v2

    crops = [[v2.RandomResizedCrop(option.size, option.scale) for option in own] for own in VIEWS.values()]

    def views(video):
        decoder = VideoDecoder(video["path"], seek_mode="approximate", num_ffmpeg_threads=1)
        frames = decoder.get_frames_at(video["clips"][0]).data
        return [torch.stack([crop(frames) for crop in own]) for own in crops]

    contenders._epochs["TorchCodec"] = lambda: map(views, videos)  # Not even collated.
    contenders._torch_threads["TorchCodec"] = 1


epoch = contenders.epoch


def views():
    case = training(footage.dataset("256p", 12), 16, 4, batch_size=2)
    with remote("clippipes") as ours, Remote(__name__, ffmpeg_libraries=True) as theirs:
        for name, spatial in (("ten views", VIEWS), ("one view", VIEWS["global"][0])):
            ours.call("use_clippipes", name, case, {"spatial": spatial, "threads": 1}, {})
        theirs.call("use_torchcodec_crops", plan(case))
        return race({"ten views": (ours, 12), "one view": (ours, 12), "TorchCodec": (theirs, 12)}, case, 5)


def at_a_rate():
    case = training(footage.dataset("5 minutes", 1), 64, 1, batch_size=1) | {
        "sampler": cp.FramesAtRate(2, 64)
    }
    peers = {"TorchCodec": {"seek_mode": "approximate", "own_resize": False}, "decord": {"own_resize": True}}
    with ExitStack() as stack:
        entries = {name: (stack.enter_context(remote(name)), 1) for name in ("clippipes", *peers)}
        entries["clippipes"][0].call("use_clippipes", "clippipes", case, {"threads": 1}, {})
        for name, settings in peers.items():
            entries[name][0].call("use_peer", name, name, settings, "one thread", case, plan(case))
        return race(entries, case, 3)


def buckets(count=1_000_000):
    """Seconds from a listing with an index to the first batch."""
    random, names = np.random.default_rng(0), [f"{number}.mp4" for number in range(count)]
    sizes = {
        name: random.integers(*span, count)
        for name, span in {"num_frames": (10, 300), "width": (300, 1300), "height": (300, 1300)}.items()
    }
    known = {
        "name": names,
        "origin": list(map(digest, names)),
        **sizes,
        "fps": np.full(count, 30.0),
        "duration": sizes["num_frames"] / 30,
    }
    table = pa.table({f.name: known.get(f.name, pa.nulls(count, f.type)) for f in SCHEMA}, SCHEMA)
    index = footage.made("buckets.parquet", lambda path: write_parquet(path, iter(table.to_batches(50_000))))
    listed = footage.made("buckets.txt", lambda path: path.write_text("\n".join(names)))
    videos, began = cp.list_videos(listed, index=index), time.perf_counter()
    shapes = [
        (frames, height, 1312 - height) for frames in (9, 17, 33, 65, 129) for height in range(416, 897, 96)
    ]
    next(iter(videos.batch_by_shape(shapes, 4).shard()))
    return {"seconds": time.perf_counter() - began, "buckets": len(shapes)}


def run():
    return {"views": views(), "2 fps": at_a_rate(), "buckets": buckets()}
