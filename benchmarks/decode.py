"""Speed and memory against the peers: find each library's best set-up, then race those in turns."""

import os
import statistics
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks import footage
from benchmarks.harness import Remote

ROUNDS = 5
LEAST_PSNR = 30
"""Resize filters differ. The next frame of this footage scores about 25 dB."""

PEERS = {
    "TorchCodec exact": ("torchcodec", [{"seek_mode": "exact", "own_resize": own} for own in (False, True)]),
    "TorchCodec approximate": (
        "torchcodec",
        [{"seek_mode": "approximate", "own_resize": own} for own in (False, True)],
    ),
    "decord": ("decord", [{"own_resize": own} for own in (False, True)]),
    "SPDL": ("spdl", [{"by_index": by_index} for by_index in (False, True)]),
    "pytorchvideo": ("pytorchvideo", [{"decoder": decoder} for decoder in ("pyav", "decord")]),
}


def training(root, num_frames, stride, size=224, batch_size=8):
    shape = {"num_frames": num_frames, "stride": stride, "size": size, "batch_size": batch_size}
    return {"root": str(root), "resize": (size, size), "lefts": [0], **shape}


def evaluation(**more):
    case = training(footage.dataset("256p", 8), 16, 4, batch_size=1)
    return case | {"resize": (224, 297), "lefts": [0, 36, 73], **more}


CASES = {
    "16x4 256p": lambda: training(footage.dataset("256p", 48), 16, 4),
    "8x8 256p": lambda: training(footage.dataset("256p", 48), 8, 8),
    "16x4 720p": lambda: training(footage.dataset("720p", 16), 16, 4, batch_size=4),
    "8x8 720p": lambda: training(footage.dataset("720p", 16), 8, 8, batch_size=4),
    "dense 16x1": lambda: training(footage.dataset("256p", 48), 16, 1, size=112),
    "evaluation": evaluation,
    "prepared": lambda: training(footage.prepared("256p", 48), 16, 4),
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


def epoch(process, case):
    for path in Path(case["root"]).glob("class/*"):
        os.utime(path)  # As in a large dataset, no header is remembered from the last epoch.
    return process.timed("epoch")


def race(processes, case, clips):
    """Median clips a second and CPU milliseconds a clip, over rounds in which each takes a turn."""
    times = {name: [] for name in processes}
    for _ in range(ROUNDS):
        for name, process in processes.items():
            times[name].append(epoch(process, case))
    return {
        name: {
            "clips_per_second": clips[name] / statistics.median(wall for wall, _ in rounds),
            "cpu_ms": 1000 * statistics.median(cpu for _, cpu in rounds) / clips[name],
        }
        for name, rounds in times.items()
    }


def best_setup(name, process, case, videos, expected):
    """The peer's fastest settings on threads, and then its fastest way to run those in parallel."""
    library, variants = PEERS[name]
    tried = []

    def attempt(settings, parallel):
        setup = ("use_peer", library, settings, parallel, case, videos)
        process.call(*setup)
        agreement = psnr(process.call("first_batch"), expected)
        if agreement < LEAST_PSNR:
            print(
                f"  {name} {settings} gives other frames ({agreement:.1f} dB), and is not timed", flush=True
            )
        else:
            tried.append((epoch(process, case)[0], setup, agreement))

    for settings in variants:
        attempt(settings, "threads")
    for parallel in ("workers", "codec threads") if tried else ():
        attempt(min(tried, key=lambda t: t[0])[1][2], parallel)
    return min(tried, key=lambda t: t[0])[1:] if tried else None


def compare(name):
    case = CASES[name]()
    videos = plan(case)
    setups = {"clippipes": ("use_clippipes", case, {}, {}), "floor": ("use_floor", case, videos)}
    notes = {}
    with ExitStack() as stack:
        processes = {who: stack.enter_context(remote(who)) for who in [*setups, *PEERS]}
        processes["clippipes"].call(*setups["clippipes"])
        expected = processes["clippipes"].call("first_batch")
        for peer in PEERS:
            if best := best_setup(peer, processes[peer], case, videos, expected):
                setups[peer] = best[0]
                notes[peer] = {"setup": f"{best[0][2]}, {best[0][3]}", "psnr": best[1]}
        if name == "evaluation":
            apart = evaluation(clip_by_clip=True)
            setups["clippipes clip by clip"] = ("use_clippipes", apart, {}, {})
            setups["TorchCodec clip by clip"] = (*setups["TorchCodec approximate"][:4], apart, videos)
        for who, setup in setups.items():
            if who not in processes:
                processes[who] = stack.enter_context(remote(who))
            processes[who].call(*setup)
            if who != "floor":
                processes[who].call("first_batch")
        clips = dict.fromkeys(setups, sum(len(video["clips"]) for video in videos))
        results = race({who: processes[who] for who in setups}, case, clips)
    return {who: result | notes.get(who, {}) for who, result in results.items()}, setups, case


def peers(*names):
    results = {}
    for name in names or CASES:
        results[name], setups, case = compare(name)
        for who, setup in setups.items() if name.startswith("16x4") else ():
            if who != "floor":  # Alone, so that no other process shares its pages.
                with remote(who) as process, process.peak_memory() as peak:
                    process.call(*setup)
                    epoch(process, case)
                results[name][who]["peak_mb"] = peak[0]
    return results


def settings():
    """Threads and workers, and the options that change what is sampled."""
    import clippipes as cp

    case, ready = CASES["16x4 256p"](), CASES["prepared"]()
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
    clips = {name: 48 * (4 if "4 clips" in name else 8 if "8 clips" in name else 1) for name in contenders}
    with ExitStack() as stack:
        processes = {name: stack.enter_context(remote(name)) for name in contenders}
        for name, process in processes.items():
            process.call("use_clippipes", *contenders[name])
            process.call("epoch")
        return race(processes, case, clips)
