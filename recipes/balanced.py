"""Batches of exactly P classes with K examples each."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Unpack

from torch.utils.data import Dataset

from clippipes.catalog.catalog import Video
from clippipes.catalog.digits import Digit
from clippipes.catalog.listing import Source
from clippipes.catalog.tfrecords import Record
from clippipes.errors import UsageError
from clippipes.pipes.balance import ClassKey, Small
from clippipes.pipes.clip import Clip
from clippipes.pipes.list_videos import list_videos
from clippipes.pipes.pipe import Pipe
from clippipes.recipes.options import (
    DecodeOptions,
    ListOptions,
    ShardOptions,
    VideoOptions,
    checked,
)
from clippipes.sampling.clips import RandomClips
from clippipes.sampling.spatial import RandomResizedCrop, Size

_READING = ("storage_options", "cache")
_SAMPLING = ("num_frames", "stride", "fps")
_CROPPING = ("size", "flip")


@checked(VideoOptions)
def balanced_batches(
    source: Source | Pipe[Any] | Dataset[Any] | Sequence[Any],
    *,
    classes_per_batch: int,
    examples_per_class: int,
    key: ClassKey = "label",
    small_classes: Small = "repeat",
    num_batches: int | None = None,
    distinct_across_ranks: bool = False,
    num_frames: int | None = None,
    stride: int | None = None,
    size: Size | None = None,
    flip: bool | None = None,
    seed: int = 0,
    **options: Unpack[VideoOptions],
) -> Pipe[Any]:
    """Sharded P×K batches, as `Pipe.batch_by_class` plans them.

    Videos give batches like those of `kinetics_train`, with its defaults, and digits like those of
    `qmnist_digits`. TFRecords give lists of records with their `data`, and any other labelled pipe, list
    or dataset gives lists of its items. An option that the source has no use for is refused.
    """
    own = {"num_frames": num_frames, "stride": stride, "size": size, "flip": flip}
    given: dict[str, Any] = {name: value for name, value in {**own, **options}.items() if value is not None}
    ranks = _take(given, ShardOptions.__annotations__)
    pipe = _pipe_of(source, given)
    first = next(iter(pipe), None)
    if isinstance(first, Video) and not isinstance(first, Clip):
        sampler = RandomClips(**{"num_frames": 16, "stride": 4, **_take(given, _SAMPLING)})
        pipe = pipe.sample_clips(given.pop("sampler", sampler), seed=seed)
    pipe = pipe.batch_by_class(
        classes_per_batch,
        examples_per_class,
        key=key,
        seed=seed,
        small_classes=small_classes,
        num_batches=num_batches,
        distinct_across_ranks=distinct_across_ranks,
    ).shard(**ranks)
    if isinstance(first, Video | Record):
        pipe = pipe.read_ranges(**_take(given, _READING))
    if isinstance(first, Video):
        spatial = given.pop("spatial", RandomResizedCrop(**{"size": 224, **_take(given, _CROPPING)}))
        decoding = {"on_error": "replace", **_take(given, DecodeOptions.__annotations__)}
        pipe = pipe.decode_clips(spatial, **decoding).collate_clips(**_take(given, ["layout"]))
    if given:
        raise UsageError(
            f"{', '.join(given)} would have no effect on a source that already gives {type(first).__name__} "
            "items: leave it out, or set it where the source is made"
        )
    return pipe.collate_digits() if isinstance(first, Digit) else pipe


def _pipe_of(source: Any, given: dict[str, Any]) -> Pipe[Any]:
    """A path, paths and (path, label) pairs name videos. Anything else holds its own examples."""
    first: Any = source[0] if isinstance(source, list | tuple) and source else None
    path = first[0] if type(first) in (list, tuple) and len(first) == 2 else first
    if isinstance(source, str | os.PathLike | Mapping) or isinstance(path, str | os.PathLike):
        return list_videos(source, **_take(given, ListOptions.__annotations__))
    return Pipe(source)


def _take(given: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    """Move options out of `given`, so that those that no stage took are left there."""
    return {name: given.pop(name) for name in names if name in given}
