"""Keep the items that pass a test."""

import time
from array import array
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, is_dataclass
from datetime import date, timedelta
from itertools import islice
from os import PathLike
from typing import Any
from uuid import uuid4

import numpy as np

from clippipes.core.content import Hasher, shown_fields
from clippipes.core.run import GAP, Run
from clippipes.core.runner import steps
from clippipes.core.stage import Stage, every_item, seeds_of
from clippipes.core.subset import Subset
from clippipes.errors import UsageError, check_callable, warn
from clippipes.formats.checkpoint import CONTENT
from clippipes.progress import track
from clippipes.sampling.hashing import Ints
from clippipes.sources.any_files import File
from clippipes.sources.videos.video import Video

_NO_VIDEO = -1
_TIMED_ITEMS, _SLOW_SECONDS = 10_000, 10.0


@dataclass(eq=False, repr=False)
class FilterOnce(Subset):
    """Tests every example once, when the stage is built, so the length is known."""

    NAME = "filter"
    fn: Callable[[Any], Any]

    def setup(self) -> None:
        check_callable("fn", self.fn)
        passed, dropped, hashes = array("b"), array("q"), array("Q")
        for item in self._with_progress(every_item(self.parent)):
            passed.append(bool(self.fn(item)))
            if not passed[-1]:
                dropped.append(_clip_number(item))
            elif self.facts.user_code:
                hashes.append(_hash(item))
        self.keep(np.array(passed, bool))
        self._dropped, self._hashes = np.unique(dropped), hashes

    def _with_progress(self, items: Iterator[Any]) -> Iterator[Any]:
        began, total = time.monotonic(), len(self.parent)
        yield from islice(items, _TIMED_ITEMS)
        seconds = (time.monotonic() - began) * total / _TIMED_ITEMS
        if total > 10 * _TIMED_ITEMS and seconds > _SLOW_SECONDS:
            if self.facts.listing == "list_videos":
                warn(
                    f"this filter will take about {seconds:,.0f} s for {total:,} examples, on every rank and "
                    'at every start. Expressions, such as pyarrow.compute.field("score") > 5, are far faster'
                )
            items = track(items, "Filtering", total - _TIMED_ITEMS)
        yield from items

    def by_id(self, ids: Ints, run: Run) -> Iterable[Any]:
        items = super().by_id(ids, run)
        return map(self._checked, items, ids.tolist()) if self.facts.user_code else items

    def _checked(self, item: Any, number: int) -> Any:
        """User code rebuilds items in each pass, so retest an item that differs from the one tested."""
        if _hash(item) != self._hashes[number] and not self.fn(item):
            raise UsageError(
                f"an item that passed filter() now fails it, so {self.facts.user_code} before it is random: "
                "pass seed= to that stage, which makes the filter run in every epoch, or call filter() first"
            )
        return item

    def stand_ins(self, item: Any, run: Run, any_class: bool) -> Iterator[Any]:
        """Uses the results recorded in `setup`, since `fn` might answer differently if called again."""
        if _NO_VIDEO not in self._dropped[:1]:
            for other in self.parent.stand_ins(item, run, any_class):
                at = np.searchsorted(self._dropped, number := _clip_number(other))
                if number not in self._dropped[at : at + 1]:
                    yield other
        if self.facts.user_code or not self.facts.listing:  # Non-videos, or shared clip numbers.
            yield from super().stand_ins(item, run, any_class)


@dataclass(eq=False, repr=False)
class FilterStream(Stage):
    NAME = "filter"
    fn: Callable[[Any], Any]

    def setup(self) -> None:
        check_callable("fn", self.fn)
        self.before_pass(0)
        ends = f"a filter after {self.facts.variable}() is a stream: filter before {self.facts.variable}()"
        self.declare(stream=self.facts.stream or ends, gaps=True)

    def identity(self) -> dict[str, Any]:
        return {CONTENT: [self.facts.batch_size, seeds_of(self)]}

    def stand_ins(self, item: Any, run: Run, any_class: bool) -> Iterator[Any]:
        if self.facts.batched:
            return super().stand_ins(item, run, any_class)
        return filter(self.fn, self.parent.stand_ins(item, run, any_class))

    def before_pass(self, workers: int) -> None:
        self.facts.require_one_rank("a filter after shard()", "filter before shard()")

    def stream_steps(self, run: Run) -> Iterator[Any]:
        return (item if item is not GAP and self.fn(item) else GAP for item in steps(self.parent, run))


def _clip_number(item: Any) -> int:
    """Pack the item's listing row and clip index into one integer."""
    return item.index << 24 | getattr(item, "clip_index", 0) if isinstance(item, Video | File) else _NO_VIDEO


def _parts(value: Any) -> Any:
    """What to hash for `value`. An opaque object gets a random value, so its hash never matches."""
    if is_dataclass(value):
        return shown_fields(value)
    return repr(value) if isinstance(value, PathLike | date | timedelta) else uuid4().hex


def _hash(item: Any) -> int:
    return int(Hasher(_parts, most_bytes=64 << 10)(item), 16)
