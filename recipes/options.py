"""The keyword options that recipes share, by the stage that each goes to."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from fractions import Fraction
from typing import Any, TypedDict

from clippipes.errors import UsageError
from clippipes.pipes.decode import OnError
from clippipes.pipes.transform import Transform
from clippipes.sampling.clips import ClipSampler
from clippipes.sampling.spatial import Spatial
from clippipes.storage.cache import DiskCache
from clippipes.storage.urls import StrPath
from clippipes.video.audio import Audio


class ShardOptions(TypedDict, total=False):
    """For `Pipe.shard`."""

    rank: int | None
    world_size: int | None
    group: Any


class ListOptions(TypedDict, total=False):
    """For `list_videos`."""

    annotations: StrPath | None
    annotation_format: str | None
    split: str | None
    fold: int | None
    classes: Sequence[str] | StrPath | None
    strict: bool
    index: StrPath | None
    storage_options: Mapping[str, Any] | None
    cache: DiskCache | StrPath | None


class DecodeOptions(TypedDict, total=False):
    """For `Pipe.decode_clips`."""

    transform: Transform | None
    audio: Audio | bool | None
    threads: int | None
    on_error: OnError
    max_failures: int | None
    hwaccel: str | None


class VideoOptions(ShardOptions, ListOptions, DecodeOptions, total=False):
    """`sampler` and `spatial` replace a recipe's own choice of clips and crop."""

    fps: float | Fraction | None
    sampler: ClipSampler | None
    spatial: Spatial | None
    layout: str


def pick(options: Mapping[str, Any], kind: type[Any]) -> dict[str, Any]:
    """Those of `options` that are of `kind`."""
    return {name: value for name, value in options.items() if name in kind.__annotations__}


def check_options(options: Mapping[str, Any], kind: type[Any]) -> None:
    for name in options.keys() - kind.__annotations__.keys():
        close = get_close_matches(name, kind.__annotations__, 1)
        fix = (
            f"did you mean {close[0]}?" if close else f"the shared ones are {', '.join(kind.__annotations__)}"
        )
        raise UsageError(f"{name} is not an option of this recipe: {fix}")
