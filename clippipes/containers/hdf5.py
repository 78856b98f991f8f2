"""HDF5 entries that have no byte offset (chunked, compressed or variable-length), read through h5py."""

import atexit
import gc
from typing import Any

from clippipes.errors import ClipPipesError, DatasetError, StorageError
from clippipes.process import Memo, PerProcess
from clippipes.storage.reader import Location, Reader
from clippipes.storage.store import Storage

_files: PerProcess[Memo[Any]] = PerProcess(lambda: Memo(16))
_collected = PerProcess(gc.collect)
_elements: PerProcess[Memo[bytes]] = PerProcess(lambda: Memo(64 << 20, len))

# HDF5 closes what is left open after the interpreter has gone, and crashes on a Python file object.
atexit.register(lambda: _files.get().clear())


def import_h5py() -> Any:
    try:
        import h5py
    except ImportError:
        raise DatasetError(
            "HDF5 files need h5py: install clippipes' hdf5 extra, or run `pip install h5py`"
        ) from None
    return h5py


def open_file(reader: Reader) -> Any:
    """h5py holds its lock while it waits for remote bytes, and takes it to free an object.

    A storage client's thread that collected one would therefore deadlock, so earlier garbage goes first.
    """
    if reader.remote:
        _collected.get()
    return import_h5py().File(reader.open(), "r")


def entry_name(dataset: str, row: int | None = None) -> str:
    """The `Location.entry` of a whole dataset, or of one row of a variable-length dataset."""
    return f"{'' if row is None else row}:{dataset}"


def read_entry(storage: Storage, file: Location, entry: str, start: int, end: int) -> bytes:
    """Bytes [start, end) of `entry`."""
    key, (row, _, name) = (storage.token, file), entry.partition(":")
    try:
        dataset = _files.get().get(key, lambda: open_file(Reader.at(storage, file)))[name]
        if dataset.is_virtual or dataset.external:  # A scan leaves these out, but an index could name one.
            raise ValueError("its data lies in another file")
        if not row:
            return bytes(dataset[start:end].tobytes())
        # HDF5 reads a variable-length element only whole.
        return _elements.get().get((key, entry), lambda: dataset[int(row)].tobytes())[start:end]
    except ClipPipesError:
        raise
    except (OSError, KeyError, IndexError, ValueError, RuntimeError) as error:
        raise StorageError(f"HDF5 entry {name!r} cannot be read ({error}); was the file changed?") from None
