"""Batches of exactly P classes with K examples each."""

import os
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any, Literal

import torch

import clippipes as cp


def balanced_batches(
    source: Any,
    *,
    classes_per_batch: int,
    examples_per_class: int,
    key: Any = "label",
    small_classes: Literal["repeat", "drop", "raise"] = "repeat",
    num_batches: int | None = None,
    distinct_across_ranks: bool = False,
    num_frames: int | None = None,
    stride: int | None = None,
    size: int | tuple[int, int] | None = None,
    flip: bool | None = None,
    seed: int = 0,
    fps: float | Fraction | None = None,
    sampler: cp.ClipSampler | None = None,
    spatial: Any = None,
    augment: Any = None,
    transform: Callable[[torch.Tensor], torch.Tensor] | None = None,
    pixels: Any = None,
    audio: cp.Audio | bool | None = None,
    layout: str | None = None,
    on_error: Literal["raise", "skip", "replace", "mark"] | None = None,
    max_failures: int | None = None,
    threads: int | None = None,
    hwaccel: str | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    group: Any = None,
    **listing: Any,
) -> cp.Pipe[Any]:
    """Sharded P×K batches.

    Videos give batches like those of `kinetics_train`, and digits like those of `qmnist_digits`. TFRecords
    give lists of records with their `data`, and anything else gives lists of its items.

    Args:
        source: Whatever `list_videos` takes, or any labelled pipe, list or map-style dataset.
        classes_per_batch: With the arguments up to `distinct_across_ranks`, as in `Pipe.batch_by_class`.
        num_frames: With the arguments after it, as in `kinetics_train` and with its defaults. One that the
            source has no use for is refused.
        **listing: For `list_videos`.
    """
    clip = {"num_frames": num_frames, "stride": stride, "fps": fps, "sampler": sampler}
    crop = {"size": size, "flip": flip, "spatial": spatial, "layout": layout}
    decoding = {
        "augment": augment,
        "transform": transform,
        "pixels": pixels,
        "audio": audio,
        "threads": threads,
        "hwaccel": hwaccel,
    }
    decoding |= {"on_error": on_error, "max_failures": max_failures}
    given = {
        name: value for name, value in {**clip, **crop, **decoding, **listing}.items() if value is not None
    }

    def take(*names: str) -> dict[str, Any]:
        """Move options out of `given`, so that those that no stage took are left there."""
        return {name: given.pop(name) for name in names if name in given}

    one_split: dict[str, Any] = {"split": "?"}  # It refuses to mix held-out rows in.
    pipe: cp.Pipe[Any] = (
        cp.list_videos(source, **one_split | take(*listing)) if names_videos(source) else cp.Pipe(source)
    )
    first = next(iter(pipe), None)
    if isinstance(first, cp.Video) and not isinstance(first, cp.Clip):
        clips = cp.RandomClips(**{"num_frames": 16, "stride": 4, **take("num_frames", "stride", "fps")})
        pipe = pipe.sample_clips(given.pop("sampler", clips), seed=seed)
    pipe = pipe.batch_by_class(
        classes_per_batch,
        examples_per_class,
        key=key,
        seed=seed,
        small_classes=small_classes,
        num_batches=num_batches,
        distinct_across_ranks=distinct_across_ranks,
    ).shard(rank=rank, world_size=world_size, group=group)
    if isinstance(first, cp.Video | cp.Record):
        pipe = pipe.read_ranges(**take("storage_options", "cache"))
    if isinstance(first, cp.Video):
        spatial = given.pop("spatial", cp.RandomResizedCrop(**{"size": 224, **take("size", "flip")}))
        pipe = pipe.decode_clips(spatial, **{"on_error": "replace", **take(*decoding)})
        pipe = pipe.collate_clips(**take("layout"))
    if given:
        raise cp.UsageError(
            f"{', '.join(given)} would have no effect on a source that already gives {type(first).__name__} "
            "items: leave it out, or set it where the source is made"
        )
    return pipe.collate_digits() if isinstance(first, cp.Digit) else pipe


def names_videos(source: Any) -> bool:
    """A path, paths and (path, label) pairs do. Anything else holds its own examples."""
    first: Any = source[0] if isinstance(source, list | tuple) and source else None
    path = first[0] if type(first) in (list, tuple) and len(first) == 2 else first
    return isinstance(source, str | os.PathLike | Mapping) or isinstance(path, str | os.PathLike)
