"""Disjoint parts of a dataset."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np

from clippipes.core.items import FILE, Key, numbered_classes
from clippipes.core.stage import Stage
from clippipes.core.subset import Subset
from clippipes.errors import (
    DatasetError,
    UsageError,
    check_int,
    check_type,
)
from clippipes.sampling.hashing import Ints
from clippipes.sampling.shares import apportion, split_evenly, split_groups, split_groups_evenly


@dataclass(eq=False, repr=False)
class Part(Subset):
    NAME = "split"
    part: int
    parts: Ints = field(repr=False)

    def setup(self) -> None:
        self.keep(self.parts == self.part)


def parts_of(
    stage: Stage, sizes: Sequence[float], seed: int, by: Key | None, stratify: Key | None, by_row: bool
) -> Ints:
    """The part that each of the stage's ids is assigned to."""
    check_int("seed", seed, minimum=0)
    check_type("by_row", by_row, bool, "True or False")
    counts = _counts(sizes, len(stage))
    if by is None:
        key = "label" if stratify is True else None if stratify is False else stratify
        classes = np.zeros(len(stage), np.int64)
        if key is not None:
            classes = numbered_classes(stage.column_of(key, 0), key)[0]
        return (
            split_evenly(classes, counts, seed) if by_row else _by_video(stage, classes, counts, sizes, seed)
        )
    if by_row:
        raise UsageError("split takes by= or by_row=True, not both: pass one")
    if stratify not in (None, False):
        raise UsageError(
            "split takes by= or stratify=, since keeping groups whole fixes the class proportions: pass one"
        )
    codes, groups = numbered_classes(stage.column_of(by, 0), by)
    if None in groups:
        missing = np.isin(codes, [code for code, group in enumerate(groups) if group is None]).sum()
        raise DatasetError(f"{missing} of {len(codes)} examples have no value for by={by!r}: filter them out")
    if len(groups) < np.count_nonzero(counts):
        raise DatasetError(
            f"by={by!r} gives {len(groups)} groups, too few for {len(counts)} parts: pass another key"
        )
    return split_groups(codes, counts, seed)


def _by_video(stage: Stage, classes: Ints, counts: Ints, sizes: Any, seed: int) -> Ints:
    """Assign parts so that each video's clips and segments stay together."""
    files = stage.column_of(FILE, 0)
    _, firsts, inverse = np.unique(files, return_index=True, return_inverse=True)
    rows, videos = np.unique(
        np.where(files == 0, np.arange(len(files)), firsts[inverse]), return_inverse=True
    )
    if len(rows) == len(files):
        return split_evenly(classes, counts, seed)
    if len(rows) < np.count_nonzero(counts):
        raise DatasetError(
            f"split keeps each video's examples in one part, and {len(rows)} videos are too few for "
            f"{len(counts)} parts: pass by_row=True to let a video's examples go to different parts"
        )
    if stage.facts.clips:  # Count videos, not clips, so that the split does not depend on the sampler.
        return split_evenly(classes[rows], apportion(list(sizes), len(rows)), seed)[videos]
    return split_groups_evenly(videos, classes[rows], counts, seed)


def _counts(sizes: Any, total: int) -> Ints:
    given = list(sizes) if isinstance(sizes, Iterable) else []
    if given and all(isinstance(size, Real) and float(size) >= 0 for size in given):
        whole = all(isinstance(size, Integral) for size in given) and sum(given) == total
        if whole or abs(sum(given) - 1) < 1e-6:
            return apportion(given, total) if sum(given) else np.array(given)
    raise UsageError(
        f"sizes={sizes!r} is not valid: pass fractions that add up to 1, or whole numbers that add up to "
        f"{total}"
    )
