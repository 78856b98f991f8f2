"""Something-Something v2: a JSON list for each split, and a labels file beside them."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from clippipes.catalog.classes import classes_beside
from clippipes.catalog.extras import extras_column
from clippipes.catalog.rows import Notes, Query, Rows
from clippipes.catalog.sheets import Sheet
from clippipes.catalog.tables import choose_rows, video_column

_CLASS_FILES = ("labels.json", "something-something-v2-labels.json")


def is_something(sheet: Sheet) -> bool:
    only_ids = len(sheet.columns) == 1 and re.search(r"\.json(\?|$)", sheet.url) is not None
    return bool(sheet.find("id") and (sheet.find("template") or only_ids) and not video_column(sheet))


def read_something(sheet: Sheet, query: Query, notes: Notes) -> Rows:
    """The class is `template` without its brackets. `label` is a sentence, and travels as `caption`."""
    key, template, caption = sheet.need("id"), sheet.find("template"), sheet.find("label")
    classes = query.classes or classes_beside(query.storage, sheet.url, _CLASS_FILES)
    if classes is None and template is not None:
        notes.add(
            f"{sheet.url}: there is no labels.json beside it, so the classes are numbered in sorted order; "
            "pass that file as classes="
        )
    others: dict[str, pa.Array] = sheet.others(key, template, caption)
    return Rows(
        sheet.url,
        sheet.filled(key),
        pc.replace_substring_regex(sheet.text(template), r"[\[\]]", ""),
        sheet.where,
        extras_column(others | ({"caption": sheet.text(caption)} if caption else {})),
        wanted=choose_rows(sheet, query),
        classes=classes,
        names_only=True,
        by_id=True,
    )
