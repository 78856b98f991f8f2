"""Batches of exactly P classes with K examples each."""

from typing import Any, Unpack

from torch.utils.data import Dataset

from clippipes.catalog.catalog import Video
from clippipes.pipes.balance import Small
from clippipes.pipes.items import Key
from clippipes.pipes.list_videos import Source, list_videos
from clippipes.pipes.pipe import Pipe
from clippipes.recipes.options import (
    DecodeOptions,
    ListOptions,
    ShardOptions,
    VideoOptions,
    check_options,
    pick,
)
from clippipes.sampling.clips import RandomClips
from clippipes.sampling.spatial import RandomResizedCrop, Size


def balanced_batches(
    source: Source | Pipe[Any] | Dataset[Any],
    *,
    classes_per_batch: int,
    examples_per_class: int,
    key: Key = "label",
    small_classes: Small = "repeat",
    num_batches: int | None = None,
    distinct_across_ranks: bool = False,
    num_frames: int = 16,
    stride: int = 4,
    size: Size = 224,
    flip: bool = False,
    seed: int = 0,
    **options: Unpack[VideoOptions],
) -> Pipe[Any]:
    """Sharded P×K batches, as `Pipe.batch_by_class` plans them.

    A video source, or a pipe of videos, gives batches like those of `kinetics_train`. Any other labelled
    pipe or dataset gives lists of its items, for the caller's own `read_ranges` or `map`.
    """
    check_options(options, VideoOptions)
    pipe: Pipe[Any] = (
        Pipe(source) if isinstance(source, Dataset) else list_videos(source, **pick(options, ListOptions))
    )
    of_videos = isinstance(next(iter(pipe), None), Video)
    if of_videos:
        sampler = options.get("sampler") or RandomClips(num_frames, stride=stride, fps=options.get("fps"))
        pipe = pipe.sample_clips(sampler, seed=seed)
    pipe = pipe.batch_by_class(
        classes_per_batch,
        examples_per_class,
        key=key,
        seed=seed,
        small_classes=small_classes,
        num_batches=num_batches,
        distinct_across_ranks=distinct_across_ranks,
    ).shard(**pick(options, ShardOptions))
    if not of_videos:
        return pipe
    options.setdefault("on_error", "replace")
    return (
        pipe.read_ranges()
        .decode_clips(
            options.get("spatial") or RandomResizedCrop(size, flip=flip), **pick(options, DecodeOptions)
        )
        .collate_clips(options.get("layout", "CTHW"))
    )
