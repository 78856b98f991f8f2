"""Frame tables that are remembered: in memory for a process, and on disk where they cost a scan."""

from collections.abc import Callable
from contextlib import suppress

import av
import pyarrow as pa

from clippipes.media.video.stored_table import pack_table, unpack_table
from clippipes.media.video.table import FrameTable, Route
from clippipes.process import Memo, PerProcess
from clippipes.storage.derived import derived_file, load_bytes, store_bytes
from clippipes.storage.reader import Reader

TABLE_CACHE_BYTES = 32 << 20

tables: PerProcess[Memo[FrameTable]] = PerProcess(lambda: Memo(TABLE_CACHE_BYTES, lambda t: t.nbytes))
_mapped: PerProcess[Memo[FrameTable]] = PerProcess(lambda: Memo(16384))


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
        if table.route is not Route.HEADER:
            store_bytes(key, pack_table(table, small=False))
        return table

    known = tables.get().peek((kind, identity))
    reader.stats["header_hits"] += known is not None
    return known or tables.get().get((kind, identity), through_disk)


def mapped_table(reader: Reader, make: Callable[[Reader], FrameTable]) -> FrameTable:
    """For a long file that is visited often, for a few frames. Its header costs more than they do.

    Thousands of such tables would not fit in each worker, so a machine's processes map one copy.
    """
    assert reader.identity is not None
    identity = reader.identity()

    def through_disk() -> FrameTable:
        key = ("mapped frames", av.ffmpeg_version_info, *identity[1:])
        path = derived_file(key, lambda draft: draft.write_bytes(pack_table(make(reader), small=False)))
        with pa.memory_map(str(path)) as file, suppress(ValueError):
            return unpack_table(memoryview(file.read_buffer()), may_lack_checksums=True)
        return make(reader)

    return _mapped.get().get(identity, through_disk)
