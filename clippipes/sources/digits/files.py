"""Which files of a folder hold a split of QMNIST or one of its relatives, and fetching QMNIST's."""

import glob
import hashlib
import os
import re
from dataclasses import dataclass, field

from clippipes.errors import DatasetError, MissingFileError, UsageError
from clippipes.labels.spelling import spelling
from clippipes.storage import urls
from clippipes.storage.listing import list_files
from clippipes.storage.store import Storage

QMNIST_URL = "https://raw.githubusercontent.com/facebookresearch/qmnist/master"
QMNIST_MD5 = {
    "qmnist-train-images-idx3-ubyte.gz": "ed72d4157d28c017586c42bc6afe6370",
    "qmnist-train-labels-idx2-int.gz": "0058f8dd561b90ffdd0f734c6a30e5e4",
    "qmnist-test-images-idx3-ubyte.gz": "1394631089c404de565df7b7aeaf9412",
    "qmnist-test-labels-idx2-int.gz": "5b5b05890a5e13444e108efe57b788aa",
    "xnist-images-idx3-ubyte.xz": "7f124b3b8ab81486c9d8c2749c17f834",
    "xnist-labels-idx2-int.xz": "5ed0e788978e45d4a8bd4b7caec3d79d",
}

_KINDS = ("images", "labels")
_MNIST_NAMES = [
    f"{part}-{kind}-ubyte{suffix}"
    for part in ("train", "t10k")
    for kind in ("images-idx3", "labels-idx1")
    for suffix in ("", ".gz")
]
_FILE = re.compile(
    r"(?P<folder>(?:(?:(?P<above>[^/]+)/)?raw/)?)(?:(?P<dataset>qmnist|emnist-[a-z]+)-)?"
    r"(?P<part>train|test|t10k|xnist)-(?P<kind>images|labels)[-.]idx\d[-.](?:ubyte|int)(?:\.gz|\.xz)?"
)


@dataclass
class _Found:
    """One dataset's files in one folder, by (part, kind)."""

    dataset: str
    folder: str
    files: dict[tuple[str, str], str] = field(default_factory=dict)


def find_digits(
    storage: Storage, root: str, part: str, dataset: str | None, download_url: str | None
) -> tuple[str, str, str]:
    """The dataset's name, and the URLs of the images and labels of its "train", "test" or "nist" part."""
    if download_url is not None and spelling(dataset or "qmnist") != "qmnist":
        raise UsageError(f"download=True fetches only QMNIST: fetch dataset={dataset!r} yourself")
    present = _datasets(storage, root)
    found = _choose(present, root, "qmnist" if download_url is not None else dataset)
    if found is None and download_url is None:
        if dataset is not None and present:
            names = ", ".join(sorted({repr(other.dataset) for other in present}))
            raise UsageError(f"dataset={dataset!r} is not in {root}: pass one of {names}")
        raise MissingFileError(
            f"{root}: no IDX images there, in raw/ or in */raw/; check the path, or pass "
            "download=True for QMNIST"
        )
    found = found or _Found("qmnist", "")
    for kind in (kind for kind in _KINDS if (part, kind) not in found.files):
        if download_url is None:
            fix = "pass download=True" if found.dataset == "qmnist" else "fetch that file"
            raise MissingFileError(f"{root}: {found.dataset} has no {part} {kind} there; {fix}")
        name = next(name for name in QMNIST_MD5 if f"{part}-{kind}" in name)
        found.files[part, kind] = found.folder + name
        storage.write(urls.join(root, found.folder + name), _download(download_url, name))
    images, labels = (urls.join(root, found.files[part, kind]) for kind in _KINDS)
    return found.dataset, images, labels


def _names(storage: Storage, root: str) -> list[str]:
    if urls.is_local(root):  # Not a walk: torchvision's root often holds far larger datasets too.
        names = (name for at in ("*", "raw/*", "*/raw/*") for name in glob.glob(at, root_dir=root))
        return [name for name in names if _FILE.fullmatch(name) and not os.path.isdir(f"{root}/{name}")]
    try:
        return list(list_files(storage, root))
    except MissingFileError:  # A web server need not have index pages.
        usual = [*QMNIST_MD5, *_MNIST_NAMES] if urls.is_http(root) else []
        return [name for name in usual if storage.exists(urls.join(root, name))]


def _datasets(storage: Storage, root: str) -> list[_Found]:
    found: dict[tuple[str, str], _Found] = {}
    own = root.removesuffix("/raw").rpartition("/")[2]
    plain = own if spelling(own) in ("fashionmnist", "kmnist") else "mnist"
    # In this order a raw file comes before its compressed twin.
    for match in filter(None, map(_FILE.fullmatch, sorted(_names(storage, root)))):
        # MNIST, Fashion-MNIST and KMNIST have the same file names, so only a folder tells them apart.
        dataset = match["dataset"] or ("qmnist" if match["part"] == "xnist" else "")
        part = {"t10k": "test", "xnist": "nist"}.get(match["part"], match["part"])
        entry = _Found(dataset or match["above"] or plain, match["folder"])
        found.setdefault((dataset, entry.folder), entry).files.setdefault((part, match["kind"]), match[0])
    return list(found.values())


def _choose(present: list[_Found], root: str, dataset: str | None) -> _Found | None:
    """The choice does not depend on the split, so that two splits never come from two datasets."""
    if dataset is None:
        chosen = [found for found in present if any(kind == "images" for _, kind in found.files)]
        chosen = [found for found in chosen if found.dataset == "qmnist"] or chosen
    else:
        chosen = [found for found in present if spelling(found.dataset) == spelling(dataset)]
    chosen.sort(key=lambda found: len(found.folder))
    if len({spelling(found.dataset) for found in chosen}) > 1:
        names = ", ".join(f"{found.dataset!r} in {found.folder or './'}" for found in chosen)
        raise UsageError(
            f"{root} holds several datasets ({names}): pass dataset=, or the folder of the one you want"
        )
    return chosen[0] if chosen else None


def _download(base: str, name: str) -> bytes:
    url = urls.join(urls.normalize(base), name)
    content = Storage().read_all(url)  # The root's credentials are not for this server.
    if (found := hashlib.md5(content, usedforsecurity=False).hexdigest()) != QMNIST_MD5[name]:
        raise DatasetError(
            f"{url}: its MD5 checksum is {found} where {QMNIST_MD5[name]} is expected, so the download was "
            "discarded; try again, or pass another download_url"
        )
    return content
