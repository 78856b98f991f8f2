"""Something-Something v2: a JSON list for each split, and a labels file beside them."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from clippipes.errors import DatasetError
from clippipes.labels.class_files import classes_beside
from clippipes.labels.extras import extras_column
from clippipes.labels.readers.columns import choose_rows, video_column
from clippipes.labels.rows import Notes, Query, Rows
from clippipes.labels.table import Table

_CLASS_FILES = ("labels.json", "something-something-v2-labels.json")


def is_something(table: Table) -> bool:
    only_ids = len(table.columns) == 1 and re.search(r"\.json(\?|$)", table.url) is not None
    return bool(table.find("id") and (table.find("template") or only_ids) and not video_column(table))


def read_something(table: Table, query: Query, notes: Notes) -> Rows:
    """The class is `template` without its brackets. `label` is a sentence, and travels as `caption`."""
    key, template, caption = table.need("id"), table.find("template"), table.find("label")
    classes = query.classes or classes_beside(query.storage, table.url, _CLASS_FILES)
    if classes is None and template is not None:
        raise DatasetError(
            f"{table.url}: there is no labels.json beside it to number the classes; pass that file, or the "
            "templates without their brackets, as classes="
        )
    others: dict[str, pa.Array] = table.others(key, template, caption)
    return Rows(
        table.url,
        table.filled(key),
        pc.replace_substring_regex(table.text(template), r"[\[\]]", ""),
        table.where,
        extras_column(others | ({"caption": table.text(caption)} if caption else {})),
        wanted=choose_rows(table, query),
        classes=classes,
        names_only=True,
        by_id=True,
        taken={"path": key, "label": template},
    )
