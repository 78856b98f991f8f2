"""Renumber a dataset's labels and indices, so that it can be combined with other datasets."""

import re
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import is_dataclass, replace
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np
import torch

from clippipes.core.facts import Facts
from clippipes.core.run import Run, Start
from clippipes.core.seeding import seeded
from clippipes.core.stage import Stage, in_any_order
from clippipes.core.tracing import (
    Place,
    equal_to_label,
    is_rows_of_classes,
    is_traced,
    parts_of,
    traced_label,
)
from clippipes.errors import BAD_FILE, DatasetError, UsageError
from clippipes.labels.classes import ClassFinder
from clippipes.labels.rows import examples
from clippipes.sources.any_files import File
from clippipes.sources.digits.dataset import Digit
from clippipes.sources.tfrecords.table import Record
from clippipes.sources.videos.video import Video

_COMPARED_ITEMS = 32
_LIKE_A_LABEL = re.compile(r"(?i)(y|labels?|targets?|class|cls|one_?hot)(_ids?|_idx|_index|_?[ab0-9])?")


def check_mergeable(what: str, datasets: Sequence[Sequence[list[str]]]) -> None:
    """Raise if the classes cannot be merged by name.

    Each entry of `datasets` holds the class lists of any nested datasets, followed by the dataset's own.
    """
    numbered = {frozenset(id(own) for own in lists if all(map(str.isdecimal, own))) for lists in datasets}
    if len(numbered - {frozenset()}) > 1:  # Parts of one listing share one list object.
        raise UsageError(
            f"{what} joins datasets whose classes are only numbers: name them with classes=, or give "
            "cp.concat or cp.mix labels='shared' if a number means the same in each, else labels='separate'"
        )
    names = [lists[-1] for lists in datasets if lists]
    for alike in ClassFinder(list({name: None for own in names for name in own})).lookalikes():
        if not any(set(alike) <= set(own) for own in names):
            raise UsageError(
                f"{what} joins the classes {examples(alike)}, which differ only in spelling: list the "
                "datasets with the same classes=, or give cp.concat or cp.mix labels='shared' to merge "
                "only exact names"
            )


