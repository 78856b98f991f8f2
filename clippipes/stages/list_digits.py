"""The source stage of `list_digits`."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np

from clippipes.core.items import Key
from clippipes.core.plan import Plan
from clippipes.core.run import Run
from clippipes.sampling.hashing import Ints
from clippipes.sources.digits.dataset import EXTRAS, Digit, DigitSet
from clippipes.storage.local import digest


@dataclass(eq=False, repr=False)
class Digits(Plan):
    NAME = "list_digits"
    digits: DigitSet

    def setup(self) -> None:
        labels = self.digits.labels.astype("<i8")
        self._length = len(labels)
        self._fingerprint = digest(labels.tobytes(), self.digits.images[:16].tobytes())[:16]
        self.declare(classes=self.digits.classes, rows=len(labels), listing=self.NAME)

    def __len__(self) -> int:
        return self._length

    def by_id(self, ids: Ints, run: Run) -> Iterator[Digit]:
        return map(Digit, ids.tolist(), self.digits.labels[ids].tolist(), repeat(self.digits))

    def column_of(self, key: Key, epoch: int) -> Any:
        if key == "label":
            return self.digits.labels.astype(np.int64)
        if isinstance(key, str) and key in EXTRAS and (extended := self.digits.extended) is not None:
            return extended[:, EXTRAS[key]].astype(np.int64)
        return super().column_of(key, epoch)

    def identity(self) -> dict[str, Any]:
        return {"examples": len(self), "dataset": self._fingerprint}

    def __repr__(self) -> str:
        return f"list_digits({self.digits.dataset!r}, examples={len(self)})"
