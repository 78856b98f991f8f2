"""`recipes.lerobot` against LeRobot: values, CPU time, bytes from a bucket, and start-up at scale."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import torch

import clippipes as cp
from benchmarks import footage
from benchmarks.harness import Remote
from benchmarks.storage import KEYS, seaweedfs
from clippipes.testing import FaultyProxy, write_lerobot

CAMERAS = ("observation.images.top", "observation.images.wrist")
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(footage.WORK / "huggingface"), "SVT_LOG": "1"}
ROUNDS, EPISODE = 15, 400


@contextmanager
def lerobot():
    """Calls a function of `lerobot_peer`."""
    command = [footage.WORK / "lerobot/bin/python", "-m", "benchmarks.lerobot_peer"]
    environment = os.environ | OFFLINE | {"LD_LIBRARY_PATH": str(footage.TOOLS / "lib")}
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as peer:

        def call(name, *arguments):
            peer.stdin.write(json.dumps([name, arguments], default=str).encode() + b"\n")
            peer.stdin.flush()
            return json.loads(peer.stdout.readline())

        yield call


def real(name):
    return footage.real_data() / "lerobot" / name


def prepared(name, short_side=256):
    return footage.made(
        f"{name}-{short_side}", lambda out: cp.prepare(real(name), out, short_side=short_side)
    )


def differences(peer, root):
    """The largest difference from LeRobot, for each key that has one. Shapes and types must agree."""
    dataset, largest = cp.LeRobot(root), {}
    others = [key for key in dataset.features if key not in dataset.cameras and "string" not in key][:2]
    for frames in ([], [0], [-2, 0, 3]):
        deltas = {key: [n / dataset.fps for n in frames] for key in (*dataset.cameras, *others) if frames}
        with tempfile.NamedTemporaryFile() as file:
            peer("save_steps", root, deltas or None, 32, file.name)
            batches, stats = torch.load(file.name, mmap=True)
        options = {"batch_size": 32, "shuffle": False, "tail": "keep", "on_error": "raise"}
        for ours, theirs in zip(
            cp.recipes.lerobot(root, delta_timestamps=deltas, **options), batches, strict=True
        ):
            assert ours.keys() - {"valid", "failed"} == theirs.keys(), (root, ours.keys(), theirs.keys())
            for key, expected in theirs.items():
                if not torch.is_tensor(expected):
                    assert ours[key] == expected, (root, key)
                    continue
                if key in dataset.cameras and ours[key].dtype == torch.uint8 != expected.dtype:
                    expected = (255 * expected).round().byte()  # It gives images from 0 to 1 even so.
                assert (ours[key].shape, ours[key].dtype) == (expected.shape, expected.dtype), (
                    root,
                    key,
                    frames,
                )
                largest[key] = max(
                    largest.get(key, 0), (ours[key].float() - expected.float()).abs().max().item()
                )
    for key, own in dataset.stats.items():
        assert own.keys() == stats[key].keys() and all(
            np.allclose(own[k], stats[key][k].numpy()) for k in own
        ), key
    return {key: value for key, value in largest.items() if value} or "none"


_pipes = {}


def cpu_seconds(root, deltas):
    if (key := json.dumps([root, deltas])) not in _pipes:
        torch.set_num_threads(1)
        _pipes[key] = cp.recipes.lerobot(root, delta_timestamps=deltas)
    _pipes[key].set_epoch(_pipes[key].epoch + 1)  # A Loader would work on after the clock has stopped.
    began = time.process_time()
    steps = sum(len(batch["index"]) for batch in _pipes[key])
    return (time.process_time() - began) / steps


def speed(peer, rounds=ROUNDS):
    two = dict.fromkeys(CAMERAS, (-1 / 30, 0))
    cases = {"one frame": (real("v30"), None), "two frames": (real("v30"), two)}
    found = {}
    with Remote("benchmarks.robots") as ours:
        for name, (root, deltas) in (cases | {"prepared at 256": (prepared("v30"), None)}).items():
            times = [
                (ours.call("cpu_seconds", str(root), deltas), peer("cpu_seconds", real("v30"), deltas))
                for _ in range(rounds + 1)
            ]
            own, theirs = 1000 * np.array(times[1:]).T
            found[name] = {
                "ms": np.median(own),
                "LeRobot's ms": np.median(theirs),
                "ratio": np.median(theirs / own),
                "quartiles": np.quantile(theirs / own, [0.25, 0.75]).tolist(),
            }
    return found


def long_file():
    """200 MB of one camera, as LeRobot's files are when they roll over."""
    first = real("v30") / f"videos/{CAMERAS[0]}/chunk-000/file-000.mp4"
    loops = (
        "-stream_loop",
        200_000_000 // first.stat().st_size,
        "-i",
        first,
        "-c",
        "copy",
        "-movflags",
        "faststart",
    )
    return footage.made("robot-200MB.mp4", lambda out: footage.ffmpeg(*loops, out))


