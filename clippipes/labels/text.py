"""Text files as people save them: any common encoding and line ending, with lines of bounded length."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from clippipes import limits
from clippipes.errors import DatasetError
from clippipes.masking import redact
from clippipes.storage.reader import Location, Reader
from clippipes.storage.store import Storage

PARQUET_MAGIC = b"PAR1"

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read_content(storage: Storage, url: str) -> bytes:
    """A Parquet file as it is, or a text file as UTF-8 with Unix line ends."""
    reader = Reader.at(storage, Location(url))
    size = reader.size
    head = bytes(reader.read(0, min(size, 4 * limits.MAX_LINE_BYTES + 8)))
    if head.startswith(PARQUET_MAGIC):
        return head + reader.read(len(head), size)
    if size > len(head):  # Refuse a huge file of the wrong kind before it fills the memory.
        _to_utf8(head, reader.name)
    return _to_utf8(head + reader.read(len(head), size), reader.name)


def is_text(head: bytes) -> bool:
    """Whether a file's first bytes are those of text."""
    control = bytes([*range(9), *range(14, 26)])
    return _wide_encoding(head) is not None or len(head.translate(None, control)) == len(head)


def numbered_lines(text: bytes) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, trimmed, each with its number."""
    for number, line in enumerate(text.decode().split("\n"), 1):
        if line := line.strip():
            yield number, line


def first_lines(text: bytes, count: int = 50) -> list[str]:
    head = text[: 4 * limits.MAX_LINE_BYTES].split(b"\n", count)[:count]
    return [line.decode(errors="ignore") for line in head]


def parse_json(text: bytes | str, url: str, line: int = 1) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        where = f"{redact(url)}, line {line + getattr(error, 'lineno', 1) - 1}"
        raise DatasetError(f"{where}: not valid JSON ({getattr(error, 'msg', error)}); mend it") from None


def _wide_encoding(data: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return encoding
    even, odd = data[0:16:2], data[1:16:2]
    if odd and not any(odd) and all(even):
        return "utf-16-le"
    return "utf-16-be" if odd and not any(even) and all(odd) else None


def _to_utf8(data: bytes, shown: str) -> bytes:
    if encoding := _wide_encoding(data):
        data = data.decode(encoding, errors="replace").encode()
    if not is_text(data[:4096]) or b"\0" in data:
        raise DatasetError(
            f"{shown}: not a text or Parquet file; unpack it, or export it from the spreadsheet as CSV"
        )
    if not data.isascii():
        data = data.replace(codecs.BOM_UTF8, b"")  # Joined files have marks in the middle too.
        # A line at a time where need be, so that one stray byte does not respell every other name.
        data = data if _is_utf8(data) else b"".join(map(_line_to_utf8, data.splitlines(keepends=True)))
    if b"\r" in data:
        data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    data = data.rstrip(b"\x1a")
    if data.startswith((b"```", b"// ")):  # Pasted from a web page, or given a comment that JSON forbids.
        data = re.sub(rb"(?m)^(```\w*|// .*)$", b"", data)
    if not data or data.isspace():
        raise DatasetError(f"{shown}: the file is empty; check the path")
    # A JSON document is often one long line.
    if len(data) > limits.MAX_LINE_BYTES and not data[:64].lstrip().startswith(b"["):
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        long = np.flatnonzero(np.diff(ends, prepend=-1, append=len(data)) - 1 > limits.MAX_LINE_BYTES)
        if len(long):
            raise DatasetError(
                f"{shown}, line {long[0] + 1}: longer than the limit of {limits.MAX_LINE_BYTES} bytes; "
                "check that this is a label file, with one example a line"
            )
    return data


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def _line_to_utf8(line: bytes) -> bytes:
    return line if _is_utf8(line) else line.decode("cp1252", errors="replace").encode()
