"""Requests, bytes, speed and memory on a real S3 server (SeaweedFS), behind a counting proxy."""

import hashlib
import json
import random
import socket
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import clippipes as cp
from benchmarks import footage
from benchmarks.harness import Remote

KEYS = {"key": "benchmark", "secret": "benchmark"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def seaweedfs():
    import s3fs

    with tempfile.TemporaryDirectory() as folder:
        identity = {"name": "benchmark", "actions": ["Admin", "Read", "Write", "List"]}
        identity["credentials"] = [{"accessKey": KEYS["key"], "secretKey": KEYS["secret"]}]
        Path(folder, "s3.json").write_text(json.dumps({"identities": [identity]}))
        ports = {
            f"{part}.port{kind}": free_port()
            for part in ("master", "volume", "filer", "s3")
            for kind in ("", ".grpc")
        }
        command = [footage.TOOLS / "bin/weed", "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
        command += [
            "-master.telemetry=false",
            f"-dir={folder}",
            f"-s3.config={folder}/s3.json",
            "-s3.port.iceberg=0",
        ]
        command += ["-master.volumeSizeLimitMB=1024", *(f"-{name}={port}" for name, port in ports.items())]
        server = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            for _ in range(120):
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", ports["s3.port"])) == 0:
                        break
                time.sleep(0.5)
            endpoint = f"http://127.0.0.1:{ports['s3.port']}"
            filesystem = s3fs.S3FileSystem(endpoint_url=endpoint, **KEYS)
            filesystem.mkdir("videos")
            yield endpoint, filesystem
        finally:
            server.kill()
            server.wait()


def epoch(source, options):
    """Clips a second, and a hash of the pixels, which is not timed."""
    from clippipes.media.video import kept_tables

    kept_tables.tables.get().clear()  # As in a large dataset, no header is remembered.
    pipe = cp.recipes.kinetics_train(source, **options)
    began = time.perf_counter()
    videos = [batch["video"] for batch in pipe]
    speed = sum(map(len, videos)) / (time.perf_counter() - began)
    return speed, hashlib.sha256(b"".join(video.numpy().tobytes() for video in videos)).hexdigest()


def drain(source, options):
    for _ in cp.recipes.kinetics_train(source, **options):
        pass


def clip_costs(proxy, source, **options):
    """The (requests, bytes, first frame) of one clip in each of 20 epochs."""
    pipe = cp.recipes.kinetics_train(source, batch_size=1, **options)
    for number in range(20):
        pipe.set_epoch(number)
        proxy.reset_counts()
        [batch] = pipe
        yield proxy.requests, proxy.bytes_sent, batch["frame_indices"][0].tolist()


def spans(path):
    """A function from frames to the bytes between their keyframe and their last packet, by PyAV alone."""
    import av

    with av.open(path) as container:
        packets = [(p.pts, p.pos, p.size, p.is_keyframe) for p in container.demux(video=0) if p.size]
    shown = sorted(packets)

    def span(frames):
        key = max(pos for pts, pos, _, is_key in packets if is_key and pts <= shown[frames[0]][0])
        return max(shown[frame][1] + shown[frame][2] for frame in frames) - key

    return span


def run():
    from clippipes.testing import FaultyProxy

    results, local, long = {}, footage.dataset("256p", 128), footage.long_video(20)
    with seaweedfs() as (endpoint, filesystem), FaultyProxy(endpoint) as proxy:
        filesystem.put(str(local), "videos/kinetics", recursive=True)
        for minutes in (2, 20):
            filesystem.put(str(footage.long_video(minutes)), f"videos/{minutes}/class/video.mp4")
        remote = {"storage_options": {"endpoint_url": proxy.url, **KEYS}}
        for name in ("kinetics", "20"):
            cp.build_index(f"s3://videos/{name}", f"s3://videos/{name}.parquet", **remote)

        span = spans(long)
        costs = list(clip_costs(proxy, "s3://videos/20", index="s3://videos/20.parquet", **remote))
        results["with an index"] = {
            "most requests": max(requests for requests, _, _ in costs),
            "most bytes over span": max(size / span(frames) for _, size, frames in costs),
        }
        first, *later = clip_costs(proxy, "s3://videos/20", **remote)
        content = long.read_bytes()
        header = int.from_bytes(content[content.rindex(b"moov") - 4 :][:4])
        results["20 minutes, no index"] = {
            "file MB": len(content) / 1e6,
            "header MB": header / 1e6,
            "first requests": first[0],
            "first MB past the header": (first[1] - header) / 1e6,
            "most later requests": max(requests for requests, _, _ in later),
        }

        sources = {
            "local": (str(local), {}),
            "no index": ("s3://videos/kinetics", remote),
            "index": ("s3://videos/kinetics", remote | {"index": "s3://videos/kinetics.parquet"}),
        }
        with Remote("benchmarks.storage") as process:
            proxy.latency_seconds = 0.05
            order = random.Random(0)
            _, *rounds = [  # The first opens the connections.
                {name: process.call("epoch", *sources[name]) for name in order.sample(list(sources), 3)}
                for _ in range(12)
            ]
            speeds = {name: statistics.median(r[name][0] for r in rounds) for name in sources}
            results["clips a second, 50 ms added"] = speeds
            shares = {name: statistics.median(r[name][0] / r["local"][0] for r in rounds) for name in sources}
            results["share of local speed, within a round"] = shares
            proxy.reset()
            proxy.fail_fraction(0.1)
            same = [
                process.call("epoch", *sources[name])[1] == rounds[0]["local"][1]
                for name in ("no index", "index")
            ]
            results["10% failing"] = {"same batches": all(same), "requests": proxy.requests}

        proxy.reset()
        results["peak MB"] = {}
        for minutes in (2, 20):
            with Remote("benchmarks.storage") as process, process.peak_memory() as peak:
                process.call("drain", [f"s3://videos/{minutes}/class/video.mp4"] * 96, remote)
            results["peak MB"][f"{minutes} minutes"] = peak[0]
    return results
