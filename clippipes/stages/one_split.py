"""Check that a pipe of videos that is passed to a recipe does not mix training and held-out rows."""

import numpy as np
import pyarrow.compute as pc

from clippipes.core.items import ROW
from clippipes.core.map import Map
from clippipes.core.stage import Stage, upstream
from clippipes.errors import DatasetError
from clippipes.labels.rows import examples
from clippipes.labels.splits import ALL, usual_splits
from clippipes.stages.list_videos import Videos


def require_one_split(stage: Stage) -> None:
    """Raise if the pipe still has several splits of a table that was listed with no `split`."""
    facts = stage.facts
    if len(stage.parents) > 1 or isinstance(stage, Map) or facts.variable or facts.stream or facts.batched:
        for parent in stage.parents:
            require_one_split(parent)
        return
    listings = [own for own in upstream(stage) if isinstance(own, Videos)]
    mixed = [own for own in listings if len(_splits_of(own)) > 1]
    if not mixed:
        return
    if len(listings) == 1:
        found = _splits_of(mixed[0], np.asarray(stage.column_of(ROW, 0), np.int64))
    else:
        found = usual_splits(set(stage.column_of(str(mixed[0].split_column), 0)))
    if len(found) > 1:
        raise DatasetError(
            f"{mixed[0].catalog.root}: the pipe has rows of the splits {examples(found, 4)}; pass "
            f'split="{found[0]}" or another of them to list_videos, or split="{ALL}" to use them together'
        )


def _splits_of(listing: Videos, rows: np.ndarray | None = None) -> list[str]:
    column = listing.catalog.column(listing.split_column) if listing.split_column else None
    if column is None:
        return []
    return usual_splits(pc.unique(column if rows is None else column.take(rows)).to_pylist())
