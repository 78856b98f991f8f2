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
    """Shuffled batches of frames from all over each video, with a list of texts as `caption`.

    Args:
        source: Whatever `list_videos` takes, or a pipe of videos. Only `columns` makes a label.
        caption: The column of texts, or a dotted name such as "captions.0.content". By default the first of
            caption, captions, text, txt, sentence, description, sentences, query and prompt; or else the
            videos' sidecars. Where it holds a list, each epoch takes one at random.
        num_frames: One from each of this many equal parts of the video.
        uneven: As in `Pipe.collate_clips`, for a `sampler` such as `FramesAtRate`.
        **listing: For `list_videos`. The other arguments are those of `kinetics_train`.
    """
    if not isinstance(caption, str | None):
        raise cp.UsageError(f"caption={caption!r} is not valid: pass the name of a column")
    if not isinstance(source, cp.Pipe):
        listing["columns"] = {"label": None, **(listing.get("columns") or {})}
        listing["split"] = listing.get("split") or "?"  # It refuses to mix held-out rows in.
    elif given := [name for name, value in listing.items() if value]:
        raise cp.UsageError(f"{given[0]} would have no effect on a pipe: pass it to list_videos")
    videos: cp.Pipe[cp.Video] = source if isinstance(source, cp.Pipe) else cp.list_videos(source, **listing)
    columns = _caption_columns(videos, caption)
    if not columns and videos is not source and "sidecars" not in listing:
        videos = cp.list_videos(source, sidecars=True, **listing)
        columns = _caption_columns(videos, caption)
    if not columns:
        raise cp.UsageError(
            f"no column of captions is among {list(videos[0].extras)}: name one with caption=, put x.txt "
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
    """The names to look for, in order. What is no text is refused now, as far as the first examples show."""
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
            columns.sort(key=repeats)  # A segment's own text comes before that of its whole video.
    for video in first:
        _captions(video.path, video.extras, columns)
    return columns


def _captions(path: str, record: Mapping[str, Any], columns: list[str]) -> str | list[str]:
    """Datasets in a mix may each have another of the `columns`."""
    for name in columns:
        cell = cp.get_field(record, f"extra_{name}") or cp.get_field(record, name)  # As `label` is renamed.
        texts = [
            text for text in (cell if isinstance(cell, list) else [cell]) if text is not None and text == text
        ]
        for text in texts:
            if isinstance(text, dict | list | bytes) or _PRINTED.fullmatch(str(text).strip()):
                raise cp.DatasetError(
                    f"{path}: `{name}` holds {str(text)[:80]}, which is no text; {_advice(name, cell)}"
                )
        if texts:
            return list(map(str, texts)) if isinstance(cell, list) else str(cell)
    return ""


def _advice(name: str, cell: Any) -> str:
    """The longest text of a dict, or of a list's first and last items."""
    found = {}
    for prefix in (f"{name}.0", f"{name}.-1")[: len(cell)] if isinstance(cell, list) else (name,):
        keys = [*re.findall(r"""["'](\w+)["']\s*:""", str(cp.get_field({name: cell}, prefix))), "0"]
        parts = {f"{prefix}.{key}": cp.get_field({name: cell}, f"{prefix}.{key}") for key in keys}
        if texts := {key: part for key, part in parts.items() if isinstance(part, str)}:
            longest = max(texts, key=lambda key: len(texts[key]))
            found[longest] = texts[longest]
    choices = " or ".join(f'caption="{key}" for {text[:40]!r}' for key, text in found.items())
    return f"pass {choices or 'a dotted name that reaches one as caption='}"


def with_one_caption(columns: list[str], samples: list[dict[str, Any]]) -> list[dict[str, Any]]:
    found = [_captions(sample["path"], sample, columns) for sample in samples]
    texts = [random.choice(text) if isinstance(text, list) else text for text in found]
    return [sample | {"caption": text} for sample, text in zip(samples, texts, strict=True)]
