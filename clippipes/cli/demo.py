"""`clippipes demo`."""

import tempfile
import time
from contextlib import closing
from itertools import islice
from typing import Annotated

import torch
import typer

from clippipes.cli.options import (
    SOURCE_HELP,
    BatchSize,
    ClipOptions,
    Json,
    Pixels,
    Seed,
    Size,
    SourceOptions,
    by_stream,
)
from clippipes.cli.output import count_of, exit_on_failures, say, say_json, say_rows
from clippipes.cli.preview import picture_url, write_picture
from clippipes.progress import track
from clippipes.recipes import kinetics_train
from clippipes.runtime.loader import Loader
from clippipes.storage.store import Storage
from clippipes.testing import write_motion_dataset


def demo(
    source: Annotated[
        str | None, typer.Argument(metavar="SOURCE", help=f"{SOURCE_HELP} By default, generated videos.")
    ] = None,
    *,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="PATH", help="Where the contact sheet goes.")
    ] = "clippipes-demo.png",
    batches: Annotated[int, typer.Option(min=1, metavar="N", help="Stop after this many batches.")] = 8,
    batch_size: BatchSize = 8,
    clip: ClipOptions,
    size: Size = 224,
    pixels: Pixels = None,
    seed: Seed = 0,
    listing: SourceOptions,
    as_json: Json = False,
) -> None:
    """Stream videos through the Kinetics recipe, and print shapes and speed.

    It also draws the first batch. With no SOURCE, it generates a small labelled dataset.
    """
    url = picture_url(output)
    with tempfile.TemporaryDirectory(prefix="clippipes-demo-") as folder:
        if source is None:
            if not as_json:
                say("Generating 16 videos of drifting discs, labelled by their direction")
            write_motion_dataset(source := folder, videos_per_class=4, num_frames=80, size=(240, 320))
        pipe = kinetics_train(
            source,
            batch_size=batch_size,
            num_frames=clip.num_frames,
            stride=clip.stride,
            fps=clip.fps,
            size=size,
            pixels=by_stream(pixels),
            seed=seed,
            tail="keep",
            on_error="mark",
            **listing.keywords(),
        )
        began, clips, batches = time.perf_counter(), 0, min(batches, len(pipe))
        with closing(Loader(pipe)) as loader:
            for step, batch in enumerate(track(islice(loader, batches), "Streaming", batches)):
                clips += int(batch["valid"].sum())
                if not step:
                    first = batch
            seconds = time.perf_counter() - began
    write_picture(url, first, pipe.classes, 8, 8, Storage(listing.storage_options))

    tensors = {key: value for key, value in first.items() if isinstance(value, torch.Tensor)}
    if as_json:
        shapes = {key: list(value.shape) for key, value in tensors.items()}
        speed = {"clips": clips, "seconds": seconds, "clips_per_second": clips / seconds}
        say_json({"classes": pipe.classes, "shapes": shapes, "batches": batches, **speed, "output": output})
    else:
        for line in ("", *repr(pipe).splitlines(), "", "The first batch:"):
            say(line)
        say_rows(
            ((k, f"{str(v.dtype).removeprefix('torch.'):<8}{tuple(v.shape)}") for k, v in tensors.items()), 2
        )
        say()
        done = f"{count_of(clips, 'clip')} in {count_of(batches, 'batch', 'batches')}"
        say(f"{done} took {seconds:.2f} s: {clips / seconds:.1f} clips/s")
        say(f"Wrote {output}")
    exit_on_failures(pipe)
