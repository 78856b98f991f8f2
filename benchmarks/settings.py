"""Threads and workers, and the options that change what is sampled."""

import clippipes as cp
from benchmarks import footage
from benchmarks.cases import CASES, VIDEOS, plan, training
from benchmarks.peers import enter
from benchmarks.race import race, remote


def threads_and_workers():
    case = CASES["16x4 256p"]()
    setups = {"default": ({}, {})} | {
        f"{workers} workers, {threads} threads": ({"threads": threads}, {"num_workers": workers})
        for workers, threads in ((0, 1), (0, 2), (0, 3), (1, 2), (2, 1), (2, 2))
    }
    with remote("clippipes") as process:
        for name, options in setups.items():
            process.call("use_clippipes", name, case, *options)
            process.call("epoch", name)
        return race(dict.fromkeys(setups, (process, VIDEOS)), case)


def options():
    """Against SPDL, which no other peer clearly beats on this work."""
    case, ready = CASES["16x4 256p"](), training(footage.prepared("256p", VIDEOS), 16, 4)

    def keyed(clips):
        return {"sampler": cp.RandomClips(16, stride=4, on_keyframes=True, clips_per_video=clips)}

    setups = {
        "random resized crop": (case, {"spatial": None}, 1),
        "4 clips a pass": (case, {"clips_per_video": 4}, 4),
        "keyframe starts": (case, keyed(1), 1),
        "prepared, keyframe starts, 8 clips a pass": (ready, keyed(8), 8),
    }
    with remote("clippipes") as process, remote("SPDL") as peer:
        process.call("use_clippipes", "expected", case, {}, {})
        videos, expected = plan(case), process.call("first_batch", "expected")
        entries = enter("SPDL", "SPDL", peer, case, videos, expected)
        for name, (work, chosen, clips) in setups.items():
            process.call("use_clippipes", name, work, chosen, {})
            process.call("epoch", name)
            entries[name] = process, VIDEOS * clips
        return race(entries, case, rounds=5)


def run():
    return {"threads and workers": threads_and_workers(), "options": options()}
