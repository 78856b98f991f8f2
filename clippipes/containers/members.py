"""What an archive holds, and what counts as a video or an archive by its name."""

import hashlib
import re
from dataclasses import dataclass, field
from typing import Any

from clippipes import limits
from clippipes.errors import DatasetError, warn
from clippipes.storage import urls

VIDEO_SUFFIX = (
    r"\.(?:mp4|m4v|mov|qt|3gp|3g2|mkv|webm|avi|divx|ts|mts|m2ts|mpg|mpeg|mpe|m2v|vob|flv|f4v|wmv|asf|ogv"
    r"|mxf|dv|nut|ivf|y4m|h264|264|h265|265|hevc|mjpeg|mjpg|rm|rmvb)"
)
ARCHIVE_SUFFIXES = {
    ".tar": "tar",
    ".zip": "zip",
    ".h5": "hdf5",
    ".hdf5": "hdf5",
    ".hdf": "hdf5",
    ".parquet": "parquet",
}
"""Each with its format. A Parquet file is an archive only if it has a column of videos."""
ARCHIVE_SUFFIX = f"(?:{'|'.join(map(re.escape, ARCHIVE_SUFFIXES))})"
METADATA = re.compile(r"(?:^|/)metadata\.(?:csv|jsonl|parquet)$")
"""The tables of a Hugging Face VideoFolder."""
LABEL_NAMES = (
    *("label", "labels", "cls", "class", "classes", "class_name", "classname", "label_name", "label_names"),
    *("class_id", "label_id", "label_ids", "class_index", "class_idx", "label_index", "label_idx"),
    *("class_label", "category", "categories", "target", "targets", "action", "activity", "tag", "tags"),
    "positive_labels",
)
"""What a label's column, key or attribute may be called, the likeliest first."""

PARQUET_ENTRY, ZIP_ENTRY = "parquet:", "zip:"

LABEL_KEY = ""
"""Among a member's extras, the key that its label was taken from, so that `columns=` can put it back."""

_VIDEO = re.compile(VIDEO_SUFFIX + "$", re.I)
_IN_ARCHIVE = re.compile(rf"(.*?{ARCHIVE_SUFFIX})/", re.I)
_COMPRESSED = re.compile(r"\.(?:tar\.(?:gz|bz2|xz|zst)|tgz|tbz2|txz)$", re.I)


@dataclass(frozen=True, slots=True)
class Member:
    """One video in an archive. Its fields pass through JSON unchanged."""

    name: str
    offset: int | None
    size: int
    entry: str | None = None
    """In place of `offset`: an HDF5 entry, a Parquet row, a deflated file, or the images of its frames."""
    label: Any = None
    """A number, a name or a list of them, where the archive gives one."""
    extras: dict[str, Any] = field(default_factory=dict, hash=False)
    numbers: list[Any] | None = field(default=None, hash=False, compare=False)
    """For frames, those in their names, as `images.numbers_in` gives. An index does not store them."""

    def checksum(self) -> int:
        """Its `Location.listed_as`. A Parquet row has a size only in an index, so that is left out."""
        size = 0 if (self.entry or "").startswith(PARQUET_ENTRY) else self.size
        described = repr((self.name, self.offset, size, self.entry, self.label, self.extras))
        return int.from_bytes(hashlib.sha256(described.encode()).digest()[:7])


def is_video(name: str) -> bool:
    return _VIDEO.search(urls.without_query(name)[-8:]) is not None


def is_video_file(name: str) -> bool:
    """For a file that is there. A download whose format was not known, as in DiDeMo, ends in a bare dot."""
    return is_video(name) or name.endswith(".")


def archive_format(name: str) -> str | None:
    _, dot, suffix = urls.without_query(name).rpartition(".")
    return ARCHIVE_SUFFIXES.get(dot + suffix.lower())


def is_archive(name: str) -> bool:
    """Whether its name alone says so."""
    return archive_format(name) not in (None, "parquet")


def is_compressed_tar(name: str) -> bool:
    return _COMPRESSED.search(urls.without_query(name)[-8:]) is not None


def archive_of(path: str) -> str | None:
    """What would be the archive, where `path` has the form `shard.tar/video.mp4`."""
    return match[1] if (match := _IN_ARCHIVE.match(path)) else None


def warn_of_skipped(archive: str, names: list[str], reason: str) -> None:
    if names:
        message = f"{archive}: {len(names)} member(s), such as {names[0]!a}, are left out: {reason}"
        warn(message)


def check_video_count(archive: str, size: int, count: int) -> None:
    if count > (most := min(limits.max_rows(size, 256), limits.MAX_ARCHIVE_VIDEOS)):
        raise DatasetError(
            f"{archive}: it claims {count:,} videos, past the limit of {most:,} for a file of {size:,} "
            "bytes; rewrite it as several files"
        )


def check_unpacked_size(name: str, size: int, unpacked: int) -> None:
    if unpacked > (most := limits.max_unpacked_bytes(size)):
        raise DatasetError(
            f"{name}: its {size:,} bytes expand past the limit of {most:,}; rewrite it as several files or "
            "with less compression"
        )


def compressed_error(url: str) -> DatasetError:
    return DatasetError(
        f"{url}: a compressed tar cannot be read by range; "
        "repack it with `clippipes prepare --copy SOURCE -o DEST`, or unpack it"
    )
