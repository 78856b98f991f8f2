"""Text files as people save them: any common encoding and line ending, with lines of bounded length."""

import io
import json
import re
from collections.abc import Iterator
from typing import Any

from clippipes import limits
from clippipes.errors import DatasetError
from clippipes.masking import redact
from clippipes.storage.encoding import to_text
from clippipes.storage.reader import Location, Reader
from clippipes.storage.store import Storage

PARQUET_MAGIC = b"PAR1"
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19]")

BLOCK_BYTES = 4 << 20
"""Large files are worked through in blocks, since each step makes a copy."""


def read_content(storage: Storage, url: str) -> bytearray:
    """A Parquet file as it is, or a text file as UTF-8 with Unix line ends. Its last reader may empty it."""
    reader, content = Reader.at(storage, Location(url)), bytearray()
    file = reader.open()
    while block := file.read(BLOCK_BYTES):
        if not content and block.startswith(PARQUET_MAGIC):
            return bytearray(block + file.read())
        if file.tell() < reader.size and (end := block.rfind(b"\n") + 1):
            if b"\0" in block and is_text(block[:512]):  # In UTF-16, that byte may not end a line.
                block += file.read()
            else:
                file.seek(end - len(block), io.SEEK_CUR)
                block = block[:end]
        content += _as_utf8(block, reader.name)
    if content.startswith((b"```", b"// ")):  # Pasted from a web page, or given a comment that JSON forbids.
        content = bytearray(re.sub(rb"(?m)^(```\w*|// .*)$", b"", content))
    if not content or content.isspace():
        raise DatasetError(f"{reader.name}: the file is empty; check the path")
    if not content[:64].lstrip().startswith((b"[", b"{")):  # A JSON document is often one long line.
        _check_lines(content, reader.name)
    return content


def is_text(head: bytes) -> bool:
    """Whether a file's first bytes are those of text."""
    text = to_text(head.rpartition(b"\n")[0] if b"\n" in head and b"\0" not in head else head)
    return text is not None and not _CONTROL.search(text)


def blocks_of(text: bytearray) -> Iterator[bytes]:
    """Runs of whole lines."""
    start = 0
    while start < len(text):
        end = text.find(b"\n", start + BLOCK_BYTES) + 1 or len(text)
        yield bytes(text[start:end])
        start = end


def numbered_lines(text: bytearray) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, trimmed, each with its number."""
    for number, line in enumerate(text.decode().split("\n"), 1):
        if line := line.strip():
            yield number, line


def first_lines(text: bytearray, count: int = 50) -> list[str]:
    head = text[: 4 * limits.MAX_LINE_BYTES].split(b"\n", count)[:count]
    return [line.decode(errors="ignore") for line in head]


def parse_json(text: bytearray | str, url: str, line: int = 1) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        where = f"{redact(url)}, line {line + getattr(error, 'lineno', 1) - 1}"
        raise DatasetError(
            f"{where}: not valid JSON ({getattr(error, 'msg', error)}); fix the syntax"
        ) from None


def _as_utf8(block: bytes, shown: str) -> bytes:
    text = to_text(block)
    if text is None or "\0" in text or _CONTROL.search(text, 0, 4096):
        raise DatasetError(
            f"{shown}: not a text or Parquet file; unpack it, or export it from the spreadsheet as CSV in "
            "UTF-8"
        )
    # Joined files have byte order marks in the middle too.
    text = text.replace("\ufeff", "")
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text.rstrip("\x1a").encode()


def _check_lines(text: bytearray, shown: str) -> None:
    start = 0
    while len(text) - start > limits.MAX_LINE_BYTES:
        if (end := text.rfind(b"\n", start, start + limits.MAX_LINE_BYTES + 1)) < 0:
            line = text.count(b"\n", 0, start) + 1
            raise DatasetError(
                f"{shown}, line {line}: longer than the limit of {limits.MAX_LINE_BYTES} bytes; "
                "check that this is a label file, with one example a line"
            )
        start = end + 1
