"""Pictures of a batch, as the model gets it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from clippipes.errors import UsageError, check_int
from clippipes.labels.roles import CAPTION_NAMES
from clippipes.labels.spelling import spelling
from clippipes.runtime.device import Normalize, map_tensors
from clippipes.stages.collate_clips import check_layout

_PAPER, _INK, _FAINT, _ALERT = "#16181d", "#f2f4f8", "#98a1b0", "#ff8a80"
_SHOWN = ("label", "path", "valid", "failed")
_MARGIN, _GAP, _LINE = 12, 3, 26
_SMALLEST_TILE, _LARGEST_TILE, _GRID_COLUMNS = 112, 224, 4


@dataclass(frozen=True)
class _Row:
    """One clip. Its pixels are uint8 (T, H, W, 3)."""

    pixels: torch.Tensor
    numbers: list[int]
    title: str
    detail: str
    alert: str
    caption: str


def preview(
    batch: Mapping[str, Any],
    *,
    classes: Sequence[str] | None = None,
    max_clips: int = 8,
    max_frames: int = 8,
    normalize: Normalize | None = None,
    layout: str | None = None,
) -> Image.Image:
    """Draw a batch as a contact sheet, with a row for each clip.

    Each row shows the clip's class, file name, caption and frame numbers. Stand-ins, padding and unreadable
    videos are marked. Frame numbers are omitted if a transform changed the number of frames.

    Args:
        batch: A batch from `Pipe.collate_clips` or a `Loader`, after any transform.
        classes: Names for the labels. A multi-hot label shows all its names. With None, numbers are shown.
        max_clips: The maximum number of rows. A batch with views gets rows for evenly spaced views.
        max_frames: The maximum number of columns, which show evenly spaced frames.
        normalize: The `Normalize` to undo. With None, floats from 0 to 1 or 0 to 255 are drawn as they are,
            and other values are stretched to fit.
        layout: The order of a clip's axes, such as "TCHW". None infers it from the shape, which can be
            ambiguous, as with three-frame clips.

    Returns:
        A PIL image, which a notebook displays and `.save(path)` writes.

    Raises:
        UsageError: `batch` is not one batch of clips, or `classes` has no name for a label.

    Example:
        >>> pipe = cp.recipes.kinetics_train("videos", batch_size=2, num_frames=4, size=32)
        >>> sheet = cp.preview(next(iter(pipe)), classes=pipe.classes)
        >>> sheet.size
        (481, 300)
    """
    check_int("max_frames", max_frames)
    rows = _rows(batch, classes, max_clips, normalize, layout)
    columns = min(max(len(row.numbers) for row in rows), max_frames)
    sizes = [_tile_size(row, 160 if columns > 4 else _LARGEST_TILE) for row in rows]
    width, height = map(max, zip(*sizes, strict=True))
    lines = 1 + any(row.caption for row in rows)
    span, pitch = max(360, columns * (width + _GAP) - _GAP), lines * _LINE + height + 6
    sheet = Image.new("RGB", (span + 2 * _MARGIN, len(rows) * pitch + _MARGIN), _PAPER)
    for line, row in enumerate(rows):
        top = 6 + line * pitch
        sheet.paste(_heading(row, span, lines), (_MARGIN, top))
        for column, step in enumerate(_evenly(len(row.numbers), max_frames)):
            sheet.paste(
                _tile(row, step, *sizes[line]), (_MARGIN + column * (width + _GAP), top + lines * _LINE)
            )
    return sheet


def animate(batch: Mapping[str, Any], *, classes: Sequence[str] | None, max_clips: int) -> list[Image.Image]:
    """A picture for each of the clips' frames, with the clips side by side."""
    rows = _rows(batch, classes, max_clips, None, None)
    width, height = _tile_size(rows[0], _LARGEST_TILE)
    lines = 1 + any(row.caption for row in rows)
    columns, across, down = min(len(rows), _GRID_COLUMNS), width + _MARGIN, lines * _LINE + height + 6
    pictures = []
    for step in range(len(rows[0].numbers)):
        picture = Image.new(
            "RGB", (columns * across + _MARGIN, -(-len(rows) // columns) * down + _MARGIN), _PAPER
        )
        for place, row in enumerate(rows):
            left, top = _MARGIN + place % columns * across, 6 + place // columns * down
            picture.paste(_heading(row, width, lines), (left, top))
            picture.paste(_tile(row, step, width, height), (left, top + lines * _LINE))
        pictures.append(picture)
    return pictures


def _rows(
    batch: Mapping[str, Any],
    classes: Sequence[str] | None,
    max_clips: int,
    normalize: Normalize | None,
    layout: str | None,
) -> list[_Row]:
    check_int("max_clips", max_clips)
    video = batch.get("video") if isinstance(batch, Mapping) else None
    if isinstance(video, dict | list) and (parts := _parts(batch)):
        each = max(1, max_clips // len(parts))
        return [
            replace(row, detail=f"{name}   {row.detail}".strip())
            for name, part in parts[: max(max_clips, len(video) * isinstance(video, dict))]
            for row in _rows(part, classes, each, normalize, layout)
        ]
    if not isinstance(video, torch.Tensor) or video.ndim not in (5, 6) or not video.numel():
        raise UsageError(
            "preview takes one batch, whose 'video' is (B, C, T, H, W) or (B, V, C, T, H, W): "
            "pass next(iter(loader))"
        )
    numbers = batch.get("frame_indices")
    video = _channels_last(video.detach(), layout, None if numbers is None else numbers.shape[-1])
    video = video if video.ndim == 6 else video[:, None]
    samples, views, length = video.shape[:3]
    numbers = torch.arange(length).expand(samples, views, -1) if numbers is None else numbers
    numbers = numbers.reshape(samples, views, -1)
    if numbers.shape[-1] != length:  # A transform changed the length, so the frames' origins are unknown.
        numbers = torch.full((samples, views, length), -1)
    samples = min(samples, max_clips)
    places = [(sample, view) for sample in range(samples) for view in _evenly(views, max_clips // samples)]
    pixels = _as_bytes(torch.stack([video[place].cpu() for place in places]), normalize)
    rows = []
    for (sample, view), clip in zip(places, pixels.expand(-1, -1, -1, -1, 3), strict=True):
        path = str(batch["path"][sample]).rpartition("/")[2] if "path" in batch else ""
        detail = f"view {view}   {path}" if views > 1 else path
        title = _title(batch["label"][sample], classes) if "label" in batch else ""
        rows.append(
            _Row(
                clip,
                numbers[sample, view].tolist(),
                title,
                detail,
                _alert(batch, sample),
                caption_of(batch, sample),
            )
        )
    return rows


def caption_of(batch: Mapping[str, Any], sample: int) -> str:
    """A sample's text from the first column that is named for captions, or the first of a list of them."""
    columns = {spelling(str(key)): values for key, values in batch.items() if isinstance(values, list)}
    cells = (columns[name][sample] for name in CAPTION_NAMES if name in columns)
    texts = (cell[0] if isinstance(cell, list) and cell else cell for cell in cells)
    return next((" ".join(text.split()) for text in texts if isinstance(text, str)), "")


def _parts(batch: Mapping[str, Any]) -> list[tuple[str, Mapping[str, Any]]]:
    """A batch for each named view, for each part that a transform returned, or for each clip of a list."""
    video, numbers = batch["video"], batch.get("frame_indices")
    paths = batch.get("path") or [""]
    are_lists = isinstance(paths[0], list)
    if are_lists or (isinstance(video, list) and isinstance(numbers, list) and torch.is_tensor(video[0])):
        parts: list[tuple[str, Mapping[str, Any]]] = []
        for at, (clips, frames) in enumerate(zip(video, batch["frame_indices"], strict=True)):
            row = {key: batch[key][at : at + 1] for key in (*_SHOWN, *CAPTION_NAMES) if key in batch}
            for place, clip in enumerate(zip(clips, frames, strict=True) if are_lists else [(clips, frames)]):
                own = map_tensors({"video": clip[0], "frame_indices": clip[1]}, lambda tensor: tensor[None])
                parts.append(("", row | own | ({"path": [paths[at][place]]} if are_lists else {})))
        return parts
    return [
        (
            str(name),
            {
                **batch,
                "video": part,
                "frame_indices": numbers[name] if isinstance(numbers, dict) else numbers,
            },
        )
        for name, part in (video.items() if isinstance(video, dict) else enumerate(video))
    ]


def _channels_last(video: torch.Tensor, layout: str | None, length: int | None) -> torch.Tensor:
    if layout is not None:
        check_layout(layout)
    orders = [layout] if layout else ["CTHW", "TCHW", "THWC"]
    turned = [video.movedim([order.index(axis) - 4 for axis in "THWC"], [-4, -3, -2, -1]) for order in orders]
    if not (fitting := [candidate for candidate in turned if candidate.shape[-1] in (1, 3)]):
        raise UsageError(f"'video' has shape {tuple(video.shape)}, with no axis of 3 channels: pass layout=")
    return min(fitting, key=lambda candidate: (candidate.shape[-4] != length, candidate.shape[-1] != 3))


def _as_bytes(pixels: torch.Tensor, normalize: Normalize | None) -> torch.Tensor:
    if pixels.dtype == torch.uint8:
        return pixels
    pixels, are_values = pixels.float().nan_to_num_(0, 0, 0), pixels.dtype == torch.int32
    low, high = pixels.amin((0, 1, 2, 3)), pixels.amax((0, 1, 2, 3))
    if are_values:  # Depths or a mask's numbers.
        pixels = pixels * (255 / high.clamp(min=1))
    elif normalize is not None:
        pixels = (pixels * torch.as_tensor(normalize.std) + torch.as_tensor(normalize.mean)) * 255
    elif low.min() >= 0 and high.max() <= 1:
        pixels = pixels * 255
    elif low.min() < 0 or high.max() < 16:  # No normalisation leaves values as large as that.
        pixels = (pixels - low) / (high - low).clamp(min=1e-6) * 255
    return pixels.round_().clamp_(0, 255).to(torch.uint8)


def _title(label: Any, classes: Sequence[str] | None) -> str:
    if isinstance(label, str):
        return label
    label = torch.as_tensor(label)
    numbers = [n for n in (label.nonzero().flatten().tolist() if label.ndim else [int(label)]) if n >= 0]
    if classes is not None and numbers and max(numbers) >= len(classes):
        raise UsageError(
            f"the batch has label {max(numbers)}, but classes= has only {len(classes)} names: "
            "pass the pipe's classes"
        )
    return ", ".join(f"label {n}" if classes is None else str(classes[n]) for n in numbers) or "no label"


def _alert(batch: Mapping[str, Any], sample: int) -> str:
    failed = "failed" in batch and bool(batch["failed"][sample])
    if "valid" in batch and not batch["valid"][sample]:
        return "unreadable" if failed else "padding"
    return "stand-in" if failed else ""


def _evenly(count: int, most: int) -> list[int]:
    return [round(place) for place in np.linspace(0, count - 1, min(count, most)).tolist()]


def _tile_size(row: _Row, largest: int) -> tuple[int, int]:
    height, width = row.pixels.shape[1:3]
    scale = min(max(height, width, _SMALLEST_TILE), largest) / max(height, width)
    return max(1, round(width * scale)), max(1, round(height * scale))


def _tile(row: _Row, step: int, width: int, height: int) -> Image.Image:
    frame = Image.fromarray(row.pixels[step].contiguous().numpy())
    grows = width > frame.width  # Smoothing would hide how coarse the model's input is.
    tile = frame.resize((width, height), Image.Resampling.NEAREST if grows else Image.Resampling.LANCZOS)
    if row.numbers[step] >= 0:
        draw, text, font = ImageDraw.Draw(tile, "RGBA"), str(row.numbers[step]), _font(12)
        draw.rectangle((0, height - 18, font.getlength(text) + 9, height), (0, 0, 0, 170))
        draw.text((5, height - 5), text, _INK, font, anchor="ls")
    return tile


def _heading(row: _Row, width: int, lines: int) -> Image.Image:
    heading = Image.new("RGB", (width, lines * _LINE), _PAPER)
    heading.paste(_line(width, (row.alert, _ALERT, 15), (row.title, _INK, 15), (row.detail, _FAINT, 12)))
    heading.paste(_line(width, (row.caption, _INK, 13)), (0, _LINE))
    return heading


def _line(width: int, *parts: tuple[str, str, int]) -> Image.Image:
    strip, left = Image.new("RGB", (width, _LINE), _PAPER), 0.0
    for text, colour, size in parts:
        font, whole = _font(size), "".join(c if c.isprintable() else "?" for c in text[:300])
        text = whole
        while whole and left + font.getlength(text) > width:
            whole = whole[:-1]
            text = whole + "..."
        if whole:
            ImageDraw.Draw(strip).text((left, _LINE - 7), text, colour, font, anchor="ls")
            left += font.getlength(text) + 12
    return strip


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    for name in ("DejaVuSans.ttf", "Arial.ttf"):  # Pillow's own font lacks most accented letters.
        try:
            return ImageFont.truetype(name, size)
        except OSError:
            continue
    return ImageFont.load_default(size)
