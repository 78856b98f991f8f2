"""Collate lists of digits into batches, gathering the images from the dataset's arrays."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np
import torch

from clippipes.core.map import Map
from clippipes.core.run import GAP, Run
from clippipes.errors import (
    UsageError,
)
from clippipes.sources.digits.dataset import Digit


@dataclass(eq=False, repr=False)
class CollateDigits(Map):
    NAME = "collate_digits"
    keeps_examples = False

    def process(self, items: Iterable[Any], run: Run) -> Iterator[Any]:
        for item in items:
            if item is not GAP:
                with run.stats.timing("collate_seconds"):
                    item = _collate(item)
                run.stats["samples"] += len(item["index"])
            yield item


def _collate(batch: Any) -> dict[str, torch.Tensor]:
    if not isinstance(batch, list) or not batch or not isinstance(batch[0], Digit):
        raise UsageError("collate_digits takes lists of digits: call list_digits and batch before it")
    parts = [_gather(list(rows)) for _, rows in groupby(batch, attrgetter("digits", "first_row"))]
    if len(parts) == 1:
        return parts[0]
    return {key: torch.cat([part[key] for part in parts]) for key in parts[0] if all(key in p for p in parts)}


def _gather(batch: list[Digit]) -> dict[str, torch.Tensor]:
    digits = batch[0].digits
    index = np.array([digit.index for digit in batch], np.int64)
    rows = index - batch[0].first_row
    images = digits.images[rows]
    arrays = {
        "image": np.ascontiguousarray(images).reshape(len(batch), 1, *images.shape[1:]),
        "label": np.array([digit.label for digit in batch], np.int64),
        "index": index,
        "valid": np.array([digit.valid for digit in batch], bool),
    }
    if (extended := digits.extended) is not None:
        arrays["extended_label"] = extended[rows].astype(np.int64)
    if batch[0].dataset_index is not None:
        arrays["dataset_index"] = np.array([digit.dataset_index for digit in batch], np.int64)
    return {key: torch.from_numpy(array) for key, array in arrays.items()}
