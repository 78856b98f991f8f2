"""Planning, start-up and memory for large datasets and long runs, and the speed of the digits recipe."""

import gc
import gzip
import os
import statistics
import threading
import time
import timeit

import numpy as np
import psutil
from torch.utils.data import DataLoader

import clippipes as cp
from benchmarks import footage
from benchmarks.harness import Remote

SMALL = {"batch_size": 8, "num_frames": 4, "stride": 1, "size": 32}


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def manifest(rows, classes=400):
    """A path list of distinct names, which links make a thousand real files answer to."""
    from clippipes.testing import write_video

    def tiny(root):
        (root / "files").mkdir(parents=True)
        write_video(root / "files/0.mp4")
        for number in range(1000):
            (root / f"folder_{number:04d}").symlink_to("files")
            (root / f"files/video_{number:020d}.mp4").symlink_to("0.mp4")

    lines = (f"folder_{n // 1000:04d}/video_{n % 1000:020d}.mp4 {n % classes}\n" for n in range(rows))
    footage.made("tiny", tiny)
    return str(footage.made(f"tiny/{rows}-{classes}.txt", lambda path: path.write_text("".join(lines))))


def start_up(source):
    def loader():
        return cp.Loader(
            cp.recipes.kinetics_train(source() if callable(source) else source, **SMALL), num_workers=2
        )

    def resume():
        resumed = loader()
        resumed.load_state_dict(state)
        next(iter(resumed))

    first, fresh = seconds(lambda: next(iter(loader()))), loader()
    state = fresh.state_dict() | {"position": len(fresh) * 9 // 10 * 8}
    return {"first batch s": first, "resume at 90% s": seconds(resume)}


def mixed_start_up(sources):
    def videos():
        pipes = [cp.list_videos(source) for source in sources]
        return cp.mix(pipes, weights=range(1, len(sources) + 1), labels="shared")

    return start_up(videos)


def own_stage(source):
    """The frames that one of 4 ranks decodes with 2 workers, with and without a stage after decoding."""
    decoded = (
        cp.list_videos(source).shuffle_epochs().sample_clips(cp.RandomClips(16, stride=4)).decode_clips()
    )
    found = {}
    for name, pipe in {"without": decoded, "with": decoded.map(dict)}.items():
        loader = cp.Loader(pipe.batch(2).shard(rank=1, world_size=4), num_workers=2)
        found[name] = {"batches": sum(1 for _ in loader), "frames decoded": loader.stats()["frames_decoded"]}
    return found


def worker_memory(source, method):
    loader = cp.Loader(
        cp.recipes.kinetics_train(source, **SMALL), num_workers=2, multiprocessing_context=method
    )
    batches = iter(loader)
    for _ in range(100):
        next(batches)
    return max(child.memory_full_info().uss for child in psutil.Process().children()) / 1e6


def planning(source):
    batches = cp.list_videos(source).shuffle_epochs().sample_clips(cp.RandomClips(16)).batch(8)
    shares = {f"1 of {size} ranks s": batches.shard(rank=0, world_size=size) for size in (1024, 1)}
    return {name: seconds(lambda p=pipe: sum(1 for _ in p)) for name, pipe in shares.items()}


def segments():
    """Seconds to find the frames and bytes of a clip in each of 3,240 segments of a 3-hour video."""
    from clippipes.clips.files import open_video

    def make(root):
        root.mkdir()
        footage.ffmpeg("-i", footage.kinetics()[0], "-vf", "scale=32:32", "-an", root / "short.mp4")
        footage.ffmpeg(
            "-stream_loop", -1, "-i", root / "short.mp4", "-t", 10_801, "-c", "copy", root / "long.mp4"
        )
        rows = (f"long.mp4,a,{n * 10 / 3:.2f},{n * 10 / 3 + 3:.2f}\n" for n in range(3240))
        (root / "segments.csv").write_text("path,label,start,end\n" + "".join(rows))

    def plan(**options):
        for clip in cp.list_videos(source, **options).sample_clips(cp.RandomClips(16, stride=4)):
            video = open_video(clip)
            video.ranges(clip.frames(video.table)[""])

    source = footage.made("3-hours", make) / "segments.csv"
    index = footage.index(source)
    return {"no index": seconds(plan), "index": seconds(lambda: plan(index=index))}


def balancing(source):
    from clippipes.sampling.balance import Rings, balanced

    def whole_epoch():
        rings = Rings.of(np.arange(1_000_000) % 100_000, seed=0)
        for slots in np.array_split(np.arange(250_000), 61):
            balanced(rings, slots, total=250_000, distinct=8, examples=4, seed=0, epoch=3)

    return {
        "every batch's members s": seconds(whole_epoch),
        "manifest to first batch s": seconds(lambda: next(iter(cp.list_videos(source).batch_by_class(8, 4)))),
    }


def many_epochs(source, workers):
    loader, process = (
        cp.Loader(cp.recipes.kinetics_train(source, **SMALL), num_workers=workers),
        psutil.Process(),
    )
    readings = {}
    for epoch in range(1, 201):
        for _ in loader:
            pass
        if epoch in (20, 200):
            time.sleep(0.2)  # Queues close on threads of their own.
            gc.collect()
            memory = process.memory_info().rss / 1e6
            readings[f"epoch {epoch}"] = {
                "MB": memory,
                "fds": process.num_fds(),
                "threads": threading.active_count(),
            }
    return readings


def digits():
    from torchvision.datasets import MNIST
    from torchvision.transforms import PILToTensor

    def unpack(root):
        (root / "MNIST/raw").mkdir(parents=True)
        for packed in footage.real_data().glob("digits/t10k-*.gz"):
            for split in ("t10k", "train"):
                (root / "MNIST/raw" / packed.stem.replace("t10k", split)).write_bytes(
                    gzip.decompress(packed.read_bytes())
                )

    root = footage.made("digits", unpack)
    loaders = {
        "clippipes": cp.Loader(cp.recipes.qmnist_digits(root / "MNIST/raw", split="test", batch_size=256)),
        **{
            f"torchvision, {n} workers": DataLoader(
                MNIST(root, train=False, transform=PILToTensor()),
                256,
                True,
                num_workers=n,
                persistent_workers=n > 0,
            )
            for n in (0, os.cpu_count())
        },
    }
    rounds = [
        {name: seconds(lambda it=it: sum(1 for _ in it)) for name, it in loaders.items()} for _ in range(9)
    ]
    return {name: len(loaders[name]) * 256 / statistics.median(r[name] for r in rounds) for name in loaders}


def counting():
    """What statistics cost a 16-frame clip: its clock readings and sums, timed on their own."""
    from clippipes.stats import Stats

    def one_clip():
        clip, run = Stats(), Stats()
        for name in range(8):
            with clip.timing(str(name)):
                pass
        for _ in range(150):
            clip["frames_decoded"] += 1
        for _ in range(32):
            time.perf_counter()
        run.add(clip.drain())

    return {"ms a clip": timeit.timeit(one_clip, number=1000)}


def run():
    def fresh(*call):
        with Remote("benchmarks.scale") as process:
            return process.call(*call)

    return {
        **{f"{rows:,} videos": fresh("start_up", manifest(rows)) for rows in (100_000, 1_000_000)},
        "a mix of 10 × 100,000": fresh("mixed_start_up", [manifest(100_000, 400 + n) for n in range(10)]),
        "a stage after decoding": fresh("own_stage", str(footage.dataset("256p", 64))),
        "private MB a worker": {
            f"{method}, {rows:,}": fresh("worker_memory", manifest(rows), method)
            for method in ("fork", "spawn")
            for rows in (1000, 1_000_000)
        },
        "planning 1,000,000": fresh("planning", manifest(1_000_000)),
        "balancing 1,000,000 in 100,000 classes": fresh("balancing", manifest(1_000_000, 100_000)),
        **{f"200 epochs, {n} workers": fresh("many_epochs", manifest(32, 4), n) for n in (0, 2)},
        "3,240 segments of a 3-hour video, s": fresh("segments"),
        "digits a second": fresh("digits"),
        "statistics": fresh("counting"),
    }