def large(episodes, cameras):
    """v3.0 with a row group an episode, and statistics for each. Its videos are links to one file."""

    def make(root):
        per_video, per_table, random = (
            cp.probe(long_file()).num_frames // EPISODE,
            2000,
            np.random.default_rng(0),
        )
        shutil.copytree(real("v30") / "meta", root / "meta")
        info = json.loads((root / "meta/info.json").read_text()) | {"total_episodes": episodes}
        info["features"] = {
            key: own for key, own in info["features"].items() if key in cameras or key not in CAMERAS
        }
        (root / "meta/info.json").write_text(json.dumps(info))
        numbers = np.arange(episodes)
        columns = {
            "episode_index": numbers,
            "length": numbers * 0 + EPISODE,
            "dataset_from_index": numbers * EPISODE,
        }
        columns |= {"data/chunk_index": numbers * 0, "data/file_index": numbers // per_table}
        for key in cameras:
            places = dict(
                zip(("chunk_index", "file_index"), np.divmod(numbers // per_video, 1000), strict=True)
            )
            start = numbers % per_video * EPISODE / 30
            own = places | {"from_timestamp": start, "to_timestamp": start + EPISODE / 30}
            columns |= {f"videos/{key}/{name}": values for name, values in own.items()}
            for chunk, file in set(zip(*places.values(), strict=True)):
                link = root / info["video_path"].format(video_key=key, chunk_index=chunk, file_index=file)
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(long_file())
        table = pq.read_table(path := root / "meta/episodes/chunk-000/file-000.parquet")
        columns |= {
            c: table[c].take(numbers % len(table)) for c in table.column_names if c.startswith("stats/")
        }
        pq.write_table(pa.table(columns), path, row_group_size=10)
        (root / "data/chunk-000").mkdir(parents=True)
        for first in range(0, episodes, per_table):
            index = np.arange(first * EPISODE, min(first + per_table, episodes) * EPISODE)
            episode, frame = np.divmod(index, EPISODE)
            rows = {
                key: pa.FixedSizeListArray.from_arrays(random.random(6 * len(index), np.float32), 6)
                for key in ("observation.state", "action")
            }
            rows |= {
                "timestamp": (frame / 30).astype(np.float32),
                "frame_index": frame,
                "episode_index": episode,
            }
            path = root / info["data_path"].format(chunk_index=0, file_index=first // per_table)
            pq.write_table(
                pa.table(rows | {"index": index, "task_index": episode % 2}), path, row_group_size=EPISODE
            )

    return str(footage.made(f"robots-{episodes}", make))


def first_batch(root):
    began = time.perf_counter()
    batches = iter(cp.Loader(cp.recipes.lerobot(root, on_error="raise")))
    next(batches)
    seconds, began = time.perf_counter() - began, time.process_time()
    later = sum(len(batch["index"]) for batch in islice(batches, 30))
    cpu = 1000 * (time.process_time() - began) / later
    memory = psutil.Process().memory_info()
    return {"seconds": seconds, "then CPU-ms a step": cpu, "private MB": (memory.rss - memory.shared) / 1e6}


def remote_bytes():
    """All that the server sends in 20 batches: the header, the steps' values and what is read ahead too."""
    root = large(cp.probe(long_file()).num_frames // EPISODE, CAMERAS[:1])
    with seaweedfs() as (endpoint, filesystem), FaultyProxy(endpoint) as proxy:
        for path in Path(root).rglob("*.*"):
            if path.is_file():
                filesystem.pipe(f"videos/robot/{path.relative_to(root)}", path.read_bytes())
        options = {"endpoint_url": proxy.url, **KEYS}
        pipe = cp.recipes.lerobot("s3://videos/robot", storage_options=options, on_error="raise").take(20)
        steps = sum(len(batch["index"]) for batch in pipe)
        return {
            "kB a camera and step": proxy.bytes_sent / steps / 1000,
            "requests a step": len(proxy.log) / steps,
        }


def policy_losses():
    command = [footage.WORK / "policy/bin/python", "-m", "benchmarks.lerobot_policy", real("v30")]
    losses = json.loads(subprocess.check_output(command, env=os.environ | OFFLINE).splitlines()[-1])
    return {"first": losses[0], "last": losses[-1], "steps": len(losses)}


def values(peer):
    """LeRobot 0.7.1 reads only v3.0."""
    roots = {name: real(name) for name in ("v30", "v30_depth", "v30_image")}
    roots |= {f"{name}, prepared": prepared(name, 256 if name == "v30" else 64) for name in roots}
    roots["odd features"] = footage.made("odd-features", lambda out: peer("write_odd_features", out))
    roots["generated"] = footage.made("generated-robots", write_lerobot)
    return {name: differences(peer, root) for name, root in roots.items()}


def run():
    with lerobot() as peer:
        found = {"differences from LeRobot": values(peer), **speed(peer)}
    sizes = [sum(f.stat().st_size for f in root.rglob("*.mp4")) for root in (prepared("v30"), real("v30"))]
    with Remote("benchmarks.robots") as fresh:
        found["20,000,000 steps"] = fresh.call("first_batch", large(50_000, CAMERAS))
    found["prepared at 256"]["size against the originals"] = sizes[0] / sizes[1]
    return found | {"from a bucket": remote_bytes(), "ACT's loss": policy_losses()}
