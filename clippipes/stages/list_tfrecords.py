"""The source stage of `list_tfrecords`."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from clippipes.core.items import Key
from clippipes.core.plan import Plan
from clippipes.core.run import Run
from clippipes.sampling.hashing import Ints
from clippipes.sources.tfrecords.table import Record, RecordTable
from clippipes.storage.local import digest


@dataclass(eq=False, repr=False)
class Records(Plan):
    NAME = "list_tfrecords"
    table: RecordTable

    def setup(self) -> None:
        columns = (self.table.frames["checksum"], self.table.hashed_labels.astype("<i8"))
        self._fingerprint = digest(*(column.tobytes() for column in columns))[:16]
        self.declare(
            classes=self.table.classes, rows=len(self), listing=self.NAME, storage=self.table.storage
        )

    def __len__(self) -> int:
        return len(self.table.labels)

    def by_id(self, ids: Ints, run: Run) -> Iterable[Record]:
        return self.table.records(ids)

    def column_of(self, key: Key, epoch: int) -> Any:
        return self.table.labels if key == "label" else super().column_of(key, epoch)

    def identity(self) -> dict[str, Any]:
        return {"examples": len(self), "dataset": self._fingerprint}

    def __repr__(self) -> str:
        return f"list_tfrecords(files={len(self.table.files)}, records={len(self)})"
