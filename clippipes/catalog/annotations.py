"""Recognise a label file's format, and read it."""

from collections.abc import Sequence

from clippipes.catalog.path_list import read_path_list
from clippipes.catalog.rows import Notes, Rows, refuse_split_and_fold
from clippipes.catalog.text import read_content
from clippipes.storage.store import Storage


def read_annotations(
    storage: Storage,
    url: str,
    kind: str | None,
    split: str | None,
    fold: int | None,
    classes: Sequence[str] | None,
    notes: Notes,
) -> Rows:
    refuse_split_and_fold(url, split, fold)
    return read_path_list(url, read_content(storage, url))
