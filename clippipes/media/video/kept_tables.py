"""Frame tables that are remembered: in memory for a process, and on disk where they cost a scan."""

from collections.abc import Callable
from contextlib import suppress

import av

from clippipes.errors import StorageError
from clippipes.media.video.stored_table import pack_table, unpack_table
from clippipes.media.video.table import FrameTable, Route
from clippipes.process import Memo, PerProcess
from clippipes.storage.derived import derived_folder
from clippipes.storage.local import digest
from clippipes.storage.reader import Reader

TABLE_CACHE_BYTES = 32 << 20
_SCANNER = 3, av.ffmpeg_version_info
"""Raise the number whenever a scan may give another table."""

tables: PerProcess[Memo[FrameTable]] = PerProcess(lambda: Memo(TABLE_CACHE_BYTES, lambda t: t.nbytes))


def in_memory(reader: Reader, kind: str) -> FrameTable | None:
    return None if reader.identity is None else tables.get().peek((kind, reader.identity()))


def kept_table(reader: Reader, kind: str, make: Callable[[Reader], FrameTable]) -> FrameTable:
    if reader.identity is None:
        return make(reader)
    known = in_memory(reader, kind)
    reader.stats["header_hits"] += known is not None
    return known or tables.get().get((kind, reader.identity()), lambda: _through_disk(reader, kind, make))


def _through_disk(reader: Reader, kind: str, make: Callable[[Reader], FrameTable]) -> FrameTable:
    if (version := reader.lasting_identity()) is None:
        return make(reader)
    folder, name = derived_folder(), digest("table", _SCANNER, kind, version)
    if (stored := folder.load(name)) is not None:
        with suppress(ValueError):
            return unpack_table(stored)
    table = make(reader)
    if table.route is not Route.HEADER and reader.lasting_identity() == version:
        with suppress(OSError, StorageError):  # A full or read-only folder costs only the next scan.
            folder.store(name, pack_table(table, small=False))
    return table