class Relabel:
    """Converts items with the facts `own` to items with the facts `whole`.

    `first_row` is added to each item's index. If `dataset_index` is given, items also get that field, and
    None for any column that they lack. `stage` is the stage that yields the items.
    """

    def __init__(
        self,
        own: Facts,
        whole: Facts,
        first_row: int = 0,
        dataset_index: int | None = None,
        stage: Stage | None = None,
    ) -> None:
        self._stage = stage
        self._equal_by_chance: set[Place] = set()
        self._whole, self._first_row, self._dataset_index = whole, first_row, dataset_index
        places = {name: label for label, name in enumerate(whole.classes or ())}
        self._labels = np.array([*(places[name] for name in own.classes or ()), -1])  # -1 stays -1.
        self._num_classes = len(own.classes or ())
        self._same_labels, self._user_code = own.classes == whole.classes, own.user_code
        self._columns, self._batched = own.columns, own.batched
        if self._same_labels:  # A class name may occur twice.
            self._labels[:-1] = np.arange(self._num_classes)
        self._renumbers = (self._labels[:-1] != np.arange(self._num_classes)).any()
        self._widens = whole.multi_label and not own.multi_label
        self._lacks = (
            {} if dataset_index is None else {c: None for c in whole.columns if c not in own.columns}
        )

    def tracing(self, run: Run) -> Run:
        """The run to request the items with. It marks their labels if the classes will change."""
        return run if self._same_labels else replace(run, traces_labels=True)

    def __call__(self, item: Any, keeps_tracing: bool = False) -> Any:
        if isinstance(item, Video | File | Record | Digit) and not self._user_code:
            return self._record(item)
        seen: set[str] = set()
        result = self._part(item, "", seen, keeps_tracing, in_sample=False)
        is_lost = "copy" in seen or ("number" in seen and "traced" not in seen)
        if self._renumbers and (is_lost or (copied := self._copy_in(item))):
            cause = "" if is_lost else f" ({list(copied or ())} is a converted copy of one)"
            raise UsageError(
                "combining these datasets renumbers their labels, which cannot all be found in the "
                f"{type(item).__name__} that {self._user_code} returns{cause}: combine the pipes first, or "
                "pass the label through unchanged, or list the datasets with the same classes="
            )
        return result

    def _copy_in(self, item: Any) -> Place | None:
        """Find a place where user code put a number that equals the label, in this item and in others.

        Items with two different labels are needed to distinguish such a copy from a constant.
        """
        if not self._user_code or self._stage is None or self._num_classes < 2:
            return None
        labels, equal = equal_to_label(item, self._columns)
        if not (copies := equal - self._equal_by_chance):
            return None
        stage = self._stage if self._stage.facts.stream else self._stage.resumed(Start())
        with Run(epoch=0, traces_labels=True) as run, seeded(0), suppress(*BAD_FILE):
            for other in islice(in_any_order(stage, 0, run), _COMPARED_ITEMS):
                more, still_equal = equal_to_label(other, self._columns)
                if not (copies := copies & still_equal):
                    break
                labels |= more
        if copies and len(labels) > 1:
            return min(copies, key=repr)
        self._equal_by_chance |= equal
        return None

    def _part(self, value: Any, name: Any, seen: set[str], keeps_tracing: bool, *, in_sample: bool) -> Any:
        """`value` with its labels renumbered, recursively.

        A container with a `label` key is a sample. A `label` key nested in a sample is part of a column.
        Adds to `seen`: "traced" for a marked label outside any sample, "number" for other numbers outside a
        sample, and "copy" for numbers that are named like a label but cannot be renumbered.
        """

        def inner(name: Any, part: Any) -> Any:
            return self._part(part, name, seen, keeps_tracing, in_sample=in_sample or is_sample)

        def renumbered(label: Any) -> Any:
            return traced_label(self.label(label)) if keeps_tracing else self.label(label)

        if is_sample := isinstance(value, Video | File | Record | Digit):
            if isinstance(value, Video) and self._user_code:
                value = replace(value, extras={key: inner(key, part) for key, part in value.extras.items()})
            return self._record(value)
        if is_traced(value):
            seen.update(() if in_sample else ["traced"])
            return renumbered(value)
        if in_sample and (self._same_labels or not self._user_code or name in self._columns):
            return value
        if (parts := parts_of(value)) is None:
            if self._could_be_label(value):
                seen.update(
                    ["copy"] if _LIKE_A_LABEL.fullmatch(str(name)) else () if in_sample else ["number"]
                )
            return value
        is_sample, changes = "label" in parts and not in_sample, {}
        for key, old in parts.items():
            if is_sample and key == "label":
                is_class = not (self._user_code and self._renumbers and self._is_converted(old))
                seen.update(() if is_class else ["copy"])
                changes[key] = renumbered(old) if is_class else old
            elif (new := inner("" if in_sample else key, old)) is not old:
                changes[key] = new
        value = _with_parts(value, changes) if changes else value
        return self._sample(value) if is_sample and isinstance(value, dict) else value

    def _could_be_label(self, value: Any) -> bool:
        """Whether `value` is a number, a one-hot row or a batch of either. Token ids and pixels are not."""
        if isinstance(value, str | bytes | bool | None):
            return False
        shape = (len(value),) if isinstance(value, list | tuple) else tuple(getattr(value, "shape", ()))
        if isinstance(value, torch.Tensor) and value.ndim == 1 + self._batched and is_rows_of_classes(value):
            return True
        return not {shape, shape[self._batched :]}.isdisjoint([(), (1,), (self._num_classes,)])

    def _is_converted(self, label: Any) -> bool:
        """Whether the user's code put a label under `label` in a form that cannot be renumbered."""
        if not isinstance(label, float | list | tuple | np.ndarray | torch.Tensor) or is_traced(label):
            return False
        try:
            values = torch.as_tensor(label)
        except (TypeError, ValueError, RuntimeError):  # Names, or ragged lists.
            return False
        is_row = values.ndim > 0 and values.shape[-1] == self._num_classes
        if isinstance(label, list | tuple) and any(map(is_traced, label)):
            return False
        if not is_row and values.is_floating_point() and is_rows_of_classes(values):
            return True
        if values.is_floating_point():  # A float row is renumbered, and a score is left alone.
            return not (is_row and hasattr(label, "shape")) and bool(
                values.numel() and (values % 1 == 0).all()
            )
        return is_row and values.ndim > self._batched and set(values.flatten().tolist()) == {0, 1}

    def label(self, label: Any) -> Any:
        """Map a label, a list, array or tensor of labels, or a multi-hot tensor, to the merged classes."""
        if isinstance(label, list | tuple):
            return type(label)(map(self.label, label))
        if self._same_labels or not isinstance(label, Integral | np.ndarray | torch.Tensor):
            return label
        if isinstance(label, np.ndarray) and label.dtype.kind == "f":
            return self.label(torch.tensor(label)).numpy()
        if isinstance(label, torch.Tensor) and label.is_floating_point():
            if label.shape[-1:] != (self._num_classes,):  # A score, not a row of classes.
                return label
            wider = label.new_zeros(*label.shape[:-1], len(self._whole.classes or ()))
            return wider.index_add_(-1, torch.from_numpy(self._labels[:-1]), label)
        labels = np.asarray(label)
        if labels.size and not -1 <= labels.min() <= labels.max() < self._num_classes:
            raise DatasetError(
                f"a label of {labels.max()} has no name among its dataset's {self._num_classes} classes, "
                "so it cannot be merged: pass classes= to the listing, or change labels after combining"
            )
        found = self._labels[labels]
        return (
            torch.as_tensor(found) if isinstance(label, torch.Tensor) else found if found.ndim else int(found)
        )

    def _record(self, item: Video | File | Record | Digit) -> Any:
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

    def _sample(self, item: Any) -> Any:
        """Update the index, columns and multi-hot label of a decoded sample or batch. Skip a user's dict."""
        index = "video_index" if "video_index" in item else "index"
        if index not in item or "valid" not in item or "label" not in item:
            return item
        if self._widens:
            classes = torch.arange(len(self._whole.classes or ()))
            item = {**item, "label": (torch.as_tensor(item["label"])[..., None] == classes).float()}
        if self._dataset_index is None:
            return item
        rows = item[index] + self._first_row
        lacks = {name: [None] * len(rows) if torch.is_tensor(rows) else None for name in self._lacks}
        return {**item, **lacks, **item, index: rows, "dataset_index": 0 * rows + self._dataset_index}


def _with_parts(value: Any, changes: dict[Any, Any]) -> Any:
    if hasattr(value, "_fields"):
        return value._replace(**changes)
    if isinstance(value, list | tuple):
        return type(value)(changes.get(at, part) for at, part in enumerate(value))
    if is_dataclass(value) and not isinstance(value, type):
        value = copy(value)  # `replace` would run `__post_init__` again.
        for name, part in changes.items():
            object.__setattr__(value, name, part)
        return value
    value = copy(value) if hasattr(value, "update") else dict(value)  # Keeps a `BatchEncoding`'s type.
    value.update(changes)
    return value
