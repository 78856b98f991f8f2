"""Renumber the items of one dataset, so that they can stand beside those of others."""

from dataclasses import is_dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import torch

from clippipes.core.facts import Facts
from clippipes.errors import DatasetError
from clippipes.sources.digits.dataset import Digit
from clippipes.sources.tfrecords.table import Record
from clippipes.sources.videos.catalog import Video


class Relabel:
    """Turns items with the facts `own` into items with the facts `whole`.

    `first_row` is added to their index. Given a `dataset_index`, they also get that, and None in any column
    that they lack.
    """

    def __init__(
        self, own: Facts, whole: Facts, first_row: int = 0, dataset_index: int | None = None
    ) -> None:
        self._whole, self._first_row, self._dataset_index = whole, first_row, dataset_index
        places = {name: label for label, name in enumerate(whole.classes or ())}
        self._labels = np.array([*(places[name] for name in own.classes or ()), -1])  # -1 stays -1.
        self._same_labels = own.classes == whole.classes
        self._widens = whole.multi_label and not own.multi_label
        self._lacks = (
            {} if dataset_index is None else {c: None for c in whole.columns if c not in own.columns}
        )

    def __call__(self, item: Any) -> Any:
        if isinstance(item, Video | Record | Digit):
            return self._record(item)
        if isinstance(item, list):
            return [self(part) for part in item]
        if isinstance(item, dict):
            return self._sample(item)
        if type(item) is tuple and len(item) == 2:
            return item[0], self.label(item[1])
        if is_dataclass(item) and hasattr(item, "label"):
            return replace(item, label=self.label(item.label))  # type: ignore[type-var]
        return item

    def label(self, label: Any) -> Any:
        """A label, or an array or tensor of them, or a multi-hot tensor, in the merged classes."""
        if self._same_labels or not isinstance(label, Integral | np.ndarray | torch.Tensor):
            return label
        if isinstance(label, torch.Tensor) and label.is_floating_point():
            wider = label.new_zeros(*label.shape[:-1], len(self._whole.classes or ()))
            return wider.index_add_(-1, torch.from_numpy(self._labels[:-1]), label)
        labels = np.asarray(label)
        if labels.size and not -1 <= labels.min() <= labels.max() < len(self._labels) - 1:
            raise DatasetError(
                f"a label of {labels.max()} has no name among its dataset's {len(self._labels) - 1} classes, "
                "so it cannot be merged: pass classes= to the listing, or change labels after combining"
            )
        found = self._labels[labels]
        return (
            torch.as_tensor(found) if isinstance(label, torch.Tensor) else found if found.ndim else int(found)
        )

    def _record(self, item: Video | Record | Digit) -> Any:
        changes: dict[str, Any] = {"index": item.index + self._first_row, "label": self.label(item.label)}
        if self._dataset_index is not None:
            changes["dataset_index"] = self._dataset_index
        if isinstance(item, Digit):
            return replace(item, first_row=item.first_row + self._first_row, **changes)
        if not self._same_labels:
            changes["origin"] = replace(item.origin, classes=self._whole.classes)
        if isinstance(item, Video):
            changes["extras"] = {**self._lacks, **item.extras}
            if item.labels is not None:
                changes["labels"] = tuple(map(self.label, item.labels))
            elif self._widens:
                changes |= {"labels": (changes["label"],) if item.label >= 0 else (), "label": -1}
        return replace(item, **changes)

    def _sample(self, item: dict[str, Any]) -> dict[str, Any]:
        """A decoded sample or a collated batch. Of a user's own dict, only the label changes."""
        if "label" in item:
            item = {**item, "label": self.label(item["label"])}
        index = "video_index" if "video_index" in item else "index"
        if index not in item or "valid" not in item or "label" not in item:
            return item
        if self._widens:
            classes = torch.arange(len(self._whole.classes or ()))
            item["label"] = (torch.as_tensor(item["label"])[..., None] == classes).float()
        if self._dataset_index is None:
            return item
        rows = item[index] + self._first_row
        lacks = {name: [None] * len(rows) if torch.is_tensor(rows) else None for name in self._lacks}
        return {**item, **lacks, **item, index: rows, "dataset_index": 0 * rows + self._dataset_index}
