"""`clippipes preview`."""

import io
from dataclasses import asdict
from statistics import median_low
from typing import Annotated, Any

import typer
from PIL import Image
from torch import Tensor

from clippipes.cli.options import (
    ClipOptions,
    Json,
    Pixels,
    Seed,
    Size,
    Source,
    SourceOptions,
    by_stream,
)
from clippipes.cli.output import exit_on_failures, say, say_json
from clippipes.errors import UsageError
from clippipes.jobs.index import output_url
from clippipes.pictures import animate, caption_of
from clippipes.pictures import preview as contact_sheet
from clippipes.recipes import kinetics_eval, kinetics_train
from clippipes.runtime.device import map_tensors
from clippipes.storage.store import Storage


def preview(
    source: Source,
    *,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="PATH", help="A .png or .jpg sheet, or a .gif.")
    ] = "clippipes-preview.png",
    max_clips: Annotated[int, typer.Option(min=1, max=64, metavar="N", help="Clips to show.")] = 8,
    max_frames: Annotated[int, typer.Option(min=1, metavar="N", help="Frames of each clip on a sheet.")] = 8,
    evaluation: Annotated[
        bool, typer.Option("--eval", help="Show the first video's evaluation views, not training clips.")
    ] = False,
    clip: ClipOptions,
    size: Size = 224,
    flip: Annotated[bool, typer.Option("--flip", help="Mirror half of the training clips.")] = False,
    pixels: Pixels = None,
    seed: Seed = 0,
    listing: SourceOptions,
    as_json: Json = False,
) -> None:
    """Draw the clips that a model will get, with class names, captions and frame numbers.

    Exits with 1 if it meets an unreadable video, which is drawn black.
    """
    url = picture_url(output)
    if evaluation and flip:
        raise UsageError("--flip cannot apply to evaluation views: leave out --flip or --eval")
    options: dict[str, Any] = {**listing.keywords(), **asdict(clip), "size": size, "seed": seed}
    options["pixels"] = by_stream(pixels)
    if evaluation:
        pipe = kinetics_eval(source, batch_size=1, on_error="mark", **options)
    else:
        pipe = kinetics_train(
            source, batch_size=max_clips, flip=flip, tail="keep", on_error="mark", **options
        )
    batch = next(iter(pipe))
    write_picture(url, batch, pipe.classes, max_clips, max_frames, Storage(listing.storage_options))
    if as_json:
        shown = {key: map_tensors(batch[key], Tensor.tolist) for key in ("label", "frame_indices", "valid")}
        if any(captions := [caption_of(batch, at) for at in range(len(batch["path"]))]):
            shown["caption"] = captions
        shape = map_tensors(batch["video"], lambda video: list(video.shape))
        say_json({"output": output, "shape": shape, "path": batch["path"], **shown})
    else:
        say(f"Wrote {output}")
    exit_on_failures(pipe)


def picture_url(output: str) -> str:
    if not output.lower().endswith((".png", ".jpg", ".jpeg", ".gif")):
        raise UsageError(f"--output {output} is not valid: end it with .png, .jpg or .gif")
    return output_url("--output", output)


def write_picture(
    url: str, batch: dict[str, Any], classes: list[str] | None, clips: int, frames: int, storage: Storage
) -> None:
    """A contact sheet or, for a .gif, an animation at about the clips' own speed."""
    encoded, kind = io.BytesIO(), Image.registered_extensions()["." + url.rpartition(".")[2].lower()]
    if kind == "GIF":
        first, *rest = animate(batch, classes=classes, max_clips=clips)
        gaps: list[float] = []
        map_tensors(batch["pts_seconds"], lambda times: gaps.extend(times.diff().flatten().tolist()))
        milliseconds = min(max(round(1000 * median_low([g for g in gaps if g > 0] or [0.1])), 20), 1000)
        first.save(encoded, kind, save_all=True, append_images=rest, duration=milliseconds, loop=0)
    else:
        contact_sheet(batch, classes=classes, max_clips=clips, max_frames=frames).save(encoded, kind)
    storage.write(url, encoded.getvalue())
