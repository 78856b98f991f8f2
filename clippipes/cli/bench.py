"""`clippipes bench`."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict, dataclass
from typing import Annotated, Any

import typer

from clippipes.cli.options import (
    BatchSize,
    Cache,
    ClipOptions,
    Json,
    Pixels,
    Seed,
    Size,
    Source,
    SourceOptions,
    by_stream,
)
from clippipes.cli.output import (
    count_of,
    exit_on_failures,
    say,
    say_json,
    say_rows,
    size_of,
)
from clippipes.core.items import samples_in
from clippipes.errors import DatasetError, UsageError
from clippipes.media.scaler import scaler_name
from clippipes.process import usable_cores
from clippipes.progress import track
from clippipes.recipes import kinetics_eval, kinetics_train
from clippipes.runtime.loader import Loader
from clippipes.stats import Stats
from clippipes.storage import urls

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


def bench(
    source: Source,
    *,
    seconds: Annotated[float, typer.Option(min=0, metavar="S", help="How long to run.")] = 10,
    evaluation: Annotated[bool, typer.Option("--eval", help="Load 10 clips x 3 crops a video.")] = False,
    batch_size: BatchSize = 8,
    clip: ClipOptions,
    size: Size = 224,
    num_workers: Annotated[int, typer.Option(min=0, metavar="N", help="Worker processes.")] = 0,
    threads: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Decode threads in each. By default, all cores.")
    ] = None,
    cache: Cache = None,
    pixels: Pixels = None,
    seed: Seed = 0,
    listing: SourceOptions,
    as_json: Json = False,
) -> None:
    """Time the loader on SOURCE, and name its bottleneck and what would help.

    Nothing consumes the batches, so this is the most that training could get.
    """
    if not math.isfinite(seconds):
        raise UsageError(f"--seconds {seconds} is not valid: pass a number such as 10")
    options: dict[str, Any] = {**listing.keywords(), **asdict(clip), "size": size, "seed": seed}
    options |= {"batch_size": batch_size, "cache": cache, "threads": threads, "on_error": "mark"}
    options["pixels"] = by_stream(pixels)
    pipe = kinetics_eval(source, **options) if evaluation else kinetics_train(source, tail="keep", **options)
    found = measure(Loader(pipe, num_workers=num_workers, persistent_workers=num_workers > 0), seconds)
    if not found.clips:
        raise DatasetError(f"{source}: no video could be read; `clippipes check` gives the causes")
    bottleneck, advice = diagnose(found, indexed=listing.index is not None, cached=cache is not None)
    if as_json:
        speed = {"clips_per_second": found.clips / found.seconds, "scaler": scaler_name()}
        say_json({**speed, **asdict(found), "bottleneck": bottleneck, "advice": advice})
    else:
        _print(found, "video" if evaluation else "clip", bottleneck, advice)
    exit_on_failures(pipe)


def measure(loader: Loader[dict[str, Any]], seconds: float) -> Measurement:
    """Take batches for `seconds`, over any number of epochs. Start-up counts, or prefetch would flatter."""

    def endless() -> Iterator[dict[str, Any]]:
        while True:
            yield from loader

    began, cpu = time.perf_counter(), sum(os.times()[:4])
    clips, first, elapsed, batches = 0, 0.0, 0.0, endless()
    ticks = max(1, math.ceil(seconds))
    with closing(loader):
        for tick in track(range(1, ticks + 1), "Seconds", ticks):
            while not first or elapsed < min(tick, seconds):
                batch = next(batches)
                clips += int(batch["valid"].sum())
                elapsed = time.perf_counter() - began
                first = first or elapsed
        passes = loader.epoch + 1
    # Workers' CPU time is known only once they have ended.
    busy = (sum(os.times()[:4]) - cpu) / (time.perf_counter() - began)
    return Measurement(
        clips=clips,
        seconds=elapsed,
        first_batch_seconds=first,
        passes=passes,
        remote=not all(map(urls.is_local, samples_in(batch["path"]))),
        cores=usable_cores(),
        busy_cores=busy,
        stats=loader.stats(),
    )


def diagnose(found: Measurement, *, indexed: bool, cached: bool) -> tuple[str, list[str]]:
    """The slowest stage, and what would speed it up, best first."""
    stats, advice = Stats(), []
    stats.add(found.stats)
    samples, idle = max(1, stats["samples"]), found.busy_cores < 0.7 * found.cores
    index = "`clippipes index SOURCE -o INDEX`, then --index INDEX"
    if stats["read_wait_seconds"] > stats["decode_wait_seconds"]:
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
    elif stats["open_seconds"] > stats["decode_seconds"] + stats["convert_seconds"]:
        bottleneck = "opening files"
        advice += [] if indexed else [f"{index}: no header is parsed, and no file is scanned."]
    elif stats["convert_seconds"] > stats["decode_seconds"]:
        bottleneck = "scaling"
        advice.append(f"{_PREPARE}, if the frames are much larger than the output; or a smaller --size.")
    else:
        bottleneck = "decoding"
        if (ratio := stats["frames_decoded"] / max(1, stats["frames_delivered"])) > 1.5:
            advice.append(
                f"{_PREPARE}: {ratio:.1f} frames are decoded for each one delivered, and it writes small "
                "frames with close keyframes."
            )
            advice.append("clips_per_video=2 in the recipe: a video's clips share one decoding pass.")
        if stats["scans"] and not indexed:
            advice.append(f"{index}: {stats['scans']:,.0f} files were read whole to find their frames.")
    if idle and bottleneck != "storage":
        advice.insert(
            0,
            f"Only {found.busy_cores:.1f} of {found.cores} cores were busy: unless others use them, "
            "raise --num-workers, or leave out --threads.",
        )
    elif not idle:
        advice.append("More cores: the ones here are busy, so more workers would not help.")
    return bottleneck, advice


def _print(found: Measurement, unit: str, bottleneck: str, advice: list[str]) -> None:
    rate = found.clips / found.seconds
    say(f"{rate:,.1f} {unit}s/s: {count_of(found.clips, unit)} in {found.seconds:.1f} s")
    say(
        f"The first batch took {found.first_batch_seconds:.2f} s, and {found.busy_cores:.1f} of "
        f"{count_of(found.cores, 'core')} were busy."
    )
    say(f"Scaler: {scaler_name()}.")
    if "kernel" not in scaler_name():
        say(
            "The compiled kernel is not built. Install again with a C compiler, and scaling is several "
            "times faster."
        )
    if found.passes > 1:
        say(f"It took {found.passes:,} passes over the source, so caches were unusually warm.")
    say()
    say("loader.stats(), summed over workers and threads:")
    rows = []
    for name, value in sorted(found.stats.items(), key=lambda item: item[0].endswith("_seconds")):
        if name.endswith("_seconds"):
            rows.append((name, f"{value:>10.2f} s {1000 * value / found.clips:>9.2f} ms a {unit}"))
        else:
            rows.append((name, f"{size_of(value) if 'bytes' in name else f'{value:,.0f}':>12}"))
    say_rows(rows, 2)
    say()
    say(f"Bottleneck: {bottleneck}. What would help:")
    for line in advice:
        say(f"  - {line}")
