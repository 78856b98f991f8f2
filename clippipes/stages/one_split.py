"""Check that a recipe's listing or pipe of videos does not mix training and held-out rows."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow.compute as pc

from clippipes.core.items import ROW
from clippipes.core.map import Map
from clippipes.core.stage import Stage, upstream
from clippipes.errors import DatasetError
from clippipes.labels.rows import examples
from clippipes.labels.splits import ALL, is_split, split_word, training_first
from clippipes.stages.list_videos import Videos


def require_one_split(stage: Stage) -> None:
    """Raise if the pipe still has several splits of a table that was listed with no `split`."""
    facts = stage.facts
    if len(stage.parents) > 1 or isinstance(stage, Map) or facts.variable or facts.stream or facts.batched:
        for parent in stage.parents:
            require_one_split(parent)
        return
    listings = [own for own in upstream(stage) if isinstance(own, Videos)]
    listing = next((own for own in listings if _are_mixed(_splits_of(own))), None)
    if listing is None:
        return
    if len(listings) == 1:
        found = _splits_of(listing, np.asarray(stage.column_of(ROW, 0), np.int64))
    else:
        found = _splits({name: set(stage.column_of(name, 0)) for name in listing.split_columns})
    if _are_mixed(found):
        names = training_first(found)
        raise DatasetError(
            f"{listing.catalog.root}: the listing has rows of the splits {examples(names, 4)}; pass "
            f'split="{names[0]}" or another of them to list_videos, with columns={{"split": '
            f'"{found[names[0]]}"}}, or filter the rows by that column. To use them together, pass '
            f'split="{ALL}"'
        )


def _splits_of(listing: Videos, rows: np.ndarray | None = None) -> dict[str, str]:
    columns: dict[str, Any] = {name: listing.catalog.column(name) for name in listing.split_columns}
    return _splits(
        {
            name: pc.unique(column if rows is None else column.take(rows)).to_pylist()
            for name, column in columns.items()
        }
    )


def _splits(columns: dict[str, Iterable[object]]) -> dict[str, str]:
    """Each value that speaks of a split, such as `val_seen`, and the column that has it."""
    return {
        cell.lower() if is_split(cell) else cell: name
        for name, values in columns.items()
        for value in values
        if isinstance(value, str) and _word(cell := value.strip())
    }


def _word(cell: str) -> str | None:
    """The split that a cell speaks of. In `test-dev`, the first word decides."""
    return split_word(cell) or split_word(cell.replace("_", "-").partition("-")[0])


def _are_mixed(cells: Iterable[str]) -> bool:
    return len(set(map(_word, cells))) > 1
