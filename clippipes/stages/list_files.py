"""The source stage of `list_files`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from clippipes.core.plan import Plan
from clippipes.core.run import Run
from clippipes.masking import redact
from clippipes.sampling.hashing import Ints
from clippipes.sources.any_files import File, FileTable


@dataclass(eq=False, repr=False)
class AnyFiles(Plan):
    NAME = "list_files"
    table: FileTable

    def setup(self) -> None:
        self.declare(rows=len(self), listing=self.NAME, storage=self.table.storage)

    def __len__(self) -> int:
        return len(self.table)

    def by_id(self, ids: Ints, run: Run) -> Iterator[File]:
        for first in range(0, len(ids), 256):
            yield from self.table.files(ids[first : first + 256])

    def identity(self) -> dict[str, Any]:
        return {"examples": len(self), "dataset": self.table.fingerprint}

    def __repr__(self) -> str:
        return f"list_files({redact(self.table.root)!r}, files={len(self)})"
