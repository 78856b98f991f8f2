"""Speed and memory against the peers: find each library's best set-up, then race those in turns."""

import os
import random
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks import footage
from benchmarks.harness import Remote

ROUNDS = 5
VIDEOS = 96
LEAST_PSNR = 30
"""For the worst frame. It leaves room for resize filters, which differ."""

OTHER_WAYS = {"evaluation": "clip by clip", "prepared": "on the originals"}

PEERS = {
    "TorchCodec": (
        "torchcodec",
        [
            {"seek_mode": mode, "own_resize": own}
            for mode in ("exact", "approximate")
            for own in (False, True)
        ],
    ),
    "decord": ("decord", [{"own_resize": own} for own in (False, True)]),
    "SPDL": ("spdl", [{"by_index": by_index} for by_index in (False, True)]),
    "pytorchvideo": ("pytorchvideo", [{"decoder": decoder} for decoder in ("pyav", "decord")]),
}


def training(root, num_frames, stride, size=224, batch_size=8):
    shape = {"num_frames": num_frames, "stride": stride, "size": size, "batch_size": batch_size}
    return {"root": str(root), "resize": (size, size), "lefts": [0], **shape}


def evaluation(**more):
    case = training(footage.dataset("256p", 24), 16, 4, batch_size=1)
    return case | {"resize": (224, 297), "lefts": [0, 36, 73], **more}


CASES = {
    "16x4 256p": lambda: training(footage.dataset("256p", VIDEOS), 16, 4),
    "8x8 256p": lambda: training(footage.dataset("256p", VIDEOS), 8, 8),
    "16x4 720p": lambda: training(footage.dataset("720p", 16), 16, 4, batch_size=4),
    "8x8 720p": lambda: training(footage.dataset("720p", 16), 8, 8, batch_size=4),
    "dense 16x1": lambda: training(footage.dataset("256p", VIDEOS), 16, 1, size=112),
    "evaluation": evaluation,
    "prepared": lambda: training(footage.prepared("256p", 192), 16, 4),
}


def plan(case):
    """The files and frames that clippipes delivers, for the peers to read as well."""
    import clippipes as cp
    from benchmarks.contenders import build_pipe

    videos = []
    for batch in build_pipe(case):
        for path, frames in zip(batch["path"], batch["frame_indices"], strict=True):
            clips = frames.reshape(-1, case["num_frames"])[:: len(case["lefts"])].tolist()
            videos.append({"path": path, "clips": clips, "fps": cp.probe(path).fps})
    return videos


def psnr(first, second):
    """Of the worst frame."""
    error = np.square(first.astype(np.float32) - second).mean(axis=(1, 3, 4)).max()
    return float(10 * np.log10(255**2 / max(error, 1e-9)))


def remote(name):
    return Remote("benchmarks.contenders", ffmpeg_libraries=name.startswith(("TorchCodec", "SPDL")))


def epoch(process, name, case):
    for path in Path(case["root"]).glob("class/*") if "prepared" not in case["root"] else ():
        os.utime(path)  # As in a large dataset, no header is remembered from the last epoch.
    return process.timed("epoch", name)


def race(entries, case, rounds=ROUNDS):
    """`entries` maps names to (process, clips). All take a turn in each round, in a new order.

    The machine's speed drifts, so ratios to the first entry are medians of the ratios within each round.
    """
    times, order = {name: [] for name in entries}, random.Random(0)
    for _ in range(rounds):
        for name in order.sample(list(entries), len(entries)):
            process, clips = entries[name]
            times[name].append(np.array(epoch(process, name, case)) / clips)
    first = np.array(next(iter(times.values())))
    return {
        name: {
            "clips_per_second": 1 / np.median(own, axis=0)[0],
            "cpu_ms": 1000 * np.median(own, axis=0)[1],
            "wall_ratio": np.median(own / first, axis=0)[0],
            "cpu_ratio": np.median(own / first, axis=0)[1],
        }
        for name, own in times.items()
    }


def setup_name(peer, settings, parallel):
    return ", ".join([peer, *(f"{key}={value}" for key, value in settings.items()), parallel])


def peer_setups(peer, process, case, videos, expected, way=""):
    """Those of the peer's set-ups that give the right frames and, in a trial, come near its fastest."""
    library, variants = PEERS[peer]
    tried = {}

    def attempt(settings, parallel):
        name = setup_name(peer, settings, parallel) + (way and f", {way}")
        process.call("use_peer", name, library, settings, parallel, case, videos)
        agreement = psnr(process.call("first_batch", name), expected)
        if agreement < LEAST_PSNR:
            print(f"{name} gives other frames ({agreement:.1f} dB), and is not timed", flush=True)
        else:
            setup = ("use_peer", name, library, settings, parallel, case, videos)
            tried[name] = epoch(process, name, case)[0], setup, agreement

    for settings in variants:
        attempt(settings, "threads")
    # pytorchvideo has no setting for codec threads, and its workers can hang when forked after a decode.
    for parallel in ("workers", "codec threads") if tried and peer != "pytorchvideo" else ():
        attempt(min(tried.values(), key=lambda t: t[0])[1][3], parallel)
    ranked = sorted(tried, key=lambda name: tried[name][0])[: 1 if way or peer == "pytorchvideo" else 3]
    return {name: tried[name][1:] for name in ranked if tried[name][0] < 1.3 * tried[ranked[0]][0]}


