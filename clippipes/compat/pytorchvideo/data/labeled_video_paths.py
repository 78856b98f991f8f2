"""Paths and labels, from class folders or a path list."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

from clippipes.containers.images import is_image
from clippipes.containers.members import is_video
from clippipes.errors import DatasetError
from clippipes.labels.path_list import read_path_list
from clippipes.labels.paths import refuse_local_paths
from clippipes.labels.rows import Notes
from clippipes.labels.text import read_content
from clippipes.storage import urls
from clippipes.storage.listing import is_hidden, list_files
from clippipes.storage.store import Storage

Options = Mapping[str, Any] | None


class LabeledVideoPaths:
    """A sequence of (path, {"label": label}). `path_prefix` goes before each relative path."""

    def __init__(
        self, paths_and_labels: Sequence[tuple[urls.StrPath, Any]], path_prefix: urls.StrPath = ""
    ) -> None:
        self._paths_and_labels, self.path_prefix = paths_and_labels, path_prefix

    @classmethod
    def from_path(cls, data_path: urls.StrPath, *, storage_options: Options = None) -> Self:
        """`from_directory` for a folder, and `from_csv` for a file."""
        is_folder = Storage(storage_options).info(urls.normalize(data_path)).is_folder
        return (cls.from_directory if is_folder else cls.from_csv)(data_path, storage_options=storage_options)

    @classmethod
    def from_csv(cls, file_path: urls.StrPath, *, storage_options: Options = None) -> Self:
        """Lines of `<path> <number>`. A missing number is -1."""
        url, notes = urls.normalize(file_path), Notes()
        rows = read_path_list(url, read_content(Storage(storage_options), url), notes)
        notes.report()
        refuse_local_paths(rows.keys, url)
        pairs = []
        for row, (path, label) in enumerate(zip(rows.keys.to_pylist(), rows.labels.to_pylist(), strict=True)):
            try:
                pairs.append((path, int(label or -1)))
            except ValueError:
                raise DatasetError(
                    f"{rows.where(row)}: the label {label[:50]!r} is not a number; write `<path> <number>`"
                ) from None
        if not pairs:
            raise DatasetError(f"{url}: it lists no videos; check the file")
        return cls(pairs)

    @classmethod
    def from_directory(cls, dir_path: urls.StrPath, *, storage_options: Options = None) -> Self:
        """Videos, or else folders of frames, in class folders. A label is the folder's place in sorted order.

        Unlike `list_videos`, it never looks deeper for the classes, so labels stay those of old checkpoints.
        """
        root = urls.normalize(dir_path)
        names = [name for name in list_files(Storage(storage_options), root) if len(urls.parts(name)) > 1]
        folders = {urls.parts(name)[0] for name in names}
        if urls.is_local(root):  # An empty folder keeps its number.
            folders |= {name for name in os.listdir(root) if os.path.isdir(f"{root}/{name}")}
        labels = {name: label for label, name in enumerate(sorted(f for f in folders if not is_hidden(f)))}
        found = set(filter(is_video, names)) or {
            name.rpartition("/")[0] for name in names if is_image(name) and len(urls.parts(name)) > 2
        }
        videos = sorted((labels[urls.parts(name)[0]], *name.rpartition("/")) for name in found)
        if not videos:
            raise DatasetError(f"{root}: no videos in class folders there; check the path")
        return cls([(urls.join(os.fspath(dir_path), "".join(parts)), label) for label, *parts in videos])

    def __getitem__(self, index: int) -> tuple[str, dict[str, Any]]:
        path, label = self._paths_and_labels[index]
        path, prefix = os.fspath(path), os.fspath(self.path_prefix)
        return urls.join(prefix, path) if prefix else path, {"label": label}

    def __len__(self) -> int:
        return len(self._paths_and_labels)
