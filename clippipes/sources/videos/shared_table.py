"""An Arrow table that worker processes share rather than copy."""

import mmap
import os
import tempfile
from multiprocessing.reduction import DupFd
from typing import IO, Any

import pyarrow as pa

from clippipes.process import is_spawning
from clippipes.storage.local import temporary_room


class SharedTable:
    """Forked workers share Arrow's buffers as they are. Spawned ones map a nameless file, written once."""

    def __init__(self, table: pa.Table) -> None:
        self.table = table.combine_chunks()
        self._file: IO[bytes] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        if not is_spawning() or self.table.nbytes < 1 << 20:
            return SharedTable, (self.table,)
        if self._file is None:
            with temporary_room():
                file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                with pa.ipc.new_file(file, self.table.schema) as writer:
                    writer.write_table(self.table)
            self._file = file
        return _mapped, (DupFd(self._file.fileno()),)

    def __del__(self) -> None:
        if self._file is not None:
            self._file.close()


def _mapped(handle: Any) -> SharedTable:
    with os.fdopen(handle.detach(), "rb") as file:
        buffer = pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    return SharedTable(pa.ipc.open_file(buffer).read_all())
