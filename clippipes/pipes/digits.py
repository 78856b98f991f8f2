"""The two ends of a digits pipeline: light records from a plan, and batches gathered from them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, repeat
from operator import attrgetter
from typing import Any

import numpy as np
import torch

from clippipes.catalog.digits import EXTRAS, Digit, DigitSet
from clippipes.errors import UsageError
from clippipes.pipes.items import Key
from clippipes.pipes.stage import GAP, Plan, Run, Work
from clippipes.sampling.hashing import Ints
from clippipes.storage.local import digest


@dataclass(eq=False, repr=False)
class Digits(Plan):
    name = "list_digits"
    digits: DigitSet

    def __post_init__(self) -> None:
        labels = self.digits.labels.astype("<i8")
        self._length = len(labels)
        self._fingerprint = digest(labels.tobytes(), self.digits.images[:16].tobytes())[:16]

    def __len__(self) -> int:
        return self._length

    def items(self, ids: Ints, epoch: int) -> Iterator[Digit]:
        return map(Digit, ids.tolist(), self.digits.labels[ids].tolist(), repeat(self.digits))

    def column(self, key: Key) -> Any:
        if key == "label":
            return self.digits.labels.astype(np.int64)
        if isinstance(key, str) and key in EXTRAS and (extended := self.digits.extended) is not None:
            return extended[:, EXTRAS[key]].astype(np.int64)
        return super().column(key)

    @property
    def classes(self) -> list[str]:
        return self.digits.classes

    def identity(self) -> dict[str, Any]:
        return {"examples": len(self), "dataset": self._fingerprint}

    def __repr__(self) -> str:
        return f"list_digits({self.digits.dataset!r}, examples={len(self)})"


@dataclass(eq=False, repr=False)
class CollateDigits(Work):
    name = "collate_digits"

    def process(self, items: Iterator[Any], run: Run) -> Iterator[Any]:
        for item in items:
            if item is not GAP:
                with run.stats.timing("collate_seconds"):
                    item = _collate(item)
                run.stats["samples"] += len(item["index"])
            yield item


def _collate(batch: Any) -> dict[str, torch.Tensor]:
    if not isinstance(batch, list) or not batch or not isinstance(batch[0], Digit):
        raise UsageError("collate_digits takes lists of digits: call list_digits and batch before it")
    parts = [_gather(digits, list(rows)) for digits, rows in groupby(batch, attrgetter("digits"))]
    if len(parts) == 1:
        return parts[0]
    return {key: torch.cat([part[key] for part in parts]) for key in parts[0] if all(key in p for p in parts)}


def _gather(digits: DigitSet, batch: list[Digit]) -> dict[str, torch.Tensor]:
    index = np.array([digit.index for digit in batch], np.int64)
    images = digits.images[index]
    arrays = {
        "image": np.ascontiguousarray(images).reshape(len(batch), 1, *images.shape[1:]),
        "label": np.array([digit.label for digit in batch], np.int64),
        "index": index,
        "valid": np.array([digit.valid for digit in batch], bool),
    }
    if (extended := digits.extended) is not None:
        arrays["extended_label"] = extended[index].astype(np.int64)
    return {key: torch.from_numpy(array) for key, array in arrays.items()}
