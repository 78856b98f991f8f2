"""Time contenders in turns, so that the machine's drifting speed weighs on all alike."""

import os
import random
from pathlib import Path

import numpy as np

from benchmarks.harness import Remote

ROUNDS = 7


def remote(library):
    return Remote("benchmarks.contenders", ffmpeg_libraries=library in ("TorchCodec", "SPDL"))


def epoch(process, name, case):
    for path in Path(case["root"]).glob("class/*") if "prepared" not in case["root"] else ():
        os.utime(path)  # As in a large dataset, no header is remembered from the last epoch.
    return process.timed("epoch", name)


def race(entries, case, rounds=ROUNDS):
    """`entries` maps names to (process, clips). All take a turn in each round, in a new order.

    Ratios are of time for a clip, to the first entry's: the medians of the ratios within each round.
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
            "wall_quartiles": np.quantile(own / first, [0.25, 0.75], axis=0)[:, 0].tolist(),
            "cpu_ratio": np.median(own / first, axis=0)[1],
        }
        for name, own in times.items()
    }
