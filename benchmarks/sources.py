"""Large manifests, folders of frames, and Parquet shards."""

import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from PIL import Image

import clippipes as cp
from benchmarks import footage
from benchmarks.harness import Remote

MANIFESTS = {
    "10,000,000 rows.csv": (
        "path,label\n",
        10**7,
        "videos/class_{1:03d}/clip_{0:09d}_000010_000020.mp4,{1}\n",
    ),
    "10,000,000 lines.txt": ("", 10**7, "videos/class_{1:03d}/clip_{0:09d}_000010_000020.mp4 {1}\n"),
    "1,000,000 captions.csv": (
        "path,label,caption\n",
        10**6,
        "videos/{0:09d}.mp4,{1}," + "A café, seen from afar. ".replace(",", "") * 5 + "{0}\n",
    ),
}


def list_manifest(path):
    """Seconds, and the rise in peak memory as a multiple of the file."""
    before, began = psutil.Process().memory_info().rss, time.perf_counter()
    cp.list_videos(path)
    rise = 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) - before
    return {"seconds": time.perf_counter() - began, "memory": rise / path.stat().st_size}


def manifests():
    for name, (header, count, line) in MANIFESTS.items():

        def write(path, header=header, count=count, line=line):
            with path.open("w") as file:
                file.write(header)
                file.writelines(line.format(n, n % 400) for n in range(count))

        (path := footage.made(name, write)).touch()
        for turn in ("first", "second"):
            with Remote(__name__) as process:
                yield (
                    f"{name}, {path.stat().st_size / 1e6:.0f} MB, {turn}",
                    process.call("list_manifest", path),
                )


def write_frames(root):
    for number, video in enumerate(footage.kinetics() * 4):
        (root / f"class/{number}").mkdir(parents=True)
        footage.ffmpeg("-i", video, "-frames:v", 100, "-q:v", 2, root / f"class/{number}/img_%05d.jpg")


def frame_folders():
    """Milliseconds of CPU for a clip of 16, on one thread."""
    from torchvision.io import decode_image
    from torchvision.transforms.v2.functional import resize

    torch.set_num_threads(1)
    options = {"frame_folders": True, "spatial": cp.Resize((224, 224)), "threads": 1, "batch_size": 4}
    pipe = cp.recipes.kinetics_train(footage.made("frames", write_frames), **options)
    batches = [
        [
            [str(Path(p, f"img_{n + 1:05d}.jpg")) for n in ns]
            for p, ns in zip(b["path"], b["frame_indices"].tolist(), strict=True)
        ]
        for b in pipe
    ]

    def pillow(paths):
        images = [np.asarray(Image.open(path).resize((224, 224), Image.BILINEAR)) for path in paths]
        return torch.from_numpy(np.stack(images))

    def torchvision(paths):
        return torch.stack([resize(decode_image(path), [224, 224]).permute(1, 2, 0) for path in paths])

    def through(read):
        return lambda: (torch.stack([read(clip) for clip in batch]) for batch in batches)

    sides = {"clippipes": lambda: pipe, "Pillow": through(pillow), "torchvision": through(torchvision)}
    times = {name: [] for name in sides}
    for _ in range(9):
        for name, epoch in sides.items():
            began = time.process_time()
            count = sum(4 for _ in epoch())
            times[name].append(1000 * (time.process_time() - began) / count)
    return {name: np.median(own) for name, own in times.items()}


def parquet_bytes():
    """What a listing and one clip read of a shard of 16 videos in row groups of 4."""
    from unittest import mock

    from clippipes.storage.store import Storage

    rows = [
        {"video": video.read_bytes() + bytes([n]), "label": 0}
        for n, video in enumerate(footage.kinetics() * 4)
    ]
    path = footage.made(
        "videos.parquet", lambda out: pq.write_table(pa.Table.from_pylist(rows), out, row_group_size=4)
    )
    path.touch()
    with mock.patch.object(Storage, "read_version", autospec=True, side_effect=Storage.read_version) as read:
        videos = cp.list_videos(path)
        listing = sum(call.args[3] - call.args[2] for call in read.call_args_list)
        list(videos.take(1).sample_clips(cp.RandomClips(16)).read_ranges().decode_clips())
        clip = sum(call.args[3] - call.args[2] for call in read.call_args_list) - listing
    return {
        "listing": listing,
        "one clip": clip,
        "row group": pq.read_metadata(path).row_group(0).column(0).total_compressed_size,
    }


def run():
    return {"frame folders": frame_folders(), "parquet": parquet_bytes(), **dict(manifests())}
