"""Pack finished videos into tar or HDF5 shards."""

import io
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from clippipes.containers.hdf5 import import_h5py
from clippipes.containers.hdf5_scan import scan_hdf5
from clippipes.containers.members import Member
from clippipes.containers.tar_scan import scan_tar
from clippipes.formats.index_rows import Row
from clippipes.sources.videos.files import sidecar_cell
from clippipes.storage import urls
from clippipes.storage.local import digest
from clippipes.storage.reader import Location, Reader
from clippipes.storage.store import Storage

SHARD_NAME = r"shard-[0-9a-f]{12}\.(tar|h5)"


class Piece(NamedTuple):
    """A video in a local file, and its row, whose `name` is the one to give it in the shard."""

    path: Path
    row: Row
    label: int | None


def _write_tar(path: Path, pieces: list[Piece]) -> None:
    with tarfile.open(path, "w", encoding="utf-8") as tar:
        for piece in pieces:
            contents = {piece.row["name"]: piece.path.open("rb")}
            if piece.label is not None:
                contents[piece.row["name"].rpartition(".")[0] + ".cls"] = io.BytesIO(b"%d" % piece.label)  # type: ignore[assignment]
            for name, content in contents.items():
                with content:
                    info = tarfile.TarInfo(name)
                    info.size = content.seek(0, io.SEEK_END)
                    content.seek(0)
                    tar.addfile(info, content)


def _write_hdf5(path: Path, pieces: list[Piece]) -> None:
    with import_h5py().File(path, "w") as file:
        for piece in pieces:
            dataset = file.create_dataset(piece.row["name"], data=np.memmap(piece.path, np.uint8, "r"))
            if piece.label is not None:
                dataset.attrs["label"] = piece.label


_FORMATS: dict[str, tuple[str, Callable[[Path, list[Piece]], None], Callable[[Reader], list[Member]]]] = {
    "tar": (".tar", _write_tar, scan_tar),
    "hdf5": (".h5", _write_hdf5, scan_hdf5),
}


def write_shard(storage: Storage, root: str, format: str, pieces: list[Piece]) -> list[Row]:
    """Store one shard, remove its pieces, and return their rows. Its name is a hash of what it holds."""
    suffix, write, scan = _FORMATS[format]
    name = f"shard-{digest([piece.row['origin'] for piece in pieces])[:12]}{suffix}"
    draft, url = pieces[0].path.with_name(name), urls.join(root, name)
    write(draft, pieces)
    members = scan(Reader.at(Storage(), Location(str(draft))))
    storage.write(url, draft)
    for path in (draft, *(piece.path for piece in pieces)):
        path.unlink()
    info, rows = storage.info(url), {piece.row["name"]: piece.row for piece in pieces}
    return [
        rows[member.name]
        | {
            "name": f"{name}/{member.name}",
            "file": name,
            "file_size": info.size,
            "file_version": info.version,
        }
        | {"member": member.name, "position": position, "offset": member.offset}
        | {"sidecar": sidecar_cell(member.label, member.extras)}
        for position, member in enumerate(members)
    ]
