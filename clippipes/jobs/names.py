"""Names for prepared videos: inside the destination whatever the source calls them, and all different."""

import re
import unicodedata
from collections import Counter

import pyarrow as pa

from clippipes.containers.members import is_archive, is_video
from clippipes.formats.index_rows import with_entries
from clippipes.masking import redact
from clippipes.sources.videos.splits import folders_of
from clippipes.storage import urls
from clippipes.storage.local import digest

_UNSAFE = re.compile(r'[\x00-\x1f\x7f\\:*?"<>|]|^\.|^(?=__MACOSX$)')
_OURS = re.compile(r"(?i)\.(json|cls|parquet|parts)$")
_LONGEST_BYTES, _DEEPEST = 150, 5


def target_names(files: pa.Table, marks: list[str], *, keep_suffix: bool) -> list[str]:
    """A relative path for each distinct video, as like its own as is safe. An archive is no folder in it.

    Those that would meet, even on a disk that ignores case and accents' spelling, get a hash of their source.
    `marks` tell a video's segments apart, with no dot, at which WebDataset would end the key.
    """
    stems, suffixes = [], []
    for name, folders, mark in zip(files["name"].to_pylist(), folders_of(files), marks, strict=True):
        base = urls.without_query(redact(name)).rpartition("/")[2]
        stem, _, suffix = base.rpartition(".") if is_video(base) else (base, "", "mp4")
        stems.append(
            "/".join(map(_safe, [*folders[:_DEEPEST], stem])) + (mark and "_" + mark.replace(".", "p"))
        )
        suffixes.append(suffix if keep_suffix else "mp4")
    keys = with_entries(files, files["name"].combine_chunks()).to_pylist()
    while len(uses := Counter(map(_folded, stems))) < len(stems):
        stems = [
            f"{stem}-{digest(stem, key)[:8]}" if uses[_folded(stem)] > 1 else stem
            for stem, key in zip(stems, keys, strict=True)
        ]
    return [f"{stem}.{suffix}" for stem, suffix in zip(stems, suffixes, strict=True)]


def _safe(part: str) -> str:
    """A folder's name or a file's stem, which is never the whole name of any file."""
    part = _UNSAFE.sub("_", part).encode()[:_LONGEST_BYTES].decode(errors="ignore") or "_"
    return f"{part}_" if is_video(part) or is_archive(part) or _OURS.search(part) else part


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
