"""The two ends of a TFRecord pipeline: byte ranges from a plan, and the user's parser."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from clippipes.catalog.tfrecords import Record, RecordTable
from clippipes.errors import UsageError
from clippipes.pipes.items import Key
from clippipes.pipes.stage import GAP, Plan, Run, Work
from clippipes.sampling.hashing import Ints
from clippipes.storage.local import digest
from clippipes.storage.store import Storage


@dataclass(eq=False, repr=False)
class Records(Plan):
    name = "list_tfrecords"
    table: RecordTable

    def __post_init__(self) -> None:
        columns = (self.table.frames["checksum"], self.table.labels.astype("<i8"))
        self._fingerprint = digest(*(column.tobytes() for column in columns))[:16]

    def __len__(self) -> int:
        return len(self.table.labels)

    def items(self, ids: Ints, epoch: int) -> Iterator[Record]:
        return iter(self.table.records(ids))

    def column(self, key: Key) -> Any:
        return self.table.labels if key == "label" else super().column(key)

    @property
    def classes(self) -> list[str] | None:
        return self.table.classes

    @property
    def storage(self) -> Storage:
        return self.table.storage

    def identity(self) -> dict[str, Any]:
        return {"examples": len(self), "dataset": self._fingerprint}

    def __repr__(self) -> str:
        return f"list_tfrecords(files={len(self.table.files)}, records={len(self)})"


@dataclass(eq=False, repr=False)
class ParseRecords(Work):
    name = "parse_records"
    fn: Callable[[bytes], Any]

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise UsageError(f"fn={self.fn!r} is not valid: pass a function that takes a record's bytes")

    def process(self, items: Iterator[Any], run: Run) -> Iterator[Any]:
        for item in items:
            if isinstance(item, list):
                yield [self._parse(record, run) for record in item]
            else:
                yield item if item is GAP else self._parse(item, run)

    def _parse(self, record: Any, run: Run) -> dict[str, Any]:
        if not isinstance(record, Record) or record.data is None:
            raise UsageError(
                f"parse_records got a {type(record).__name__} with no data: give it what list_tfrecords lists"
            )
        try:
            parsed = self.fn(record.data)
        except Exception as error:
            error.add_note(f"while parsing record {record.index} of the listing, in {record.path}")
            raise
        run.stats["samples"] += 1
        fields = parsed if isinstance(parsed, Mapping) else {"data": parsed}
        sample = {"label": record.label, "index": record.index, "valid": True, **fields}
        return sample if record.valid else {**sample, "valid": False}
