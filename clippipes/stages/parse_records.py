"""Parse records into dicts with the user's function."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from clippipes.core.map import BatchMap
from clippipes.core.run import Run
from clippipes.errors import (
    UsageError,
    check_callable,
)
from clippipes.sources.tfrecords.table import Record


@dataclass(eq=False, repr=False)
class ParseRecords(BatchMap):
    NAME = "parse_records"
    fn: Callable[[bytes], Any]

    def setup(self) -> None:
        check_callable("fn", self.fn)

    def process_batches(self, batches: Iterator[list[Any]], run: Run) -> Iterator[list[Any]]:
        for records in batches:
            run.stats["samples"] += len(records)
            yield [self._parse(record) for record in records]

    def _parse(self, record: Any) -> dict[str, Any]:
        if not isinstance(record, Record) or record.data is None:
            raise UsageError(
                f"parse_records got a {type(record).__name__} with no data: call it on list_tfrecords"
            )
        try:
            parsed = self.fn(record.data)
        except Exception as error:
            error.add_note(f"while parsing record {record.index} of the listing, in {record.path}")
            raise
        sample = {"label": record.label, "index": record.index, "valid": True}
        sample |= {} if record.dataset_index is None else {"dataset_index": record.dataset_index}
        sample |= parsed if isinstance(parsed, Mapping) else {"data": parsed}
        return sample if record.valid else {**sample, "valid": False}
