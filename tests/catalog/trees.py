"""Datasets of dummy files: a catalog never opens a video."""

import io
import tarfile

from clippipes.containers.archives import open_member
from clippipes.sources.videos.listing import Listing
from clippipes.sources.videos.load import load_catalog
from clippipes.storage.store import Storage


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def tree(root, *names):
    """Each file holds its own name."""
    for name in names:
        write(root / name, name)
    return root


def write_tar(path, members, mode="w"):
    """`members` maps names to bytes, or to the fields of a `TarInfo`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode) as tar:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, dict):
                for field, value in content.items():
                    setattr(info, field, value)
                content = b""
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return path


def load(source, known_members=None, **options):
    return load_catalog(source, Storage(), Listing(**options), known_members)


def column(catalog, name):
    return catalog.table[name].to_pylist()


def pairs(catalog):
    return list(zip(column(catalog, "name"), column(catalog, "label"), strict=True))


def contents(catalog):
    """Each video's bytes, read from where the catalog says they are."""
    readers = [open_member(catalog.storage, video.location) for video in catalog.videos(range(len(catalog)))]
    return [bytes(reader.read(0, reader.size)) for reader in readers]
