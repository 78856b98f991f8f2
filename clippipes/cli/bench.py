"""`clippipes bench`."""

import importlib
import math
import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import asdict
from typing import Annotated, Any

import typer

from clippipes.cli.bottleneck import Measurement, diagnose, measure
from clippipes.cli.options import (
    SOURCE_HELP,
    BatchSize,
    Cache,
    ClipOptions,
    Json,
    Pixels,
    Seed,
    Size,
    SourceOptions,
    by_stream,
)
from clippipes.cli.output import count_of, exit_on_failures, say, say_json, say_rows, size_of
from clippipes.errors import ClipPipesError, DatasetError, UsageError
from clippipes.media.scaler import scaler_name
from clippipes.pipes.pipe import Pipe
from clippipes.recipes import kinetics_eval, kinetics_train
from clippipes.runtime.loader import Loader

_FUNCTION = re.compile(r"(?:(.*)/)?([^\W\d][\w.]*?)(?:\.py)?:([^\W\d]\w*)")
_SOURCE_HELP = f"{SOURCE_HELP} Or module:function, which returns a pipe or Loader of your own."


def bench(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help=_SOURCE_HELP, show_default=False)],
    *,
    seconds: Annotated[float, typer.Option(min=0, metavar="S", help="How long to run.")] = 10,
    evaluation: Annotated[bool, typer.Option("--eval", help="Load 10 clips x 3 crops a video.")] = False,
    batch_size: BatchSize = 8,
    clip: ClipOptions,
    size: Size = 224,
    rate: Annotated[
        float,
        typer.Option(min=0, metavar="CLIPS", help="Estimate the cores needed for this many clips a second."),
    ] = 100,
    num_workers: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Worker processes. By default, Loader chooses.")
    ] = None,
    threads: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Decode threads in each process. By default, all cores."),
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
    for flag, value in {"--seconds": seconds, "--rate": rate}.items():
        if not math.isfinite(value):
            raise UsageError(f"{flag} {value} is not valid: pass a number such as 10")
    options: dict[str, Any] = {**listing.keywords(), **asdict(clip), "size": size, "seed": seed}
    options |= {"batch_size": batch_size, "cache": cache, "threads": threads, "pixels": by_stream(pixels)}
    if (named := _FUNCTION.fullmatch(source)) and "://" not in source and not os.path.exists(source):
        usual = {
            **SourceOptions().keywords(),
            **asdict(ClipOptions()),
            "size": 224,
            "seed": 0,
            "batch_size": 8,
        }
        for name in (
            name
            for name, value in (options | {"eval": evaluation or None}).items()
            if value != usual.get(name)
        ):
            raise UsageError(
                f"--{name.replace('_', '-')} would have no effect on {source}: set it in the function"
            )
        with _users_code(source):
            made = _own_pipe(*named.groups())
    elif source.endswith(".py"):
        raise UsageError(
            f"{source} is a script: name the function that makes its pipe, as in {source}:make_pipe"
        )
    elif evaluation:
        made = kinetics_eval(source, on_error="mark", **options)
    else:
        made = kinetics_train(source, tail="keep", on_error="mark", **options)
    if isinstance(made, Loader) and num_workers is not None:
        raise UsageError(
            f"--num-workers would have no effect, since {source} returns a Loader: return its pipe"
        )
    workers: Any = "auto" if num_workers is None else num_workers
    loader = made if isinstance(made, Loader) else Loader(made, num_workers=workers, persistent_workers=True)
    with _users_code(source) if named else nullcontext():
        found = measure(loader, seconds)
    if not found.clips:
        raise DatasetError(f"{source}: no video could be read; `clippipes check` gives the causes")
    bottleneck, advice = diagnose(found, indexed=listing.index is not None, cached=cache is not None)
    if as_json:
        speed = {"clips_per_second": found.clips / found.seconds, "scaler": scaler_name()}
        needs = {"rate": rate, "cores_for_rate": found.cores_for(rate)}
        say_json({**speed, **asdict(found), **needs, "bottleneck": bottleneck, "advice": advice})
    else:
        _print(found, "video" if evaluation else "clip", rate, bottleneck, advice)
    exit_on_failures(loader.pipe)


@contextmanager
def _users_code(source: str) -> Iterator[None]:
    """It sees no arguments of ours, and what it prints stays out of the results."""
    arguments, sys.argv = sys.argv, [source]
    try:
        with redirect_stdout(sys.stderr):
            yield
    except ClipPipesError:
        raise
    except Exception as error:
        traceback.print_exc()
        raise UsageError(f"{source} raised {error!r}") from None
    finally:
        sys.argv = arguments


def _own_pipe(folder: str | None, module: str, function: str) -> Pipe[Any] | Loader[Any]:
    sys.path.insert(0, os.path.abspath(folder or "."))
    try:
        make = getattr(importlib.import_module(module), function, None)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise UsageError(
            f"there is no file {module}:{function}, and no module {module}: check the name"
        ) from None
    made = make() if callable(make) and not isinstance(make, Pipe) else make
    pipe = made.pipe if isinstance(made, Loader) else made
    if not isinstance(pipe, Pipe) or not pipe._stage.facts.decoded:
        raise UsageError(
            f"{module}:{function} returns no decoded clips: name a function that takes no arguments, and "
            "returns a recipe, a pipe with decode_clips, or its Loader"
        )
    return made if isinstance(made, Loader) else pipe


def _print(found: Measurement, unit: str, wanted: float, bottleneck: str, advice: list[str]) -> None:
    rate = found.clips / found.seconds
    say(f"{rate:,.1f} {unit}s/s: {count_of(found.clips, unit)} in {found.seconds:.1f} s")
    say(
        f"The first batch took {found.first_batch_seconds:.2f} s, and {found.busy_cores:.1f} of "
        f"{count_of(found.cores, 'core')} were busy."
    )
    say(f"Workers: {found.num_workers}{found.workers_reason and f', since {found.workers_reason}'}.")
    say(
        f"A {unit} takes {found.cores_for(1000):.1f} CPU-ms, so a rank needs "
        f"{found.cores_for(wanted):.1f} cores for {wanted:,g} {unit}s/s."
    )
    say(f"Scaler: {scaler_name()}.")
    if "kernel" not in scaler_name():
        say(
            "The compiled kernel is not built. Reinstall clippipes with a C compiler to make scaling several "
            "times faster."
        )
    if found.first_batch_seconds > found.seconds / 2:
        say("Most of the run was start-up, so these figures mislead: raise --seconds.")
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
