"""Clips with their captions, for video-language models."""

import random
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal

import torch

import clippipes as cp

_COLUMNS = ("caption", "captions", "text", "txt", "sentence", "description", "sentences", "query", "prompt")
_PRINTED = re.compile(r"""(?s)\s*[\[{][\s\[{]*(b?('[^']*'|"[^"]*")\s*[,:\]]|array\(|\d+: ['"]).*(?<=[\]}])""")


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
    augment: Any = None,
    transform: Callable[[torch.Tensor], Any] | None = None,
    pixels: Any = None,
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
    """Build a training pipe of shuffled clips with captions, for video-language models.

    Frames span the whole video or segment, and the random crop keeps 70% to 100% of the area. No column is
    used as the label unless `columns` names one.

    Args:
        caption: The caption column, or a dotted name such as "captions.0.content". None takes the first of
            `caption`, `captions`, `text`, `txt`, `sentence`, `description`, `sentences`, `query` and
            `prompt`, ignoring case, or else reads the videos' sidecars. If a cell holds a list, each epoch
            picks one text at random. A video with no text gets "".
        num_frames: The video is divided into this many equal parts, and one frame is drawn from each.
        uneven: As in `Pipe.collate_clips`, for a `sampler` such as `FramesAtRate`.
        source, batch_size, size, sampler, spatial, layout, seed, tail: As in `kinetics_train`.
        augment, transform, pixels, audio, on_error, max_failures, threads, hwaccel: As in
            `Pipe.decode_clips`.
        rank, world_size, group: As in `Pipe.shard`.
        **listing: Options for `list_videos`.

    Returns:
        A pipe of batches like those of `kinetics_train`, with a list of strings as `caption`.

    Raises:
        UsageError: As in `kinetics_train`, or no caption column is found.
        DatasetError: As in `kinetics_train`, or a caption is not text. Captions after the first 100 examples
            are checked during iteration.

    Example:
        >>> rows = [{"path": cp.list_videos("videos")[0].path, "caption": "A cat."}]
        >>> batch = cp.recipes.captioned_clips(rows, batch_size=1, size=32)[0]
        >>> batch["video"].shape, batch["caption"]
        (torch.Size([1, 3, 8, 32, 32]), ['A cat.'])
    """
    if not isinstance(caption, str | None):
        raise cp.UsageError(f"caption={caption!r} is not valid: pass the name of a column")
    if not isinstance(source, cp.Pipe):
        listing["columns"] = {"label": None, **(listing.get("columns") or {})}
        listing["split"] = listing.get("split") or "?"  # "?" raises if there are several splits.
    elif given := [name for name, value in listing.items() if value]:
        raise cp.UsageError(f"{given[0]} would have no effect on a pipe: pass it to list_videos")
    videos: cp.Pipe[cp.Video] = source if isinstance(source, cp.Pipe) else cp.list_videos(source, **listing)
    columns = _caption_columns(videos, caption)
    if not columns and videos is not source and "sidecars" not in listing:
        videos = cp.list_videos(source, sidecars=True, **listing)
        columns = _caption_columns(videos, caption)
    if not columns:
        raise cp.UsageError(
            f"no caption column was found among {list(videos[0].extras)}: name one with caption=, put x.txt "
            'beside each x.mp4, or pass a list of dicts: [{"path": "a.mp4", "caption": "A kite."}, ...]'
        )
    return (
        videos.shuffle_epochs(seed)
        .sample_clips(sampler or cp.SegmentFrames(num_frames), seed=seed)
        .batch(batch_size, drop_last=tail == "drop")
        .shard(rank=rank, world_size=world_size, group=group, tail=tail)
        .read_ranges()
        .decode_clips(
            spatial or cp.RandomResizedCrop(size, scale=(0.7, 1)),
            pixels=pixels,
            augment=augment,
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


def _caption_columns(videos: cp.Pipe[cp.Video], caption: str | None) -> list[str]:
    """The caption columns to try, in order. Raises if a caption in the first 100 examples is not text."""
    first = [videos[at] for at in range(min(len(videos), 100))]

    def repeats(name: str) -> bool:
        return len({(v.path, str(v.extras.get(name))) for v in first}) == len({v.path for v in first})

    if caption:
        is_there = any(caption in v.extras or cp.get_field(v.extras, caption) is not None for v in first)
        columns = [caption] if is_there else []
    else:
        present = sorted(first[0].extras, key=str.islower, reverse=True)
        columns = [name for usual in _COLUMNS for name in present if name.lower() == usual]
        if len({(v.path, v.start_seconds, v.start_frame) for v in first}) > len({v.path for v in first}):
            columns.sort(key=repeats)  # Prefer a segment's own caption to that of its whole video.
    for video in first:
        _captions(video.path, video.extras, columns)
    return columns


def _captions(path: str, record: Mapping[str, Any], columns: list[str]) -> str | list[str]:
    """The text in the first non-empty column. Each dataset in a mix may use a different one of `columns`."""
    for name in columns:
        # A column whose name is taken, such as `label`, has the prefix `extra_`.
        cell = cp.get_field(record, f"extra_{name}") or cp.get_field(record, name)
        texts = [
            text for text in (cell if isinstance(cell, list) else [cell]) if text is not None and text == text
        ]
        for text in texts:
            if isinstance(text, dict | list | bytes) or _PRINTED.fullmatch(str(text).strip()):
                raise cp.DatasetError(
                    f"{path}: `{name}` holds {str(text)[:80]}, which is not text; {_advice(name, cell)}"
                )
        if texts:
            return list(map(str, texts)) if isinstance(cell, list) else str(cell)
    return ""


def _advice(name: str, cell: Any) -> str:
    """Suggest dotted names for the longest text in a dict, or in a list's first and last items."""
    found = {}
    for prefix in (f"{name}.0", f"{name}.-1")[: len(cell)] if isinstance(cell, list) else (name,):
        keys = [*re.findall(r"""["'](\w+)["']\s*:""", str(cp.get_field({name: cell}, prefix))), "0"]
        parts = {f"{prefix}.{key}": cp.get_field({name: cell}, f"{prefix}.{key}") for key in keys}
        if texts := {key: part for key, part in parts.items() if isinstance(part, str)}:
            longest = max(texts, key=lambda key: len(texts[key]))
            found[longest] = texts[longest]
    choices = " or ".join(f'caption="{key}" for {text[:40]!r}' for key, text in found.items())
    return f"pass {choices or 'the dotted name of a text field as caption='}"


def with_one_caption(columns: list[str], samples: list[dict[str, Any]]) -> list[dict[str, Any]]:
    found = [_captions(sample["path"], sample, columns) for sample in samples]
    texts = [random.choice(text) if isinstance(text, list) else text for text in found]
    return [sample | {"caption": text} for sample, text in zip(samples, texts, strict=True)]
