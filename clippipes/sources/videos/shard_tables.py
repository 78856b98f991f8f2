"""A large listing as its parsed shards, which are mapped from the cache and never copied into one table."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clippipes.labels.cells import extras_column, struct_columns
from clippipes.sampling.hashing import Ints
from clippipes.sources.shared_table import SharedTable

KIND = "kind"
"""In place of a shard's labels, whose numbers depend on the other shards: a row of its `labels`."""


class Shard(NamedTuple):
    stored: SharedTable
    labels: pa.Table
    """The catalog's `label`, and any `labels`, for each `KIND`."""
    key: str | None
    """Equal for equal rows and labels. None where the shard may not be cached."""


class ShardTables:
    """It serves as a `SharedTable`. Shards may differ in their extras, which take the types of `extras`."""

    def __init__(self, shards: Sequence[Shard], extras: pa.Schema) -> None:
        self._shards, self._extras = shards, extras
        self._starts = np.cumsum([0, *(len(shard.stored.table) for shard in shards)])
        self.num_rows = int(self._starts[-1])
        self.schema = self._finished(shards[0], shards[0].stored.table[:0]).schema

    @cached_property
    def table(self) -> pa.Table:
        return pa.concat_tables(table for table, _ in self.blocks(self.schema.names))

    def blocks(self, names: Sequence[str]) -> Iterator[tuple[pa.Table, str | None]]:
        for shard in self._shards:
            stored = shard.stored.table
            wanted = [
                n for n in stored.column_names if n in names or (n == KIND and {"label", "labels"} & {*names})
            ]
            yield self._finished(shard, stored.select(wanted)).select(names), shard.key

    def rows(self, numbers: Ints) -> list[dict[str, Any]]:
        owners, found = np.searchsorted(self._starts, numbers, "right") - 1, {}
        for owner in np.unique(owners).tolist():
            taken = self._shards[owner].stored.table.take(numbers[owners == owner] - self._starts[owner])
            found[owner] = iter(self._finished(self._shards[owner], taken).to_pylist())
        return [next(found[owner]) for owner in owners.tolist()]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "table"}

    def _finished(self, shard: Shard, rows: pa.Table) -> pa.Table:
        columns = dict(zip(rows.column_names, rows.columns, strict=True))
        if KIND in columns:
            kinds = columns.pop(KIND)
            columns |= {name: pc.take(shard.labels[name], kinds) for name in shard.labels.column_names}
        if "extras" in columns and columns["extras"].type != pa.struct(self._extras):
            own, gaps = struct_columns(columns["extras"].combine_chunks()), pa.nulls(len(rows))
            own = {name: values for name, values in own.items() if values.null_count < len(values)}
            columns |= extras_column({f.name: own.get(f.name, gaps).cast(f.type) for f in self._extras})
        return pa.table(columns)
