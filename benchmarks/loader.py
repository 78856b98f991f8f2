"""What workers and S3 cost over threads and a disk, and how long a training loop waits."""

import random
import time
from contextlib import ExitStack

import numpy as np

import clippipes as cp
from benchmarks import footage
from benchmarks.harness import Remote
from benchmarks.storage import KEYS, seaweedfs
from clippipes.testing import FaultyProxy

CLIPS, ROUNDS, STEP_SECONDS = 512, 11, 0.1
_loaders = []


def use(source, options, loader_options):
    _loaders.append(cp.Loader(cp.recipes.kinetics_train(source, **options), **loader_options))


def epoch():
    """The process's own CPU seconds. Repeating an epoch keeps the next one's start out of the measurement."""
    _loaders[0].set_epoch(0)
    began = time.process_time()
    for _ in _loaders[0]:
        pass
    return time.process_time() - began


def cpu_times(setups):
    """CPU-ms a clip, and the median ratio to the first set-up within a round."""
    times, own, order = {name: [] for name in setups}, {}, random.Random(0)
    with ExitStack() as stack:
        processes = {name: stack.enter_context(Remote("benchmarks.loader")) for name in setups}
        for name, process in processes.items():
            process.call("use", *setups[name])
            *_, own[name] = (process.call("epoch") for _ in range(3))
        for _ in range(ROUNDS):
            for name in order.sample(list(setups), len(setups)):
                times[name].append(1000 * processes[name].timed("epoch")[1] / CLIPS)
    first = np.array(next(iter(times.values())))
    return {
        name: {"ms": np.median(ms), "ratio": np.median(ms / first), "own ms": 1000 * own[name] / CLIPS}
        for name, ms in times.items()
    }


def waits(loader, epochs=6, before_step=lambda epoch, step: None):
    """The seconds before each batch of each epoch, in a loop whose steps leave the cores free."""
    found, asked = [], time.perf_counter()
    for number in range(epochs):
        found.append([])
        for step, _ in enumerate(loader):
            found[-1].append(time.perf_counter() - asked)
            before_step(number, step)
            time.sleep(STEP_SECONDS)
            asked = time.perf_counter()
        time.sleep(STEP_SECONDS)  # As for a checkpoint.
        asked = time.perf_counter()
    loader.close()
    return np.array(found)


def run():
    local, one, workers = str(footage.prepared("256p", CLIPS)), {"threads": 1}, {"persistent_workers": True}
    with seaweedfs() as (endpoint, filesystem), FaultyProxy(endpoint) as proxy:
        filesystem.put(local, "videos/prepared", recursive=True)
        filesystem.put(str(footage.prepared("256p", 128)), "videos/short", recursive=True)
        direct, remote = ({"storage_options": {"endpoint_url": url, **KEYS}} for url in (endpoint, proxy.url))
        results = cpu_times(
            {
                "threads": (local, one, {"num_workers": 0}),
                "a worker": (local, one, workers | {"num_workers": 1}),
                "from S3": ("s3://videos/prepared", one | direct, {"num_workers": 0}),
            }
        )
        proxy.latency_seconds, proxy.stall_seconds = 0.1, 8
        pipe = cp.recipes.kinetics_train("s3://videos/short", batch_size=4, **remote)

        def hold_one(epoch, step):
            proxy.fail_next(int(step == 8), "stall")

        for count in (0, 2):
            found = waits(cp.Loader(pipe, num_workers=count, **workers))
            held = waits(cp.Loader(pipe, num_workers=count, **workers), 2, hold_one)
            results[f"seconds of waiting with {count} workers"] = {
                "the longest at a later epoch's start": found[1:, 0].max(),
                "the longest step after that": found[1:, 1:].max(),
                "for a request held for 8 s": held[:, 9:].max(),
            }
    return results
