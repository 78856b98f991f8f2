"""The keyword options that recipes share, by the stage that each goes to."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from fractions import Fraction
from functools import wraps
from inspect import signature
from typing import Any, ParamSpec, TypedDict, TypeVar

from clippipes.catalog.listing import Source
from clippipes.errors import ClipPipesWarning, UsageError
from clippipes.loader.loader import Loader
from clippipes.pipes.decode import OnError
from clippipes.pipes.list_videos import list_videos
from clippipes.pipes.pipe import Pipe
from clippipes.pipes.transform import Transform
from clippipes.sampling.clips import ClipSampler
from clippipes.sampling.spatial import Spatial
from clippipes.storage.cache import DiskCache
from clippipes.storage.urls import StrPath
from clippipes.video.audio import Audio

P = ParamSpec("P")
R = TypeVar("R")

_REPLACED = {
    "sampler": ("num_frames", "stride", "fps", "clips_per_video"),
    "spatial": ("size", "resize", "crops", "flip"),
}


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


def videos_of(source: Source | Pipe[Any], options: Mapping[str, Any]) -> Pipe[Any]:
    """`source` listed with its options, or itself where it is a pipe already."""
    listing = pick(options, ListOptions)
    if not isinstance(source, Pipe):
        return list_videos(source, **listing)
    if given := [name for name, value in listing.items() if value]:
        raise UsageError(f"{given[0]} would have no effect on a pipe: pass it to list_videos")
    return source


def checked(shared: type[Any]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Make a recipe refuse an option that is neither its own nor `shared`, and warn of one that is lost."""

    def decorate(recipe: Callable[P, R]) -> Callable[P, R]:
        known = [*filter("options".__ne__, signature(recipe).parameters), *shared.__annotations__]

        @wraps(recipe)
        def checking(*arguments: P.args, **options: P.kwargs) -> R:
            for name in options.keys() - known:
                raise UsageError(f"{name} is not an option of {recipe.__name__}: {_advice(name, known)}")
            _warn_of_overruled(options)
            return recipe(*arguments, **options)

        return checking

    return decorate


def _advice(name: str, known: list[str]) -> str:
    if name in signature(Loader).parameters:
        return "pass it to Loader"
    close = get_close_matches(name, known, 1)
    return f"did you mean {close[0]}?" if close else f"it takes {', '.join(known)}"


def _warn_of_overruled(options: Mapping[str, Any]) -> None:
    for owner, names in _REPLACED.items():
        for name in names if options.get(owner) is not None else ():
            value = options.get(name)
            if value and value != getattr(options[owner], name, None):
                message = f"{name}={value!r} has no effect, since {owner}= replaces it: set it there"
                warnings.warn(message, ClipPipesWarning, stacklevel=3)
