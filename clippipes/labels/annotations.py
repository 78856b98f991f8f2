"""Recognise the format of a label file, or of a folder of them, and read it."""

import re
from dataclasses import replace

from clippipes.errors import DatasetError, UsageError, check_choice
from clippipes.labels.readers.charades import is_charades, read_charades, read_charades_segments
from clippipes.labels.readers.columns import read_columns
from clippipes.labels.readers.kinetics import is_kinetics, read_kinetics
from clippipes.labels.readers.path_list import read_path_list
from clippipes.labels.readers.something_something import is_something, read_something
from clippipes.labels.readers.split_lists import HMDB51_LIST, UCF101_LIST, is_ucf101, read_hmdb51, read_ucf101
from clippipes.labels.rows import Notes, Query, Rows, examples, names_split, refuse_split_and_fold
from clippipes.labels.table import read_table
from clippipes.labels.text import PARQUET_MAGIC, read_content
from clippipes.storage import urls
from clippipes.storage.listing import is_folder, list_files

LABEL_FILE = re.compile(r"\.(?:txt|csv|tsv|json|jsonl|ndjson|parquet|list|lst|xlsx?)$", re.I)

_TABLE_READERS = {
    "table": read_columns,
    "kinetics": read_kinetics,
    "something_something": read_something,
    "charades": read_charades,
    "charades_segments": read_charades_segments,
}
_TABLE_TESTS = {"kinetics": is_kinetics, "something_something": is_something, "charades": is_charades}
_LIST_READERS = {"ucf101": read_ucf101, "hmdb51": read_hmdb51}

FORMATS = ("path_list", *_TABLE_READERS, *_LIST_READERS)


def read_annotations(url: str, kind: str | None, query: Query, notes: Notes) -> Rows:
    """The rows of the file or folder at `url`, in the format `kind` or in the one that its content shows."""
    if kind is not None:
        check_choice("annotation_format", kind, FORMATS)
    if not LABEL_FILE.search(urls.without_query(url)) and is_folder(query.storage, url):
        return _read_folder(url, kind, query, notes)
    content = read_content(query.storage, url)
    parquet = content.startswith(PARQUET_MAGIC)
    if kind is None and HMDB51_LIST.search(url):
        kind = "hmdb51"
    if kind is None or kind in _TABLE_READERS:
        if (table := read_table(url, content, notes)) is not None:
            kind = kind or next((name for name, test in _TABLE_TESTS.items() if test(table)), "table")
            return _TABLE_READERS[kind](table, query, notes)
        if kind is not None:
            raise DatasetError(
                f"{url}: no header line among the first lines, as annotation_format={kind!r} "
                "needs; add one, such as `path,label`"
            )
        kind = "ucf101" if is_ucf101(url, content) else "path_list"
    if parquet:
        raise UsageError(f"annotation_format={kind!r} cannot apply to the Parquet file {url}")
    if kind in _LIST_READERS:
        return _LIST_READERS[kind](url, [url], query, notes)
    refuse_split_and_fold(url, query.split, query.fold)
    return read_path_list(url, content, notes)


def _read_folder(url: str, kind: str | None, query: Query, notes: Notes) -> Rows:
    names = [name for name in list_files(query.storage, url) if LABEL_FILE.search(name)]
    for family, pattern in (("hmdb51", HMDB51_LIST), ("ucf101", UCF101_LIST)):
        if kind in (None, family) and (
            lists := [urls.join(url, name) for name in names if pattern.search(name)]
        ):
            return _LIST_READERS[family](url, lists, query, notes)
    found = [name for name in names if query.split is None or names_split(name, query.split)]
    found = [name for name in found if "answers" not in name]  # Something-Something's test-answers.csv.
    if query.fold is not None and len(found) > 1:
        found = [name for name in found if re.search(rf"(?<![0-9])0*{query.fold}\.\w+$", name)]
        query = replace(query, fold=None)
    if len(found) != 1:
        raise UsageError(
            f"split={query.split!r} does not choose one file in {url}, which has "
            f"{examples(found or names, 8) or 'no label files'}; pass a split that does, or name the file"
        )
    return read_annotations(urls.join(url, found[0]), kind, query, notes)
