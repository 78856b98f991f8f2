"""Mark labels, so that they can be found in whatever the user's code makes of a sample."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import torch

from clippipes.sources.digits.dataset import Digit
from clippipes.sources.tfrecords.table import Record
from clippipes.sources.videos.catalog import Video

_NUMBERS = (
    "index",
    "video_index",
    "clip_index",
    "dataset_index",
    "frame_indices",
    "pts_seconds",
    "valid",
    "failed",
)


class _Label(int):
    """A label on its way through the user's code, which can be found wherever that puts it."""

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
    """A sample or batch whose labels can be told from any other numbers."""
    if isinstance(item, list):
        return [traced(sample) for sample in item]
    if isinstance(item, Video | Record | Digit):
        return replace(item, label=traced_label(item.label))
    return item | {"label": traced_label(item["label"])} if type(item) is dict and "label" in item else item


def parts_of(value: Any) -> Mapping[Any, Any] | None:
    """A container's parts, by key, field or position."""
    if isinstance(value, list | tuple):
        if isinstance(value, list) and all(type(part) in (int, float) for part in value[:16]):
            return None  # As token ids.
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in fields(value)}
    return value if isinstance(value, Mapping) else None


def equal_to_label(item: Any, num_classes: int, columns: tuple[str, ...]) -> set[tuple[Any, ...]]:
    """Where `item` has an unmarked number or one-hot row that equals its label, by chance or as a copy."""
    leaves = [leaf for leaf in _leaves(item, ()) if leaf[0] and leaf[0][-1] not in (*_NUMBERS, *columns)]
    is_label = [is_traced(value) or path[-1] == "label" for path, value in leaves]
    if not any(is_label) or (label := _numbers(leaves[is_label.index(True)][1], num_classes)) is None:
        return set()
    others = (leaf for leaf, skip in zip(leaves, is_label, strict=True) if not skip)
    return {path for path, value in others if _numbers(value, num_classes, len(label)) == label}


def _leaves(value: Any, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if isinstance(value, Video | Record | Digit):
        value = {**getattr(value, "extras", {}), "label": value.label}
    if (parts := parts_of(value)) is None:
        yield path, value
    for key, part in (parts or {}).items():
        yield from _leaves(part, (*path, key))


def _numbers(value: Any, num_classes: int, count: int | None = None) -> list[float] | None:
    """The labels that `value` would stand for, if it is `count` numbers or rows of classes."""
    if isinstance(value, bool) or not isinstance(
        value, int | float | list | np.number | np.ndarray | torch.Tensor
    ):
        return None
    values = value if isinstance(value, torch.Tensor) else np.asarray(value)
    if count and values.shape[-1:] == (num_classes,) and math.prod(values.shape) == count * num_classes:
        values = values.argmax(-1)
    return values.reshape(-1).tolist() if count in (None, math.prod(values.shape)) else None
