"""Refuse a small label file that stands for a huge table, before the table is made."""

import io
from collections.abc import Iterator
from itertools import accumulate, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from clippipes.containers.parquet import parquet
from clippipes.errors import DatasetError
from clippipes.limits import MAX_TABLE_EXPANSION, TABLE_BYTES_ALWAYS_ALLOWED

CELL_BYTES = 8
_BATCH_BYTES = 32 << 20
_OVERRUN_BYTES = 100  # How far Arrow reads past a column of an old writer.
_DICTIONARY_ENCODINGS, _SHARED_PREFIXES = (2, 8), 7  # In Parquet's `Encoding`.


def check_expansion(url: str, file_bytes: int, table_bytes: int) -> None:
    if table_bytes > (limit := TABLE_BYTES_ALWAYS_ALLOWED + MAX_TABLE_EXPANSION * file_bytes):
        raise DatasetError(
            f"{url}: its {file_bytes:,} bytes would expand past the limit of {limit:,} for that size; "
            "check the file, or write every cell out, as in a plain CSV"
        )


def check_parquet(url: str, content: bytearray) -> None:
    """Sizes come from the pages' own headers, which the decoder obeys whatever the footer says."""
    footer = parquet().read_metadata(pa.BufferReader(content))
    texts = [at for at in range(footer.num_columns) if footer.schema.column(at).physical_type == "BYTE_ARRAY"]
    as_indices = parquet().ParquetFile(pa.BufferReader(content), metadata=footer, read_dictionary=texts)
    plain = parquet().ParquetFile(pa.BufferReader(content), metadata=footer)
    has_indices = "extension<" not in str(plain.schema_arrow.types)  # Arrow decodes those types in full.
    total = stored = 0
    for group in range(footer.num_row_groups):
        for column in range(footer.num_columns):
            chunk = footer.row_group(group).column(column)
            if chunk.total_compressed_size < 0 or (stored := stored + chunk.total_compressed_size) > len(
                content
            ):
                raise ValueError("its columns overlap")
            pages = list(_pages(content, chunk))
            values = max(
                chunk.num_values, footer.row_group(group).num_rows, sum(count for _, count, _ in pages)
            )
            total += values * max(CELL_BYTES, footer.schema.column(column).length) + sum(
                size for size, _, _ in pages
            )
            check_expansion(url, len(content), total)
            if column not in texts:
                continue
            # These encodings store a long value once for many rows, so it is measured in small batches.
            encodings, longest = {encoding for _, _, encoding in pages}, max((p[0] for p in pages), default=1)
            if _SHARED_PREFIXES in encodings or not has_indices:
                row_bytes = longest * -(-values // max(1, footer.row_group(group).num_rows))
                check_expansion(url, len(content), row_bytes)
                file, rows, step = plain, values, max(1, _BATCH_BYTES // max(1, row_bytes))
            else:
                ends = accumulate(count for _, count, _ in pages)
                rows = max(
                    (end for end, p in zip(ends, pages, strict=True) if p[2] in _DICTIONARY_ENCODINGS),
                    default=0,
                )
                file, step = as_indices, min(rows, 1 << 20)
            batches = file.reader.iter_batches(step, [group], [column], use_threads=False) if rows else ()
            for batch in islice(batches, -(-rows // max(1, step))):
                check_expansion(url, len(content), total := total + _text_bytes(batch.column(0)))


def _text_bytes(values: pa.Array) -> int:
    if pa.types.is_dictionary(values.type):
        return int(pc.sum(pc.binary_length(values.dictionary).take(values.indices), min_count=0).as_py())
    if isinstance(values, pa.ExtensionArray):
        return _text_bytes(values.storage)
    if pa.types.is_struct(values.type):
        return sum(map(_text_bytes, values.flatten()))
    return _text_bytes(values.values) if pa.types.is_nested(values.type) else int(values.nbytes)


def _pages(content: bytearray, chunk: Any) -> Iterator[tuple[int, int, int | None]]:
    """Each page's uncompressed size, and a data page's number of values and encoding."""
    first = chunk.data_page_offset
    if chunk.has_dictionary_page and 0 < chunk.dictionary_page_offset < first:
        first = chunk.dictionary_page_offset
    file = pa.BufferReader(content)
    file.seek(first)
    seen = 0
    while seen < chunk.num_values and file.tell() < first + chunk.total_compressed_size + _OVERRUN_BYTES:
        header = _thrift(file, 12)
        data = header.get(8 if header[1] == 3 else 5, {}) if header[1] in (0, 3) else {}
        if min(header[2], header[3], count := data.get(1, 0), header.get(7, {}).get(1, 0)) < 0:
            raise ValueError("a page has a negative size")
        seen += count
        file.seek(header[3], io.SEEK_CUR)
        yield (
            header[2] + CELL_BYTES * header.get(7, {}).get(1, 0),
            count,
            data.get(4 if header[1] == 3 else 2),
        )


def _thrift(file: Any, kind: int) -> Any:
    """A value in Thrift's compact protocol, as page headers have them. pyarrow does not show those."""
    if kind == 12:
        fields, number = {}, 0
        while byte := file.read(1)[0]:
            number = number + (byte >> 4) if byte >> 4 else _thrift(file, 4)
            fields[number] = _thrift(file, byte & 15)
        return fields
    if kind in (1, 2):
        return kind == 1
    if kind not in (4, 5, 6, 8):
        raise ValueError("a page header is corrupt")
    value = 0
    for shift in range(0, 70, 7):
        value |= ((byte := file.read(1)[0]) & 127) << shift
        if byte < 128:
            break
    return file.seek(value, io.SEEK_CUR) if kind == 8 else (value >> 1) ^ -(value & 1)
