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
    """Build a sharded pipe of batches with exactly P classes and K examples of each.

    This is `Pipe.batch_by_class`, then `Pipe.shard`, then any reading and decoding that the source needs.

    Args:
        source: A path, DataFrame, Arrow table, or list of paths or (path, label) pairs, for `list_videos`;
            or any labelled list, map-style dataset or pipe with random access. Wrap (text, label) pairs in
            `cp.Pipe`, or the texts are taken for video paths.
        classes_per_batch, examples_per_class, key, small_classes, num_batches, distinct_across_ranks: As in
            `Pipe.batch_by_class`.
        num_frames, stride, fps, size, flip, sampler, spatial, layout, seed: As in `kinetics_train`, whose
            defaults replace None.
        augment, transform, pixels, audio, on_error, max_failures, threads, hwaccel: As in
            `Pipe.decode_clips`. `on_error=None` means "replace".
        rank, world_size, group: As in `Pipe.shard`.
        **listing: Options for `list_videos`.

    Returns:
        A pipe of batches, whose form depends on the source.

        - Paths, videos or clips: a dict like that of `kinetics_train`.
        - Digits: a dict like that of `qmnist_digits`.
        - TFRecords: a list of records with their `data`, ready for `Pipe.parse_records`.
        - Anything else: a list of its items, ready for `map(default_collate)`.

    Raises:
        UsageError: As in `Pipe.batch_by_class`, or an option does not apply to the source, such as
            `num_frames` to a list of dicts.
        DatasetError: As in `Pipe.batch_by_class` and `list_videos`.

    Example:
        >>> pipe = cp.recipes.balanced_batches("videos", classes_per_batch=2, examples_per_class=2, size=32)
        >>> pipe[0]["label"]
        tensor([0, 0, 1, 1])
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
        """Pop these options from `given`, which ends up holding only the unused options."""
        return {name: given.pop(name) for name in names if name in given}

    one_split: dict[str, Any] = {"split": "?"}  # "?" raises if the source has several splits.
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
            f"{', '.join(given)} would have no effect on a source of {type(first).__name__} items: "
            "remove it, or set it where the source is built"
        )
    return pipe.collate_digits() if isinstance(first, cp.Digit) else pipe


def names_videos(source: Any) -> bool:
    """Whether `source` is for `list_videos`: a path, a mapping, a table, or a list of paths or pairs."""
    if hasattr(source, "columns") and hasattr(source, "__arrow_c_stream__"):  # A DataFrame or Arrow table.
        return True
    first: Any = source[0] if isinstance(source, list | tuple) and source else None
    path = first[0] if type(first) in (list, tuple) and len(first) == 2 else first
    return isinstance(source, str | os.PathLike | Mapping) or isinstance(path, str | os.PathLike)
