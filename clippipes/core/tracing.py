"""Mark labels, so that they can be found after user code has restructured a sample."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import torch

from clippipes.sources.any_files import File
from clippipes.sources.digits.dataset import Digit
from clippipes.sources.tfrecords.table import Record
from clippipes.sources.videos.video import Video

_SAMPLE_KEYS = ("index", "video_index", "clip_index", "dataset_index", "frame_indices", "pts_seconds")
"""Keys of numbers that the library adds, which are never copies of a label."""

_IGNORED_LABEL = -100  # torch's `ignore_index`, which may replace some labels in a copy.

Place = tuple[Any, ...]
"""The keys that lead to a part of an item."""


class _Label(int):
    """A marked label, which can be recognised wherever user code puts it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


def is_traced(value: Any) -> bool:
    return isinstance(value, _Label) or (torch.is_tensor(value) and hasattr(value, "is_label"))


def traced_label(label: Any) -> Any:
    if isinstance(label, torch.Tensor):
        label = label.view_as(label)
        label.is_label = True
    return _Label(label) if isinstance(label, Integral) else label


def traced(item: Any) -> Any:
    """A copy of a sample or batch with its labels marked, to distinguish them from other numbers."""
    if isinstance(item, list):
        return [traced(sample) for sample in item]
    if isinstance(item, Video | File | Record | Digit):
        return replace(item, label=traced_label(item.label))
    return item | {"label": traced_label(item["label"])} if type(item) is dict and "label" in item else item


def parts_of(value: Any) -> Mapping[Any, Any] | None:
    """A container's parts, by key, field or position."""
    if isinstance(value, list | tuple):
        if isinstance(value, list) and all(type(part) in (int, float) for part in value[:16]):
            return None  # A list of numbers, such as token ids, is a leaf.
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in fields(value)}
    return value if isinstance(value, Mapping) else None


def equal_to_label(item: Any, columns: tuple[str, ...]) -> tuple[set[float], set[Place]]:
    """An item's labels, and the places of unmarked numbers that equal them, perhaps by chance."""
    leaves = {at: value for at, value in _leaves(item, ()) if at and at[-1] not in (*_SAMPLE_KEYS, *columns)}
    own = [at for at, value in leaves.items() if is_traced(value) or at[-1] == "label"]
    labels = next(_readings(leaves[own[0]]), set()) if own else set()
    readings = {at: list(_readings(value)) for at, value in leaves.items() if labels and at not in own}
    return labels, {at for at, found in readings.items() if labels in found or {_IGNORED_LABEL} in found}


def _leaves(value: Any, path: Place) -> Iterator[tuple[Place, Any]]:
    if isinstance(value, Video | File | Record | Digit):
        value = {**getattr(value, "extras", {}), "label": value.label}
    if (parts := parts_of(value)) is None:
        yield path, value
    for key, part in (parts or {}).items():
        yield from _leaves(part, (*path, key))


def _readings(value: Any) -> Iterator[set[float]]:
    """The labels that a number or small array may encode, read as numbers and as one-hot or soft rows."""
    if (
        isinstance(value, int | float | list | np.number | np.ndarray | torch.Tensor)
        and getattr(value, "ndim", 0) < 3
    ):
        with suppress(TypeError, ValueError, RuntimeError):  # The value is not purely numeric.
            if (values := torch.as_tensor(value)).dtype != torch.bool:
                yield set(values.flatten().tolist())
                if is_rows_of_classes(values):
                    yield set(values.argmax(-1).flatten().tolist())


def is_rows_of_classes(values: torch.Tensor) -> bool:
    """Whether each row is one-hot, or a soft label."""
    is_wide = values.ndim > 0 and values.shape[-1] > 1 and values.numel() > 0
    return is_wide and bool(values.min() >= 0 and ((values.sum(-1) - 1).abs() < 0.01).all())
