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
    """Shuffled batches of random clips, randomly cropped: `video` is uint8 (B, C, T, H, W).

    Args:
        source: Whatever `list_videos` takes, or a pipe of videos.
        batch_size: Clips in a batch, on each rank.
        num_frames: Frames in a clip, `stride` apart after resampling to `fps`.
        size: The output's side, or (height, width). `flip` mirrors half of the clips.
        clips_per_video: A video's clips are neighbours in the batch, and share one decoding pass.
        tail: With `rank`, `world_size` and `group`, as in `Pipe.shard`.
        seed: Decides the order, the clips and the crops.
        sampler: In place of the random clips.
        spatial: In place of the random resized crop.
        layout: As in `Pipe.collate_clips`.
        on_error: With `augment`, `transform`, `pixels`, `audio`, `max_failures`, `threads` and `hwaccel`, as
            in `Pipe.decode_clips`. By default a bad file is replaced by a video of its class.
        **listing: For `list_videos`.
    """
    clips = cp.RandomClips(num_frames, stride=stride, fps=fps, clips_per_video=clips_per_video)
    return (
        videos_of(source, listing, default_split="?")  # It refuses to mix held-out rows in.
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
    """Every video once, in order: `video` is uint8 (B, V, C, T, H, W), with each clip's crops together.

    Padding and bad files have `valid` False, and no video ever stands in for another.

    Args:
        source: Whatever `list_videos` takes, or a pipe of videos.
        batch_size: Videos in a batch, on each rank.
        resize: The short side is scaled to this, by default `size`.
        clips_per_video: Evenly spaced clips.
        crops: 1 or 3 of each clip.
        **listing: For `list_videos`. The other arguments are those of `kinetics_train`.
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


def videos_of(source: Any, listing: dict[str, Any], default_split: Any = None) -> cp.Pipe[cp.Video]:
    if not isinstance(source, cp.Pipe):
        return cp.list_videos(source, **listing | {"split": listing.get("split") or default_split})
    if given := [name for name, value in listing.items() if value]:
        raise cp.UsageError(f"{given[0]} would have no effect on a pipe: pass it to list_videos")
    return source
