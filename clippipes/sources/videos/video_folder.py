"""Hugging Face's VideoFolder: videos with `metadata.csv`, `.jsonl` or `.parquet` beside or above them."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow.compute as pc

from clippipes.containers.members import LABEL_NAMES
from clippipes.errors import DatasetError
from clippipes.labels.annotations import rooted
from clippipes.labels.assign import adviser, assign_roles, is_split_by_column, names_videos
from clippipes.labels.roles import Unsettled
from clippipes.labels.rows import Notes, Query, Rows
from clippipes.labels.several import one_each
from clippipes.labels.table import Table, join_tables, read_table
from clippipes.labels.text import read_content
from clippipes.storage import urls


def metadata_rows(root: str, metadata: Sequence[str], query: Query, notes: Notes) -> tuple[Rows, Query]:
    """The rows of all the tables, and what is left of `query` for the folders to answer."""
    folders = {name.rpartition("/")[0]: name for name in metadata}
    if len(folders) < len(metadata):
        first = next(name for name in metadata if name not in folders.values())
        raise DatasetError(
            f"{root}: it has both {first} and {folders[first.rpartition('/')[0]]}; choose one, "
            f'as with annotations="{urls.join(root, first)}", or remove the other'
        )
    try:
        tables = [_read(urls.join(root, name), query, notes) for name in metadata]
        query = replace(
            query, implied={} if "path" in query.columns else {"path": _path_column(tables[0], query)}
        )
        tables = [rooted(table, root, query) for table in tables]
    except DatasetError as error:
        raise DatasetError(
            f"{str(error).rstrip('.')}. To list the videos without the metadata table, pass a pattern such "
            f"as `{root}/**/*.mp4`"
        ) from None
    table = join_tables(
        tables[0].url if "/" not in metadata[0] or len(tables) == 1 else urls.join(root, "metadata"), tables
    )
    paths = one_each(table, str(query.implied["path"])) if query.implied else None
    is_labelled = query.columns or table.find(*LABEL_NAMES)
    if paths is not None and not is_labelled and any(_has_subfolders(t, query) for t in tables):
        # Its class folders label and order it, as they would without the table.
        table = table.take(pc.sort_indices(paths).to_numpy())
        query = replace(query, implied={**query.implied, "label": None})
    if is_split_by_column(table, query):
        return assign_roles(table, query, notes), replace(query, split=None, may_mix=True)
    return assign_roles(table, replace(query, split=None), notes), query


def _read(url: str, query: Query, notes: Notes) -> Table:
    content = read_content(query.storage, url)
    if (table := read_table(url, content, notes, query.columns, query.records)) is None:
        raise DatasetError(f"{url}: no column is called `file_name`; give the videos' column that name")
    return table


def _path_column(table: Table, query: Query) -> str:
    """As in `datasets`, `file_name` or a name that ends so."""
    named = [name for name in table.columns if f"_{name.lower()}".endswith(("_file_name", "_file_names"))]
    videos = [name for name in named if names_videos(table, name)]
    if len(found := ["file_name"] if "file_name" in named else videos or named) == 1:
        return found[0]
    count = "several columns" if named else "no column"
    problem = f"{table.url}: it has {count} called `file_name` or `*_file_name`"
    own = replace(query, finds=lambda rows: query.finds(replace(rows, origin=table.url)))
    raise adviser(table, own)(Unsettled(problem))


def _has_subfolders(table: Table, query: Query) -> bool:
    paths = one_each(table, str(query.implied["path"]))
    return len(pc.replace_substring_regex(paths, "[^/]*$", "").unique()) > 1
