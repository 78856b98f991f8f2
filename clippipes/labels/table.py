"""CSV, TSV, JSON and Parquet as named columns, before any column is given a meaning."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from clippipes.containers.members import LABEL_NAMES, is_video
from clippipes.containers.parquet import parquet
from clippipes.errors import DatasetError
from clippipes.labels.classes import spelling
from clippipes.labels.extras import record_columns, typed
from clippipes.labels.numbering import label_cell
from clippipes.labels.rows import Notes, at_lines, examples, strings
from clippipes.labels.text import PARQUET_MAGIC, first_lines, numbered_lines, parse_json

PATH_NAMES = (
    *("path", "video_path", "file_path", "clip_path", "relative_path", "file", "file_name", "video_file"),
    *("video", "clip", "video_name", "clip_name", "video_id", "clip_id", "id", "name"),
    *("url", "uri", "video_url", "youtube_id"),
)

_PATHS, _LABELS = {spelling(name) for name in PATH_NAMES}, {spelling(name) for name in LABEL_NAMES}
_INDEX_COLUMN = re.compile(r"|Unnamed: [0-9.]+|__index_level_[0-9]+__")


@dataclass(frozen=True)
class Table:
    url: str
    columns: dict[str, pa.Array]
    where: Callable[[int], str]
    delimiter: str | None = None
    """Set where every cell is text, trimmed and null if empty."""

    def find(self, *names: str) -> str | None:
        """The column with the first of `names` that there is, whatever its case or spacing."""
        spelled = {spelling(column): column for column in self.columns}
        return next((spelled[spelling(name)] for name in names if spelling(name) in spelled), None)

    def need(self, *names: str) -> str:
        if (column := self.find(*names)) is None:
            raise DatasetError(
                f"{self.url}: no column `{names[0]}` among {examples(self.columns, 12)}; "
                "name one so, or check annotation_format="
            )
        return column

    def text(self, column: str | None) -> pa.Array:
        """A column as text, with lists as JSON; all null for None."""
        if column is None:
            return pa.nulls(len(next(iter(self.columns.values()))), pa.string())
        values = self.columns[column]
        if pa.types.is_string(values.type) or pa.types.is_integer(values.type):
            return pc.utf8_trim_whitespace(values.cast(pa.string())) if self.delimiter is None else values
        return strings([label_cell(value) for value in values.to_pylist()])

    def filled(self, column: str) -> pa.Array:
        """A column as text, where no cell may be empty."""
        values = self.text(column)
        row = pc.index(pc.equal(values.fill_null(""), ""), True).as_py()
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
        return Table(self.url, columns, lambda row: self.where(int(rows[row])), self.delimiter)


def read_table(url: str, content: bytes, notes: Notes) -> Table | None:
    """None where `content` is text with no header, as a path list is."""
    if content.startswith(PARQUET_MAGIC):
        table = _parquet(url, content)
    elif re.match(rb'\s*(\[\s*)?\{\s*"|\s*\[\s*(\]\s*$|"[^"]*"\s*[,\]])', content):
        table = _json(url, content)
    elif (header := _find_header(content)) is not None:
        table = _delimited(url, content, *header, notes)
    else:
        return None
    if not any(map(len, table.columns.values())):
        raise DatasetError(f"{url}: it has no rows; check the file")
    return table


def _named(url: str, names: Iterable[str], values: Iterable[pa.Array]) -> dict[str, pa.Array]:
    """The columns by name, without the row numbers that pandas saves or the blank ones of a spreadsheet."""
    pairs = [(name.strip(), column) for name, column in zip(names, values, strict=True)]
    pairs = [(name, column) for name, column in pairs if not _INDEX_COLUMN.fullmatch(name)]
    for name, count in Counter(spelling(name) for name, _ in pairs).items():
        if count > 1:
            raise DatasetError(f"{url}: {count} columns are called `{name}`; rename all but one")
    return dict(pairs)


def _parquet(url: str, content: bytes) -> Table:
    try:
        table = parquet().ParquetFile(pa.BufferReader(content)).read()
        table.validate(full=True)
        columns = [_plain(column.combine_chunks()) for column in table.columns]
        names = table.column_names
    except (pa.ArrowException, OSError, ValueError) as error:
        raise DatasetError(f"{url}: not a whole Parquet file ({error}); write it again") from None
    return Table(url, _named(url, names, columns), at_lines(url, range(1, len(table) + 1), "row"))


def _plain(column: pa.Array) -> pa.Array:
    column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    return column.cast(pa.string()) if column.type in (pa.large_string(), pa.string_view()) else column


def _json(url: str, text: bytes) -> Table:
    if text.lstrip().startswith(b"["):
        records = parse_json(text, url)
        records = [{"path": record} if isinstance(record, str) else record for record in records]
        where = at_lines(url, range(1, len(records) + 1), "entry")
    elif text.lstrip().partition(b"\n")[0].rstrip().endswith(b"}"):
        lines = dict(numbered_lines(text))
        records = [parse_json(line, url, number) for number, line in lines.items()]
        where = at_lines(url, list(lines))
    else:
        raise DatasetError(
            f"{url}, line 1: not a whole record; write one JSON object a line, or a list of them"
        )
    for row, record in enumerate(records):
        if not isinstance(record, dict):
            raise DatasetError(f'{where(row)}: not a record; write {{"path": ..., "label": ...}}')
    columns = record_columns(records)
    return Table(url, _named(url, columns, columns.values()), where)


def _find_header(text: bytes) -> tuple[int, str, list[str]] | None:
    """The line number, delimiter and cells of the early line that most resembles a header."""
    best, best_score = None, (0, 0)
    for number, line in enumerate(first_lines(text), 1):
        readings = {delimiter: _cells(line, delimiter) for delimiter in ",\t;| "}
        if any(is_video(cell) for cells in readings.values() for cell in cells) and line[:2] != "# ":
            break
        for delimiter, cells in readings.items():
            words = [spelling(cell.lstrip("#")) for cell in cells]
            paths, labels = any(word in _PATHS for word in words), any(word in _LABELS for word in words)
            if delimiter == " " and not (paths and labels and words[0] in _PATHS | _LABELS):
                continue
            score = (2 * paths + labels, len(cells) if delimiter != " " else 0)
            if (paths or (labels and len(cells) > 1)) and score > best_score:
                best, best_score = (number, delimiter, [cell.lstrip("# ") for cell in cells]), score
    return best


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return [
            cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        ]
    except csv.Error:
        return []


def _delimited(url: str, text: bytes, line: int, delimiter: str, header: list[str], notes: Notes) -> Table:
    body = b"".join(text.split(b"\n", line)[line:])
    columns = _regular(body, delimiter, len(header))
    if columns is None:
        columns, lines = _irregular(url, body, line, delimiter, len(header), notes)
    else:
        lines = np.arange(len(columns[0])) + line + 1
    columns = [pc.utf8_trim_whitespace(column) for column in columns]
    # Blank rows, and the header again where files were joined.
    empty = [pc.equal(column, "") for column in columns]
    repeats = [pc.equal(column, name) for column, name in zip(columns, header, strict=True)]
    keep = ~(_all(empty) | _all(repeats))
    columns = [pc.if_else(blank, None, column) for blank, column in zip(empty, columns, strict=True)]
    table = Table(url, _named(url, header, columns), at_lines(url, lines), delimiter)
    return table if keep.all() else table.take(np.flatnonzero(keep))


def _all(masks: list[pa.Array]) -> Any:
    return np.logical_and.reduce([mask.to_numpy(zero_copy_only=False) for mask in masks])


def _regular(body: bytes, delimiter: str, width: int) -> list[pa.Array] | None:
    """The columns at Arrow's speed, where each line is one full row."""
    if delimiter == " " or delimiter.encode() + b' "' in body:
        return None
    names = [str(column) for column in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowException:
        return None
    whole = len(table) == body.count(b"\n") + (not body.endswith(b"\n")) and body.count(b'"') % 2 == 0
    return [column.combine_chunks() for column in table.columns] if whole else None


def _irregular(
    url: str, body: bytes, line: int, delimiter: str, width: int, notes: Notes
) -> tuple[list[pa.Array], Any]:
    text = io.StringIO(re.sub(r"(?m)[ \t]+$", "", body.decode()) if delimiter != "\t" else body.decode())
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, lines, short, at = [], [], [], line + 1
    try:
        for cells in reader:
            if delimiter == " " and width == 2 < len(cells) and is_video(cells[-2]):  # A path with spaces.
                cells = [" ".join(cells[:-1]), cells[-1]]
            if any(cell.strip() for cell in cells[width:]):
                raise csv.Error(f"{len(cells)} cells under a header of {width}")
            if "".join(cells).strip() and not cells[0].startswith("# "):
                rows.append(cells[:width] + [""] * (width - len(cells)))
                lines.append(at)
                short += [at] * (len(cells) < width)
            at = line + reader.line_num + 1
    except csv.Error as error:
        raise DatasetError(
            f"{url}, line {at}: {error}; put each cell that holds {delimiter!r} or a quote "
            "between double quotes, and double the quotes inside it"
        ) from None
    if short:
        notes.add(
            f"{url}, line {short[0]}: fewer cells than the header, as in {len(short)} row(s) in all; "
            "the last columns are taken as empty"
        )
    return [strings([row[column] for row in rows]) for column in range(width)], lines
