"""Start-up on tens of millions of captioned rows in Parquet shards, and on a scheduled mix."""

import shutil
import threading
import time
from itertools import islice

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

import clippipes as cp
from benchmarks import footage
from benchmarks.harness import Remote

SHARD_ROWS, FOLDERS = 1_000_000, 1000
KINDS = [(64, 96), (96, 64), (64, 64), (64, 112), (112, 64)]
LENGTHS = [9, 17, 33, 49, 65, 81]
SHAPES = [(length, height // 2, width // 2) for height, width in KINDS for length in LENGTHS]
COLUMNS = {"label": None, "width": "width", "height": "height", "fps": "fps", "num_frames": "frames"}


def videos(root):
    """Links let 30 real files answer to 70 million names, such as `s069/f999/video_00000000999.mp4`."""
    from clippipes.testing import write_video

    for folder in ("files", "folders"):
        (root / folder).mkdir(parents=True)
    for kind, (length, height, width) in enumerate(SHAPES):
        write_video(root / f"{kind}.mp4", size=(2 * height, 2 * width), num_frames=length, fps=30)
    for number in range(FOLDERS):
        (root / f"files/video_{number:011d}.mp4").symlink_to(f"../{number % len(SHAPES)}.mp4")
        (root / f"folders/f{number:03d}").symlink_to("../files")
    for shard in range(100):
        (root / f"s{shard:03d}").symlink_to("folders")


def write_shard(number, path):
    random, rows = np.random.default_rng(number), np.arange(SHARD_ROWS)
    words = pa.array(["".join(random.choice(list("etaoinshrdlu"), 3 + n % 6)) for n in range(5000)])
    frames, heights, widths = np.array(SHAPES)[rows % FOLDERS % len(SHAPES)].T
    columns = {
        "path": [
            f"s{number:03d}/f{row // FOLDERS:03d}/video_{row % FOLDERS:011d}.mp4" for row in range(SHARD_ROWS)
        ],
        "caption": pc.binary_join_element_wise(
            *(words.take(random.integers(0, 5000, SHARD_ROWS)) for _ in range(13)), " "
        ),
        "aesthetic": random.normal(5, 1, SHARD_ROWS).astype("f4"),
        "width": 2 * widths,
        "height": 2 * heights,
        "frames": frames,
        "fps": np.full(SHARD_ROWS, 30.0),
    }
    pyarrow.parquet.write_table(pa.table(columns), path)


def measured(work):
    """Its seconds, and the process's peak of memory that no file backs."""
    process, peak, done = psutil.Process(), [0], threading.Event()

    def watch():
        while not done.wait(0.02):
            memory = process.memory_info()
            peak[0] = max(peak[0], memory.rss - memory.shared)

    threading.Thread(target=watch).start()
    began = time.perf_counter()
    work()
    done.set()
    return {"s": time.perf_counter() - began, "private GB": peak[0] / 1e9}


def first_batch(pipe, share=0.0):
    loader = cp.Loader(pipe)
    if share:
        batch = pipe._stage.facts.batch_size
        loader.load_state_dict(loader.state_dict() | {"position": int(len(loader) * share) * batch})
    return list(islice(loader, 1))


def listing(shards):
    return measured(lambda: cp.list_videos(shards, columns=COLUMNS))


def restart(shards, share):
    def work():
        chosen = cp.list_videos(shards, columns=COLUMNS).filter(pc.field("aesthetic") > 5)
        first_batch(cp.recipes.captioned_clips(chosen, size=32), share)

    return measured(work)


def buckets(shards, least):
    def work():
        chosen = cp.list_videos(shards, columns=COLUMNS).filter(pc.field("aesthetic") > least)
        first_batch(chosen.batch_by_shape(SHAPES, 8).shard().read_ranges().decode_clips().collate_clips())

    return measured(work)


def scheduled(root, share):
    """Listing the sources is not timed."""
    names = [f"{root}/files/video_{number:011d}.mp4" for number in range(FOLDERS)]
    sources, random = [cp.list_videos(names[n:]) for n in range(100)], np.random.default_rng(0)
    weights = {change * 10**11: random.random(100) for change in range(10)}
    return measured(
        lambda: first_batch(
            cp.recipes.kinetics_train(cp.mix(sources, weights, num_samples=10**12), size=32), share
        )
    )


def anew(*call):
    with Remote("benchmarks.web_scale") as process:
        return process.call(*call)


def run():
    root, results = footage.made("web", videos), {}
    shards = [
        str(footage.made(f"web/part-{n:03d}.parquet", lambda path, n=n: write_shard(n, path)))
        for n in range(70)
    ]
    for count, digits in {7: "0[0-6]", 70: "[0-6][0-9]"}.items():
        shutil.rmtree(footage.WORK / "cache", ignore_errors=True)
        pattern = f"{root}/part-0{digits}.parquet"
        results[f"{count} million rows"] = {
            "the first listing": anew("listing", pattern),
            "the first filter and batch": anew("restart", pattern, 0),
            "a restart": anew("restart", pattern, 0),
            "a resume at 90%": anew("restart", pattern, 0.9),
            "half of them into 30 buckets": anew("buckets", pattern, 5),
            "all into 30 buckets": anew("buckets", pattern, -100),
        }
    extra = str(footage.made("web/part-070.parquet", lambda path: write_shard(70, path)))
    results["one more shard"] = anew("listing", [*shards, extra])
    shutil.rmtree(footage.WORK / "cache")
    return results | {
        "a scheduled mix": {
            "the first batch": anew("scheduled", str(root), 0),
            "a resume": anew("scheduled", str(root), 0.5),
        }
    }
