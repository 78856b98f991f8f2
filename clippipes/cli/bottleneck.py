"""Time a loader, and name what limits it."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from clippipes.cli.output import size_of
from clippipes.compat.valid_samples import marks_bad_files
from clippipes.process import usable_cores
from clippipes.progress import track
from clippipes.runtime.choice import schemes_of
from clippipes.runtime.loader import Loader
from clippipes.stats import Stats

_PREPARE = "`clippipes prepare SOURCE -o DEST`"


@dataclass(frozen=True, kw_only=True)
class Measurement:
    clips: int
    """An evaluation video counts once, with all its views."""
    seconds: float
    first_batch_seconds: float
    passes: int
    remote: bool
    cores: int
    busy_cores: float
    stats: dict[str, float]
    num_workers: int = 0
    workers_reason: str = ""

    def cores_for(self, rate: float) -> float:
        """Those that a rank needs for that many clips a second."""
        return rate * self.busy_cores * self.seconds / self.clips


def measure(loader: Loader[Any], seconds: float) -> Measurement:
    """Take batches for `seconds`, over any number of epochs. Start-up counts, or prefetch would flatter."""

    def endless() -> Iterator[Any]:
        while True:
            yield from loader

    began, cpu = time.perf_counter(), sum(os.times()[:4])
    first, elapsed, batches = 0.0, 0.0, endless()
    stage = loader.pipe._stage
    ticks = max(1, math.ceil(seconds))
    with closing(loader):
        for tick in track(range(1, ticks + 1), "Seconds", ticks):
            while not first or elapsed < min(tick, seconds):
                next(batches)
                elapsed = time.perf_counter() - began
                first = first or elapsed
        passes, stats, choice = loader.epoch + 1, loader.stats(), loader._passes.choice
    # Workers' CPU time is known only once they have ended.
    busy = (sum(os.times()[:4]) - cpu) / (time.perf_counter() - began)
    return Measurement(
        clips=int(stats.get("samples", 0) - stats.get("failures", 0) * marks_bad_files(stage)),
        seconds=elapsed,
        first_batch_seconds=first,
        passes=passes,
        remote=bool(schemes_of(stage) - {"file"}),
        cores=usable_cores(),
        busy_cores=busy,
        stats=stats,
        num_workers=choice.workers,
        workers_reason=choice.reason,
    )


def diagnose(found: Measurement, *, indexed: bool, cached: bool) -> tuple[str, list[str]]:
    """The slowest stage, and what would speed it up, best first."""
    stats, advice = Stats(), []
    stats.add(found.stats)
    samples, idle = max(1, stats["samples"]), found.busy_cores < 0.7 * found.cores
    index = "`clippipes index SOURCE -o INDEX`, then --index INDEX"
    decoding = stats["decode_seconds"] + stats["convert_seconds"]
    on_threads = decoding + stats["open_seconds"] + stats["augment_seconds"]
    # Each process has one thread that iterates. What it does not spend waiting goes on the user's functions.
    iterating = (found.seconds - found.first_batch_seconds) * max(1, found.num_workers)
    waits = stats["read_wait_seconds"] + stats["decode_wait_seconds"]
    if stats["transform_seconds"] > iterating / 2 > 0:
        bottleneck = "the transform"
        advice.append(
            "Use augment= in place of transform=, which takes "
            f"{1000 * stats['transform_seconds'] / samples:.0f} ms a clip on one thread of each process. "
            "Normalise and mix in the Loader, on the device."
        )
    elif "decode_wait_seconds" in found.stats and waits < iterating / 2 and on_threads < iterating:
        bottleneck = "the pipe's own functions"
        advice.append(
            "Profile what you pass to map, flat_map, then and normalize: those functions run on one thread "
            "in each process."
        )
    elif stats["read_wait_seconds"] > stats["decode_wait_seconds"]:
        # Waiting for reads while every core is busy is the work of opening files, not their storage.
        bottleneck = "storage" if idle or found.remote else "opening files"
        if stats["retries"] > 0.01 * stats["requests"]:
            advice.append(
                f"{stats['retries']:,.0f} requests were retried: check for throttling or a bad link."
            )
        if not indexed and stats["open_seconds"] > 0.1 * stats["read_wait_seconds"]:
            advice.append(f"{index}: no header is fetched or parsed, and a clip takes one read.")
        if found.remote and not cached:
            advice.append("--cache FOLDER (cache= in code): later epochs read from a local disk.")
        advice.append(
            f"{_PREPARE}: smaller files; a clip now reads {size_of(stats['bytes_read'] / samples)}."
        )
    elif idle and on_threads > 1.3 * found.busy_cores * found.seconds:  # At work, and yet on no core.
        bottleneck = "the GIL"
    elif stats["augment_seconds"] > max(decoding, stats["open_seconds"]):
        bottleneck = "augmentation"
        advice.append("Fewer operations, or a smaller size: hue, blur, shears and rotations cost the most.")
    elif stats["open_seconds"] > decoding:
        bottleneck = "opening files"
        advice += [] if indexed else [f"{index}: no header is parsed, and no file is scanned."]
    elif stats["convert_seconds"] > stats["decode_seconds"]:
        bottleneck = "scaling"
        advice.append(f"{_PREPARE}, if the frames are much larger than the output; or a smaller --size.")
    else:
        bottleneck = "decoding"
        if (ratio := stats["frames_decoded"] / max(1, stats["frames_delivered"])) > 1.5:
            advice.append(
                f"{_PREPARE}: {ratio:.1f} frames are decoded for each one delivered, and prepared videos "
                "have small frames and frequent keyframes."
            )
            advice.append("clips_per_video=2 in the recipe: a video's clips share one decoding pass.")
        if stats["scans"] and not indexed:
            advice.append(
                f"{index}: {stats['scans']:,.0f} files were scanned in full to locate their frames."
            )
    if idle and bottleneck != "storage":
        advice.insert(
            int(bottleneck in ("the transform", "the pipe's own functions")),
            f"Only {found.busy_cores:.1f} of {found.cores} cores were busy: unless other programs need the "
            "rest, raise --num-workers, or leave out --threads.",
        )
    elif not idle:
        advice.append("More cores: the ones here are busy, so more workers would not help.")
    return bottleneck, advice
