"""CSV, TSV, JSON and Parquet as named columns, before any column is given a meaning."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from clippipes.containers.expansion import CELL_BYTES, check_expansion, check_parquet
from clippipes.containers.parquet import class_names, parquet
from clippipes.errors import DatasetError, UsageError
from clippipes.labels.cells import record_columns, typed
from clippipes.labels.delimited import find_header, read_cells
from clippipes.labels.json_records import Segment, read_records, unnested
from clippipes.labels.numbering import label_cell
from clippipes.labels.roles import PATH_NAMES, Column, Columns, shown
from clippipes.labels.rows import Notes, at_lines, examples, strings
from clippipes.labels.spelling import spelling
from clippipes.labels.text import PARQUET_MAGIC

_INDEX_COLUMN = re.compile(r"|Unnamed: [0-9.]+|__index_level_[0-9]+__")
_JSON = re.compile(rb'\s*(\[\s*)?\{\s*"|\s*\[\s*(\]\s*$|\[|"[^"]*"\s*[,\]])')


class NoRowsError(DatasetError):
    pass


@dataclass(frozen=True)
class Table:
    url: str
    columns: dict[str, pa.Array]
    where: Callable[[int], str]
    delimiter: str | None = None
    """Set where cells were read as text, trimmed and null if empty."""
    class_names: dict[str, list[str]] = field(default_factory=dict)
    """For the columns whose numbers Hugging Face's metadata names."""
    has_own_times: bool = False
    """Whether the format says that its times count within the files that it names."""

    def __len__(self) -> int:
        return max(map(len, self.columns.values()), default=0)

    def without(self, *names: str | None) -> "Table":
        return replace(self, columns={k: v for k, v in self.columns.items() if k not in names})

    def find(self, *names: str) -> str | None:
        """The column with the first of `names` that there is, whatever its case or spacing."""
        spelled = {spelling(column): column for column in self.columns}
        return next((spelled[spelling(name)] for name in names if spelling(name) in spelled), None)

    def need(self, *names: str) -> str:
        if (column := self.find(*names)) is None:
            raise DatasetError(
                f"{self.url}: no column `{names[0]}` among {examples(self.columns, 12)}; check "
                "annotation_format="
            )
        return column

    def given(self, role: str, column: Column) -> str | None:
        """The column that `columns=` gives by name or by position."""
        names = list(self.columns)
        if isinstance(column, int):
            numbered = f"column_{column}" if names[0].startswith("column_") else None
            found = self.find(numbered) if numbered else next(iter(names[column:]), None)
        else:
            found = column if column in names else self.find(str(column))
        if column is not None and found is None:
            whole = self.find(str(column).partition(".")[0])
            has = (
                f"{examples(self.columns[whole][:1].to_pylist())} as `{whole}`"
                if whole
                else examples(names, 12)
            )
            raise UsageError(f"{shown({role: column})} cannot apply: {self.url} has {has}")
        return None if column is None else str(found)

    def text(self, column: str | None) -> pa.Array:
        """A column as text, with lists as JSON; all null for None."""
        if column is None:
            return pa.nulls(len(self), pa.string())
        values = self.columns[column]
        if pa.types.is_string(values.type) or pa.types.is_integer(values.type):
            values = values.cast(pa.string())
            return pc.utf8_trim_whitespace(values) if self.delimiter is None else values
        return strings([label_cell(value) for value in values.to_pylist()])

    def filled(self, column: str) -> pa.Array:
        """A column as text, where no cell may be empty."""
        values = self.text(column)
        row = pc.index(pc.equal(values, "").fill_null(True), True).as_py()
        if row >= 0:
            raise DatasetError(f"{self.where(row)}: `{column}` is empty; fill it in, or remove the row")
        return values

    def others(self, *used: str | None) -> dict[str, pa.Array]:
        """The columns that are not `used`, with numbers as numbers."""
        rest = {name: values for name, values in self.columns.items() if name not in used}
        if self.delimiter is None:
            return rest
        return {name: typed(values, self.delimiter == ";") for name, values in rest.items()}

    def take(self, rows: Any) -> "Table":
        columns = {name: values.take(rows) for name, values in self.columns.items()}
        where = self.where  # And not `self`, whose columns would then stay in memory.
        return replace(self, columns=columns, where=lambda row: where(int(rows[row])))

    def sample(self, count: int) -> "Table":
        """The first rows, and as many from all over the rest."""
        spread = np.linspace(0, len(self) - 1, count // 2).astype(int)
        return self.take(np.union1d(np.arange(min(count // 2, len(self))), spread))

    def unnested(self, path: str | None) -> "Table":
        """A row for each of the records that the cells at `path` hold."""
        if not path:
            return self
        rows = pa.table(self.others())
        table = from_records(
            self.url, *unnested(self.url, rows.to_pylist(), self.where, path.split("."), rows.nbytes)
        )
        return replace(table, class_names=self.class_names)


def _named(url: str, names: Iterable[str], values: Iterable[pa.Array]) -> dict[str, pa.Array]:
    """The columns by name, without the row numbers that pandas saves or the blank ones of a spreadsheet."""
    pairs = [(name.strip(), column) for name, column in zip(names, values, strict=True)]
    pairs = [(name, column) for name, column in pairs if not _INDEX_COLUMN.fullmatch(name)]
    for name, count in Counter(spelling(name) for name, _ in pairs).items():
        if count > 1:
            raise DatasetError(f"{url}: {count} columns are called `{name}`; rename all but one")
    return dict(pairs)


def read_table(
    url: str,
    content: bytearray,
    notes: Notes,
    columns: Columns | None = None,
    records: str | None = None,
    *,
    may_be_empty: bool = False,
) -> Table | None:
    """None where `content` is text with no header, and `columns` has no positions. It may empty `content`."""
    columns = columns or {}
    if content.startswith(PARQUET_MAGIC):
        table = _parquet(url, content).unnested(records)
    elif _JSON.match(content):
        found, where = read_records(url, content, records)
        check_expansion(url, len(content), CELL_BYTES * len(found) * len(set().union(*found)))
        table = replace(from_records(url, found, where), has_own_times=any(type(r) is Segment for r in found))
    elif (header := find_header(content, PATH_NAMES, columns)) is not None:
        check_expansion(url, len(content), CELL_BYTES * content.count(b"\n") * len(header.names))
        cells, lines = read_cells(url, content, header, notes if header.line else Notes())
        pairs = _named(url, header.names, cells)
        filled = {name: v for name, v in pairs.items() if header.line or v.null_count < len(v)}
        table = Table(url, filled, at_lines(url, lines), header.delimiter).unnested(records)
    else:
        return None
    if not len(table) and not may_be_empty:
        raise NoRowsError(f"{url}: it has no rows; check the file")
    return table


def from_records(url: str, records: Sequence[Mapping[str, Any]], where: Callable[[int], str]) -> Table:
    columns = record_columns(records)
    return Table(url, _named(url, columns, map(_plain, columns.values())), where)


def from_arrow(url: str, table: pa.Table, first_row: int = 1) -> Table:
    columns = _named(url, table.column_names, (_plain(column.combine_chunks()) for column in table.columns))
    where = at_lines(url, range(first_row, len(table) + first_row), "row")
    return Table(url, columns, where, class_names=class_names(table.schema))


def join_tables(url: str, tables: list[Table]) -> Table:
    """Shards as one table. A column that some of them lack is empty there."""
    first, starts = tables[0], np.cumsum([0, *map(len, tables)])
    for table in tables:
        if table.class_names != first.class_names or (table.delimiter is None) != (first.delimiter is None):
            raise DatasetError(f"{table.url}: its format or its classes differ from those of {first.url}")
    try:
        joined = pa.concat_tables([pa.table(t.columns) for t in tables], promote_options="permissive")
    except pa.ArrowException as error:
        raise DatasetError(
            f"{url}: its tables cannot be joined ({error}); give them the same columns"
        ) from None

    places = [table.where for table in tables]

    def where(row: int) -> str:
        at = int(np.searchsorted(starts, row, "right")) - 1
        return places[at](row - int(starts[at]))

    columns = _named(url, joined.column_names, (column.combine_chunks() for column in joined.columns))
    return replace(first, url=url, columns=columns, where=where)


def _parquet(url: str, content: bytearray) -> Table:
    try:
        check_parquet(url, content)
        table = parquet().ParquetFile(pa.BufferReader(content)).read()
        table.validate(full=True)
        return from_arrow(url, table)
    except DatasetError:
        raise
    except (
        pa.ArrowException,
        OSError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
    ) as error:
        raise DatasetError(f"{url}: not a complete Parquet file ({error}); write it again") from None


def _plain(column: pa.Array) -> pa.Array:
    column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    is_link = pa.types.is_struct(column.type) and sorted(column.type.names) == ["bytes", "path"]
    if is_link and pc.struct_field(column, "bytes").null_count == len(column):  # Hugging Face's, to a file.
        column = pc.struct_field(column, "path")
    return column.cast(pa.string()) if column.type in (pa.large_string(), pa.string_view()) else column
