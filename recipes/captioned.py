"""Clips with their captions, for video-language models."""

import random
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import torch

import clippipes as cp

_COLUMNS = ("caption", "captions", "text", "txt", "sentence", "description")


def captioned_clips(
    source: Any,
    *,
    caption: str | None = None,
    batch_size: int = 8,
    num_frames: int = 8,
    size: int | tuple[int, int] = 224,
    sampler: cp.ClipSampler | None = None,
    spatial: Any = None,
    uneven: Literal["pad", "list"] | None = None,
    transform: Callable[[torch.Tensor], Any] | None = None,
    audio: cp.Audio | bool | None = None,
    layout: str = "CTHW",
    seed: int = 0,
    tail: Literal["drop", "pad", "keep"] = "drop",
    on_error: Literal["raise", "skip", "replace", "mark"] = "replace",
    max_failures: int | None = None,
    threads: int | None = None,
    hwaccel: str | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    group: Any = None,
    **listing: Any,
) -> cp.Pipe[dict[str, Any]]:
    """Shuffled batches of frames from all over each video, with a list of texts as `caption`.

    Args:
        source: Whatever `list_videos` takes, or a pipe of videos. Only `columns` makes a label.
        caption: The column of texts, by default the first of caption, captions, text, txt, sentence and
            description. Where it holds a list, each epoch takes one at random.
        num_frames: One from each of this many equal parts of the video.
        uneven: As in `Pipe.collate_clips`, for a `sampler` such as `FramesAtRate`.
        **listing: For `list_videos`. The other arguments are those of `kinetics_train`.
    """
    if not isinstance(source, cp.Pipe):
        listing["columns"] = {"label": None, **(listing.get("columns") or {})}
    elif given := [name for name, value in listing.items() if value]:
        raise cp.UsageError(f"{given[0]} would have no effect on a pipe: pass it to list_videos")
    videos: cp.Pipe[cp.Video] = source if isinstance(source, cp.Pipe) else cp.list_videos(source, **listing)
    present = list(videos[0].extras)
    if not (columns := [name for name in ([caption] if caption else _COLUMNS) if name in present]):
        raise cp.UsageError(f"no column of captions is among {present}: name one with caption=")
    return (
        videos.shuffle_epochs(seed)
        .sample_clips(sampler or cp.SegmentFrames(num_frames), seed=seed)
        .batch(batch_size, drop_last=tail == "drop")
        .shard(rank=rank, world_size=world_size, group=group, tail=tail)
        .read_ranges()
        .decode_clips(
            spatial or cp.RandomResizedCrop(size, scale=(0.7, 1)),
            transform=transform,
            audio=audio,
            threads=threads,
            on_error=on_error,
            max_failures=max_failures,
            hwaccel=hwaccel,
        )
        .map(partial(with_one_caption, columns), seed=seed)
        .collate_clips(layout, uneven=uneven)
    )


def with_one_caption(columns: list[str], samples: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Datasets in a mix may each have another of the `columns`."""
    found = [next((s[name] for name in columns if s[name] not in (None, [])), "") for s in samples]
    texts = [random.choice(text) if isinstance(text, list) else text for text in found]
    return [sample | {"caption": str(text)} for sample, text in zip(samples, texts, strict=True)]
