"""Large manifests, folders of frames, Parquet shards and zips."""

import csv
import random
import time
import zipfile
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


def list_manifest(path, options):
    """Seconds, and the rise in peak memory as a multiple of the file."""
    before, began = psutil.Process().memory_info().rss, time.perf_counter()
    videos = cp.list_videos(path, **options)
    rise = 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) - before
    return {
        "seconds": time.perf_counter() - began,
        "memory": rise / path.stat().st_size,
        "examples": len(videos),
    }


def write_panda(path):
    """Panda-70M's columns, as pandas writes them: five spans a row, with times that seldom repeat."""
    rng = random.Random(0)
    words = [
        "a",
        "man",
        "woman's",
        "dog",
        "is",
        "walking",
        "through",
        "the",
        "busy",
        "kitchen",
        "with",
        "friends",
    ]

    def clock(milliseconds):
        return f"0:{milliseconds // 60_000:02d}:{milliseconds % 60_000 / 1000:06.3f}"

    with path.open("w") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["videoID", "url", "timestamp", "caption", "matching_score"])
        for n in range(10**6):
            times = [*map(clock, sorted(rng.sample(range(1_800_000), 10)))]
            spans = [times[at : at + 2] for at in range(0, 10, 2)]
            captions = [" ".join(rng.choices(words, k=12)) + "." for _ in spans]
            scores = [rng.random() for _ in spans]
            writer.writerow(
                [f"v{n:010d}", f"https://example.invalid/watch?v=v{n:010d}", spans, captions, scores]
            )


def manifests():
    cases = {}
    for name, (header, count, line) in MANIFESTS.items():

        def write(path, header=header, count=count, line=line):
            with path.open("w") as file:
                file.write(header)
                file.writelines(line.format(n, n % 400) for n in range(count))

        cases[footage.made(name, write)] = {}
    cases[footage.made("1,000,000 rows of 5 spans.csv", write_panda)] = {"columns": {"span": "timestamp"}}
    for path, options in cases.items():
        path.touch()
        for turn in ("first", "second"):
            with Remote(__name__) as process:
                name = f"{path.name}, {path.stat().st_size / 1e6:.0f} MB, {turn}"
                yield name, process.call("list_manifest", path, options)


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


def zip_requests():
    """Requests to list a zip of 200 stored Kinetics clips on S3, and for each clip once it is indexed."""
    from clippipes.testing import local_s3

    def write(path):
        with zipfile.ZipFile(path, "w") as archive:
            for number, video in enumerate(footage.kinetics() * 50):
                archive.write(video, f"class/{number}.mp4")

    path = footage.made("videos.zip", write)
    with local_s3() as s3:
        url, options = s3.upload(path), {"storage_options": s3.storage_options}
        s3.reset_counts()
        cp.list_videos(url, **options)
        listing = s3.requests
        cp.build_index(url, index := f"{s3.bucket}/index.parquet", **options)
        clips = cp.list_videos(url, index=index, **options).sample_clips(cp.RandomClips(16, stride=4))
        s3.reset_counts()
        count = sum(1 for _ in clips.read_ranges().decode_clips())
        return {"listing": listing, "a clip": s3.requests / count}


def run():
    cases = {"frame folders": frame_folders, "parquet": parquet_bytes, "zip requests": zip_requests}
    return {name: case() for name, case in cases.items()} | dict(manifests())
