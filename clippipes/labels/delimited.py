"""CSV and its relatives as columns of text."""

import csv
import io
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from clippipes.containers.members import LABEL_NAMES, is_video
from clippipes.errors import DatasetError
from clippipes.labels.cells import joined
from clippipes.labels.roles import Columns, by_position, named
from clippipes.labels.rows import Notes, strings
from clippipes.labels.spelling import spelling
from clippipes.labels.text import blocks_of, first_lines


class Header(NamedTuple):
    line: int
    """0 for a file that has none."""
    delimiter: str
    names: list[str]


def find_header(text: bytearray, path_names: Iterable[str], columns: Columns) -> Header | None:
    """The early line that most resembles a header; or for `columns` that are positions, names for them."""
    given = [part for name in named(columns) for part in (name, name.partition(".")[0])]
    path_words = set(map(spelling, (*path_names, *given)))
    label_words = set() if by_position(columns) else set(map(spelling, (*LABEL_NAMES, *given)))
    best, best_score = None, (0, 0)
    for number, line in enumerate(first_lines(text), 1):
        readings = {delimiter: _cells(line, delimiter) for delimiter in ",\t;| "}
        if any(is_video(cell) for cells in readings.values() for cell in cells) and line[:2] != "# ":
            break
        for delimiter, cells in readings.items():
            words = [spelling(cell.lstrip("#")) for cell in cells]
            paths, labels = (
                any(word in path_words or word.endswith(("filename", "filenames")) for word in words),
                any(word in label_words for word in words),
            )
            if delimiter == " " and not (paths and labels and words[0] in path_words | label_words):
                continue
            score = (2 * paths + labels, len(cells) if delimiter != " " else 0)
            if (paths or (labels and len(cells) > 1)) and score > best_score:
                best, best_score = Header(number, delimiter, [cell.lstrip("# ") for cell in cells]), score
    if by_position(columns) and (best is None or any(re.fullmatch(r"[0-9.]+", name) for name in best.names)):
        first = next((line for line in first_lines(text) if line.strip() and line[:2] != "# "), "")
        delimiter = next((mark for mark in "\t;,|" if mark in first), " ")
        width = 1 + max(
            line.count(delimiter.encode()) for block in blocks_of(text) for line in block.split(b"\n")
        )
        return Header(0, delimiter, [f"column_{at}" for at in range(width)])
    return best


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return [
            cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        ]
    except csv.Error:
        return []


def read_cells(url: str, text: bytearray, header: Header, notes: Notes) -> tuple[list[pa.Array], Any]:
    """Columns that are trimmed, and null where empty, and each row's line. It empties `text`."""
    for _ in range(header.line):
        del text[: text.find(b"\n") + 1 or len(text)]
    lines: Any
    if (columns := _regular(text, header.delimiter, len(header.names))) is None:
        columns, lines = _irregular(url, text, header.line, header.delimiter, len(header.names), notes)
        columns = [_trimmed(column) for column in columns]
    else:
        lines = range(header.line + 1, header.line + 1 + len(columns[0]))
    # Blank rows, and the header again where files were joined.
    repeats = [
        pc.equal(c.fill_null("") if c.null_count else c, name)
        for c, name in zip(columns, header.names, strict=True)
    ]
    keep = ~(_all([column.is_null() for column in columns]) | _all(repeats))
    if keep.all():
        return columns, lines
    return [column.filter(keep) for column in columns], np.asarray(lines)[keep]


def _trimmed(cells: pa.Array) -> pa.Array:
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.equal(cells, ""), None, cells)


def _all(masks: list[pa.Array]) -> Any:
    return np.logical_and.reduce([mask.to_numpy(zero_copy_only=False) for mask in masks])


def _regular(body: bytearray, delimiter: str, width: int) -> list[pa.Array] | None:
    """The columns at Arrow's speed, where each line is one full row. Then `body` is emptied."""
    if delimiter == " " or not body:
        return None
    names = [str(column) for column in range(width)]
    pieces: list[list[pa.Array]] = [[] for _ in names]
    for block in blocks_of(body):
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(block),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block) + 1),
                pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowException:
            return None
        if len(table) != block.count(b"\n") + (not block.endswith(b"\n")) or block.count(b'"') % 2:
            return None
        if delimiter == "\t" and b'"' in block and re.search(rb'(?m)(^|\t)"[^"\t\n]*"[^"\t\n]', block):
            return None
        # Arrow takes a quote for text where a space comes before it.
        if delimiter.encode() + b' "' in block and any(
            pc.any(pc.match_substring_regex(column, '^ +"')).as_py() for column in table.columns
        ):
            return None
        for own, column in zip(pieces, table.columns, strict=True):
            own += map(_trimmed, column.chunks)
    body.clear()
    return [joined(own) for own in pieces]


def _quoted(cell: re.Match[str]) -> str:
    return '"' + cell[0].replace('"', '""') + '"'


def _irregular(
    url: str, body: bytearray, line: int, delimiter: str, width: int, notes: Notes
) -> tuple[list[pa.Array], Any]:
    text = io.StringIO(re.sub(r"(?m)[ \t]+$", "", body.decode()) if delimiter != "\t" else body.decode())
    if delimiter == "\t" and all(row.count(b"\t") == width - 1 for row in body.split(b"\n") if row.strip()):
        # No cell spans lines, so a quote that does not enclose its cell is text, as in transcripts.
        text = io.StringIO(
            re.sub(r'(?m)(?<![^\t\n])(?! *"(?:[^"\t\n]|"")*" *(?:\t|$)) *"[^\t\n]*', _quoted, text.read())
        )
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
