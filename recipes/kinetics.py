"""Training and evaluation pipelines for labelled videos."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any, Literal

import torch

import clippipes as cp


def kinetics_train(
    source: Any,
    *,
    batch_size: int = 8,
    num_frames: int = 16,
    stride: int = 4,
    size: int | tuple[int, int] = 224,
    flip: bool = False,
    clips_per_video: int = 1,
    tail: Literal["drop", "pad", "keep"] = "drop",
    seed: int = 0,
    fps: float | Fraction | None = None,
    sampler: cp.ClipSampler | None = None,
    spatial: Any = None,
    augment: Any = None,
    transform: Callable[[torch.Tensor], torch.Tensor] | None = None,
    pixels: Any = None,
    audio: cp.Audio | bool | None = None,
    layout: str = "CTHW",
    on_error: Literal["raise", "skip", "replace", "mark"] = "replace",
    max_failures: int | None = None,
    threads: int | None = None,
    hwaccel: str | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    group: Any = None,
    **listing: Any,
) -> cp.Pipe[dict[str, Any]]:
    """Build a training pipe of shuffled random clips, each with a random resized crop.

    Args:
        source: Any source that `list_videos` accepts, or a pipe of videos.
        batch_size: The clips in a batch, on each rank.
        num_frames, stride, fps: A clip has `num_frames` frames, `stride` apart after resampling to `fps`.
            `fps=None` keeps each video's own rate.
        size: The output size, as a number or (height, width).
        flip: Mirror half of the clips. This corrupts labels that distinguish left from right.
        clips_per_video: The clips to draw from each video. They are consecutive, and those in one batch
            share a decoding pass.
        seed: Determines the order, clips, crops and augmentations.
        sampler: Replaces the recipe's clip sampler, and with it `num_frames`, `stride`, `fps` and
            `clips_per_video`. Passing one of those with a conflicting value gives a warning.
        spatial: Likewise replaces the recipe's crop, and with it `size` and `flip`.
        augment, transform, pixels, audio, on_error, max_failures, threads, hwaccel: As in
            `Pipe.decode_clips`.
        layout: As in `Pipe.collate_clips`.
        tail, rank, world_size, group: As in `Pipe.shard`. `tail="drop"` also drops a short last batch.
        **listing: Options for `list_videos`, such as `annotations`, `split`, `classes` or `cache`.

    Returns:
        A sharded pipe of batches, in which `video` is uint8 (B, C, T, H, W) by default.

    Raises:
        UsageError: An option is unknown or invalid, a listing option is passed with a pipe, or the dataset
            is too small for one step.
        DatasetError: The source cannot be listed, or has several splits and `split` does not choose one.

    Example:
        >>> pipe = cp.recipes.kinetics_train("videos", batch_size=4, num_frames=8, stride=2, size=32)
        >>> len(pipe), pipe[0]["video"].shape
        (3, torch.Size([4, 3, 8, 32, 32]))
    """
    clips = cp.RandomClips(num_frames, stride=stride, fps=fps, clips_per_video=clips_per_video)
    return (
        videos_of(source, listing)
        .shuffle_epochs(seed)
        .sample_clips(sampler or clips, seed=seed)
        .batch(batch_size, drop_last=tail == "drop")
        .shard(rank=rank, world_size=world_size, group=group, tail=tail)
        .read_ranges()
        .decode_clips(
            spatial or cp.RandomResizedCrop(size, flip=flip),
            pixels=pixels,
            augment=augment,
            transform=transform,
            audio=audio,
            threads=threads,
            on_error=on_error,
            max_failures=max_failures,
            hwaccel=hwaccel,
        )
        .collate_clips(layout)
    )


def kinetics_eval(
    source: Any,
    *,
    batch_size: int = 2,
    num_frames: int = 16,
    stride: int = 4,
    size: int | tuple[int, int] = 224,
    resize: int | tuple[int, int] | None = None,
    clips_per_video: int = 10,
    crops: int = 3,
    seed: int = 0,
    fps: float | Fraction | None = None,
    sampler: cp.ClipSampler | None = None,
    spatial: Any = None,
    augment: Any = None,
    transform: Callable[[torch.Tensor], torch.Tensor] | None = None,
    pixels: Any = None,
    audio: cp.Audio | bool | None = None,
    layout: str = "CTHW",
    on_error: Literal["raise", "skip", "replace", "mark"] = "mark",
    max_failures: int | None = None,
    threads: int | None = None,
    hwaccel: str | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    group: Any = None,
    **listing: Any,
) -> cp.Pipe[dict[str, Any]]:
    """Build an evaluation pipe that yields every video once, in order, as evenly spaced clips × crops.

    Padding and bad files have `valid` False. No video ever stands in for another, so `on_error="replace"`
    means "mark".

    Args:
        batch_size: The videos in a batch, on each rank.
        resize: The short side, or (height, width), to scale to before cropping. None means the short side
            of `size`.
        clips_per_video: The number of evenly spaced clips.
        crops: 1 for a centre crop, or 3 for crops along the long side.
        spatial: Replaces the crop, and with it `size`, `resize` and `crops`.
        source, num_frames, stride, fps, size, seed, sampler, layout: As in `kinetics_train`.
        augment, transform, pixels, audio, on_error, max_failures, threads, hwaccel: As in
            `Pipe.decode_clips`.
        rank, world_size, group: As in `Pipe.shard`.
        **listing: Options for `list_videos`.

    Returns:
        A sharded pipe of batches, in which `video` is uint8 (B, V, C, T, H, W) by default. V is clips ×
        crops, and a clip's crops are consecutive.

    Raises:
        UsageError: An option is unknown or invalid, or a listing option is passed with a pipe.
        DatasetError: As in `kinetics_train`.

    Example:
        >>> pipe = cp.recipes.kinetics_eval("videos", num_frames=4, size=32, clips_per_video=2)
        >>> len(pipe), pipe[0]["video"].shape
        (6, torch.Size([2, 6, 3, 4, 32, 32]))
    """
    if crops not in (1, 3):
        raise cp.UsageError(f"crops={crops!r} is not valid: pass one of 1, 3")
    clips = cp.SpacedClips(num_frames, stride=stride, fps=fps, clips_per_video=clips_per_video)
    resize = resize or (min(size) if isinstance(size, tuple | list) else size)
    return (
        videos_of(source, listing)
        .sample_clips(sampler or clips, seed=seed, as_views=True)
        .batch(batch_size)
        .shard(rank=rank, world_size=world_size, group=group, tail="pad")
        .read_ranges()
        .decode_clips(
            spatial or (cp.ThreeCrop if crops == 3 else cp.CenterCrop)(size, resize=resize),
            pixels=pixels,
            augment=augment,
            transform=transform,
            audio=audio,
            threads=threads,
            on_error="mark" if on_error == "replace" else on_error,
            max_failures=max_failures,
            hwaccel=hwaccel,
        )
        .collate_clips(layout)
    )


def videos_of(source: Any, listing: dict[str, Any]) -> cp.Pipe[cp.Video]:
    if not isinstance(source, cp.Pipe):
        listing["split"] = listing.get("split") or "?"  # "?" raises if there are several splits.
        return cp.list_videos(source, **listing)
    if given := [name for name, value in listing.items() if value]:
        raise cp.UsageError(f"{given[0]} would have no effect on a pipe: pass it to list_videos")
    return source