def own_setups(title, case, videos):
    ours = [("use_clippipes", "clippipes", case, {}, {}), ("use_floor", "floor", case, videos)]
    if title != "prepared":
        ours.append(("use_clippipes", "clippipes, indexed", case, {"index": footage.index(case["root"])}, {}))
    if title != "evaluation":
        ours.append(("use_clippipes", "clippipes, 2 workers", case, {}, {"num_workers": 2}))
    else:
        ours.append(("use_clippipes", "clippipes, clip by clip", case | {"clip_by_clip": True}, {}, {}))
    return ours


def compare(title):
    case = CASES[title]()
    videos = plan(case)
    setups, agreements = {}, {}
    with ExitStack() as stack:
        processes = {who: stack.enter_context(remote(who)) for who in ["clippipes", *PEERS]}
        for setup in own_setups(title, case, videos):
            processes["clippipes"].call(*setup)
            processes["clippipes"].call("epoch", setup[1])
            setups[setup[1]] = "clippipes", setup
        expected = processes["clippipes"].call("first_batch", "clippipes")
        for peer in PEERS:
            for name, (setup, agreement) in peer_setups(
                peer, processes[peer], case, videos, expected
            ).items():
                setups[name], agreements[name] = (peer, setup), {"psnr": agreement}
        for peer in ("TorchCodec", "SPDL") if title in OTHER_WAYS else ():
            other = other_way(title, case, videos)
            processes["clippipes"].call("use_clippipes", "other", other[0] | {"clip_by_clip": False}, {}, {})
            expected = processes["clippipes"].call("first_batch", "other")
            found = peer_setups(peer, processes[peer], *other, expected, OTHER_WAYS[title])
            setups |= {name: (peer, setup) for name, (setup, _) in found.items()}
        clips = sum(len(video["clips"]) for video in videos)
        results = race({name: (processes[peer], clips) for name, (peer, _) in setups.items()}, case)
    for name, (peer, setup) in setups.items():
        results[name] |= agreements.get(name, {})
        if title == "16x4 256p" and name != "floor":
            with remote(peer) as process, process.peak_memory() as peak:  # In a fresh process.
                process.call(*setup)
                epoch(process, name, case)
            results[name]["peak_mb"] = peak[0]
    return results


def other_way(title, case, videos):
    """The same clips, decoded one by one or read from the files that were prepared from."""
    if title == "evaluation":
        return case | {"clip_by_clip": True}, videos
    originals = training(footage.dataset("256p", 192), 16, 4)
    return originals, plan(originals)


def peers(*titles):
    """A case at a time, since each takes minutes."""
    return ({title: compare(title)} for title in titles or CASES)


def settings():
    """Threads and workers, and the options that change what is sampled."""
    import clippipes as cp

    case, ready = CASES["16x4 256p"](), training(footage.prepared("256p", VIDEOS), 16, 4)
    keyed = cp.RandomClips(16, stride=4, on_keyframes=True)
    several = {"clips_per_video": 4}
    contenders = {
        "default": (case, {}, {}),
        **{f"0 workers, {n} threads": (case, {"threads": n}, {}) for n in (1, 2, 3)},
        **{
            f"{w} workers, {n} threads": (case, {"threads": n}, {"num_workers": w})
            for w, n in ((1, 2), (2, 1), (2, 2))
        },
        "random resized crop": (case, {"spatial": None}, {}),
        "4 clips a pass": (case, several, {}),
        "keyframe starts": (case, {"sampler": keyed}, {}),
        "prepared": (ready, {}, {}),
        "prepared, keyframe starts": (ready, {"sampler": keyed}, {}),
        "prepared, keyframe starts, 8 clips a pass": (
            ready,
            {"sampler": cp.RandomClips(16, stride=4, on_keyframes=True, clips_per_video=8)},
            {},
        ),
    }
    clips = {
        name: VIDEOS * (4 if "4 clips" in name else 8 if "8 clips" in name else 1) for name in contenders
    }
    with remote("clippipes") as process, remote("SPDL") as peer:
        for name, setup in contenders.items():
            process.call("use_clippipes", name, *setup)
            process.call("epoch", name)
        peer.call("use_peer", "SPDL", "spdl", {"by_index": False}, "threads", case, plan(case))
        peer.call("epoch", "SPDL")
        return race({"SPDL": (peer, VIDEOS)} | {name: (process, clips[name]) for name in contenders}, case)
