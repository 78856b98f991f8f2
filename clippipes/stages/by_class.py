"""Grouping of examples by class, shared by `batch_by_class` and `sample_weighted`."""

import reprlib
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from clippipes.core.items import Key, as_class, field_of, numbered_classes
from clippipes.core.plan import Plan
from clippipes.core.run import Run
from clippipes.errors import (
    DatasetError,
    UsageError,
    check_int,
)
from clippipes.sampling.balance import Rings
from clippipes.sampling.hashing import Ints
from clippipes.sources.videos.video import Video
from clippipes.storage.local import digest

ClassKey = Key | Sequence[Any] | NDArray[Any] | torch.Tensor
"""A field, a function, or a sequence of every example's class, which avoids loading the examples."""


@dataclass(frozen=True)
class Groups:
    rings: Rings
    values: list[Hashable]
    """The class value for each code."""
    codes: Ints
    """The class code of each example."""
    fingerprint: str


@dataclass(eq=False, repr=False)
class ByClass(Plan):
    key: Any
    seed: int
    _key_is_column = False

    def group(self, smallest: int = 1) -> Groups:
        """Group epoch 0, omitting classes with fewer than `smallest` examples. Call this in `setup`."""
        check_int("seed", self.seed, minimum=0)
        self._smallest = smallest
        self._first = self._grouped(0)
        self._latest = 0, self._first
        self.declare(shuffled=True, class_keys=(*self.facts.class_keys, self.key))
        return self._first

    def groups(self, epoch: int) -> Groups:
        """The groups for `epoch`. They are recomputed only if the parent varies by epoch, as a mix does."""
        if self.parent.facts.variable and self._latest[0] != epoch:
            self._latest = epoch, self._grouped(epoch)
        return self._latest[1]

    def named(self, value: Any) -> Any:
        classes = self.facts.classes or ()
        return (
            classes[value]
            if self.key == "label" and type(value) is int and 0 <= value < len(classes)
            else value
        )

    def examples(self, ids: Ints, repeats: Ints, run: Run) -> Iterator[Any]:
        groups, checks = self.groups(run.epoch), self.parent.facts.user_code and not self._key_is_column
        for at, item, repeat in zip(ids.tolist(), self.parent.by_id(ids, run), repeats.tolist(), strict=True):
            if checks and self._class_of(item) != groups.values[groups.codes[at]]:
                raise UsageError(
                    f"an example's class has changed since {self.stage_name} planned the epoch, so "
                    f"{self.facts.user_code} is random: pass seed= to it, or move it after {self.stage_name}"
                )
            yield item.repeated(repeat) if isinstance(item, Video) else item

    def classes_in_use(self, groups: Groups) -> Ints:
        return groups.rings.codes

    def stand_ins(self, item: Any, run: Run, any_class: bool) -> Iterator[Any]:
        if self._key_is_column:
            return super().stand_ins(item, run, any_class)
        groups = self.groups(run.epoch)
        in_use = {groups.values[code] for code in self.classes_in_use(groups)}
        return (
            other for other in self.parent.stand_ins(item, run, any_class) if self._class_of(other) in in_use
        )

    def _class_of(self, item: Any) -> Hashable:
        return as_class(field_of(item, self.key), self.key)

    def _grouped(self, epoch: int) -> Groups:
        codes, values = numbered_classes(self._column(epoch), self.key)
        if not len(codes):
            raise DatasetError(f"{self.stage_name} got no examples: check the source and any filters")
        if missing := [code for code, value in enumerate(values) if value is None]:
            raise DatasetError(
                f"{self.stage_name} needs one class for every example, and {np.isin(codes, missing).sum()} "
                f"of {len(codes)} are unlabelled or multi-label for key={self.key!r}. Use class folders or "
                "annotations=, filter them out, or pass another key"
            )
        return Groups(
            Rings.of(codes, self.seed, self._smallest),
            values,
            codes,
            digest(codes.astype("<i8").tobytes())[:16],
        )

    def _column(self, epoch: int) -> Any:
        if isinstance(self.key, str | int) or callable(self.key):
            return self.parent.column_of(self.key, epoch)
        column, facts = self.key, self.parent.facts
        self.key, self._key_is_column = "label", True
        fits = hasattr(column, "__len__") and len(column) == len(self.parent)
        if not fits or facts.listing == "list_videos" or facts.variable:
            raise UsageError(
                f"key={reprlib.repr(column)} is not valid: pass a field name or a function. Except for "
                f"videos or a mix, you can also pass the classes of all {len(self.parent)} examples"
            )
        return column.numpy(force=True) if isinstance(column, torch.Tensor) else column
