"""Mark labels, so that they can be found in whatever the user's code makes of a sample."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import torch

from clippipes.sources.digits.dataset import Digit
from clippipes.sources.tfrecords.table import Record
from clippipes.sources.videos.catalog import Video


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
