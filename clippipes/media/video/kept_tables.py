"""Frame tables that are remembered: in memory for a process, and on disk where they are costly to make."""

from collections.abc import Callable
from contextlib import suppress

import av

from clippipes.media.video.stored_table import pack_table, unpack_table
from clippipes.media.video.table import FrameTable, Route
from clippipes.process import Memo, PerProcess
from clippipes.storage.derived import load_bytes, store_bytes
from clippipes.storage.reader import Reader

TABLE_CACHE_BYTES = 32 << 20
_LONG_FRAMES = 5000
"""A long file serves many examples, and its header is far larger than any of them."""


def _weight(table: FrameTable) -> int:
    return table.nbytes // (8 if table.num_frames >= _LONG_FRAMES else 1)


tables: PerProcess[Memo[FrameTable]] = PerProcess(lambda: Memo(TABLE_CACHE_BYTES, _weight))


def in_memory(reader: Reader, kind: str) -> FrameTable | None:
    return None if reader.identity is None else tables.get().peek((kind, reader.identity()))


def kept_table(reader: Reader, kind: str, make: Callable[[Reader], FrameTable]) -> FrameTable:
    if reader.identity is None:
        return make(reader)
    identity = reader.identity()

    def through_disk() -> FrameTable:
        key = ("frames", av.ffmpeg_version_info, kind, *identity[1:])
        if (stored := load_bytes(key)) is not None:
            with suppress(ValueError):  # A table that `unpack_table` finds unsound is scanned each time.
                return unpack_table(stored)
        table = make(reader)
        if table.route is not Route.HEADER or (reader.remote and table.num_frames >= _LONG_FRAMES):
            store_bytes(key, pack_table(table, small=False))
        return table

    known = tables.get().peek((kind, identity))
    reader.stats["header_hits"] += known is not None
    return known or tables.get().get((kind, identity), through_disk)
