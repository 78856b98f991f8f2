"""Split the steps among ranks: at step s, rank r of W takes item s * W + r."""

import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import cycle, groupby, islice, zip_longest
from typing import Any, Literal, get_args

import numpy as np
from torch.utils.data import get_worker_info

from clippipes.core.items import as_padding, chunks, has_valid_flag
from clippipes.core.map import Map
from clippipes.core.ranks import Ranks
from clippipes.core.run import Run, Start
from clippipes.core.runner import all_items, items_left, own_share, steps_left, warn_of_waste
from clippipes.core.stage import Stage, exactly, sequence_of, upstream
from clippipes.errors import (
    DatasetError,
    UsageError,
    check_choice,
    warn,
)
from clippipes.sampling.dealing import Deal
from clippipes.sampling.hashing import Ints
from clippipes.storage.local import digest

Tail = Literal["drop", "pad", "keep"]

AGREEMENT_TIMEOUT_SECONDS = 20.0

_alive: "weakref.WeakSet[Shard]" = weakref.WeakSet()


@dataclass(eq=False, repr=False)
class Shard(Stage):
    NAME = "shard"
    rank: Ranks
    tail: Tail
    group: int | None = None
    """How many consecutive `flat_map` outputs, all made from one item, stay on one rank."""
    moved: bool = field(default=False, repr=False)
    """Whether the shard was moved past later stages, leaving a `_MarkPadding` unless the tail is dropped."""

    def setup(self) -> None:
        check_choice("tail", self.tail, get_args(Tail))
        if self.facts.ranks and not self.facts.wrapped:
            raise _sharded_twice()
        for stage in upstream(self.parent):
            for option in (parent.facts.planned_across_ranks for parent in stage.parents):
                if option and not isinstance(stage, Map):
                    raise UsageError(f"{stage.stage_name}() would undo {option}: call shard() before it")
        self._agreed = False
        self.declare(gaps=False)
        if not (self.facts.wrapped and self.rank.is_alone):  # Otherwise keep the wrapper's split.
            self.declare(ranks=self.rank, wrapped=False)
        self._check_once_only()
        steps_left(self, Start())
        _alive.add(self)

    @property
    def world_size(self) -> int:
        return self.rank.resolve()[1]

    def __len__(self) -> int:
        return len(self.resumed(Start()))

    def resumed(self, start: Start) -> Stage:
        rank, world_size = self.rank.resolve()
        parent = self.parent if self.group else self.parent.resumed(start._replace(world_size=world_size))
        deal = self._deal(len(parent), start if self.group else Start())
        share = _Share(self, rank, deal, self._checked(deal.steps(pad=self.tail != "drop"), start))
        share.parents, share.facts = (parent,), self.facts
        return share

    def pending_at(self, start: Start, position: int, epoch: int) -> tuple[int, ...]:
        return self._deal(len(self.parent), start).pending_at(position) if self.group else ()

    def identity(self) -> dict[str, Any]:
        if self.group:
            return {"group": self.group}
        return {"world_size": self.world_size} if self.facts.distinct_across_ranks else {}

    def stream_length(self, start: Start) -> int | None:
        items = items_left(self.parent, start)
        if items is None:
            return None
        return self._checked(self._deal(items, Start()).steps(pad=self.tail != "drop"), start)

    def stream_steps(self, run: Run) -> Iterator[Any]:
        return own_share(self, self._from_stream(run), run, self.world_size)

    def before_pass(self, workers: int) -> None:
        self._check_once_only()
        if self.facts.stream:
            fix = "put shard() before decode_clips(), or keep random access with map, flat_map or then"
            warn_of_waste(self, self.world_size, "ranks", fix)
            warn_of_waste(self, workers, "workers", fix)
        if not self._agreed and self.world_size > 1 and get_worker_info() is None:
            self._check_agreement()

    def filled(self, item: Any, world_size: int) -> Any:
        """Pad a short batch to the batch size, if `tail` requires it."""
        pads = self.tail == "pad" or (self.tail == "keep" and world_size > 1)
        if pads and isinstance(item, list) and 0 < len(item) < self.facts.batch_size:
            return item + self.padding(list(islice(cycle(item), self.facts.batch_size - len(item))))
        return item

    def padding(self, item: Any, is_marked: bool = False) -> Any:
        """A copy of `item` with `valid` False."""
        if (self.facts.listing or self.facts.clips) and not is_marked and not has_valid_flag(item):
            raise UsageError(
                f"shard(tail={self.tail!r}) cannot mark its padding, since "
                f"{self.facts.user_code or 'a wrapper'} gives items without a `valid` key: keep that key, "
                "call shard() earlier, or pass tail='drop'"
            )
        return as_padding(item)

    def _deal(self, items: int, start: Start) -> Deal:
        # After a change of world size, pending padding may fill whole steps. Skip those steps.
        steps = chunks(start.pending, self.world_size)
        pending = tuple(number for step in steps if min(step) < items for number in step)
        return Deal(items, self.group or 1, self.world_size, start.position, pending)

    def _from_stream(self, run: Run) -> Iterator[Any]:
        rank, world_size = self.rank.resolve()
        count = 0
        for step in chunks(all_items(self.parent, run), world_size):
            if len(step) == world_size or self.tail != "drop":
                count += 1
                yield self.filled(step[rank] if rank < len(step) else self.padding(step[0]), world_size)
        self._checked(count, run.start)

    def _checked(self, steps: int, start: Start) -> int:
        if steps or start.position:
            return steps
        have = "" if self.epoch_samples() is None else f"it has {self.facts.rows} examples, and "
        raise UsageError(
            f"the dataset is too small for one step: {have}a step takes {self.facts.step_samples} samples "
            f"({self.facts.batch_size} on each of {self.world_size} ranks). "
            "Lower the batch size or the number of ranks, or pass tail='pad'"
        )

    def _check_once_only(self) -> None:
        if self.parent.facts.world_size > 1 and self.world_size > 1:
            raise _sharded_twice()

    def _check_agreement(self) -> None:
        """Raise on every rank if they planned different epochs."""
        # Ranks may start their pipes in different orders, so accept if either has built the other's plan.
        plan, built = self._plan(), sorted({digest(shard._plan()) for shard in (self, *_alive)})
        mine = {"plan": plan, "digest": digest(plan), "built": built, "start": self.rank.begins_at}
        posts = self.rank.exchange("plan", mine, AGREEMENT_TIMEOUT_SECONDS, if_late=mine | {"start": None})
        for other, post in (posts or {}).items():
            if mine["digest"] not in post["built"] and post["digest"] not in built:
                here, there = next(pair for pair in zip_longest(plan, post["plan"]) if pair[0] != pair[1])
                raise DatasetError(
                    f"ranks see different listings or settings: rank {self.rank.resolve()[0]} has {here}, "
                    f"and rank {other} has {there}. Give every rank the same files, seed and batch size"
                )
            if post["digest"] == mine["digest"] and post["start"] not in (None, mine["start"]):
                raise UsageError(
                    f"rank {self.rank.resolve()[0]} begins at {mine['start']}, and rank {other} at "
                    f"{post['start']}, so their samples would overlap: call load_state_dict and set_epoch on "
                    "every rank, before any of them reads a batch"
                )
        if posts is not None and len(posts) < self.world_size:
            message = (
                f"only {len(posts)} of {self.world_size} ranks began this pipe within "
                f"{AGREEMENT_TIMEOUT_SECONDS:.0f} s, and this rank gets only its own share. "
                "To run the whole pipe on one rank, pass world_size=1"
            )
            warn(message)
        self._agreed = True

    def _plan(self) -> list[dict[str, Any]]:
        return [*sequence_of(self), {"batch_size": self.facts.batch_size, "tail": self.tail}]


@dataclass(eq=False, repr=False)
class _Share(Stage):
    """One rank's steps. An id is the parent's id, bitwise complemented for padding."""

    NAME = "shard"
    shard: Shard = field(repr=False)
    rank: int
    deal: Deal = field(repr=False)
    steps: int

    def __len__(self) -> int:
        return self.steps

    def ids_at(self, positions: Ints, epoch: int) -> Ints:
        deal = self.deal
        numbers = deal.at(positions * deal.world_size + self.rank)
        # Padding copies the last group, or the first item of its step, wherever the pass began.
        last = deal.items - deal.group + numbers % deal.group if self.shard.group else numbers - self.rank
        padding = numbers >= deal.items
        ids = self.parent.ids_at(np.where(padding, last, numbers), epoch)
        return np.where(padding, ~ids, ids)

    def by_id(self, ids: Ints, run: Run) -> Iterator[Any]:
        for pads, neighbours in groupby(ids.tolist(), lambda number: number < 0):
            own = np.array([~number if pads else number for number in neighbours], np.int64)
            items = self.parent.by_id(own, replace(run, padding=True) if pads else run)
            for item in exactly(items, len(own), self.parent):
                item = self.shard.padding(item, self.shard.moved) if pads else item
                yield self.shard.filled(item, self.deal.world_size)


class _MarkPadding(Map):
    """Takes a moved shard's original place, so that the stages in between still see `valid`."""

    NAME = "mark_padding"

    def process(self, items: Iterable[Any], run: Run) -> Iterator[Any]:
        return map(as_padding, items) if run.padding else iter(items)


def _sharded_twice() -> UsageError:
    return UsageError("this pipe is sharded already, and a second shard() would lose samples: remove one")


def before_shard(last: Stage, stage: Stage, group: int | None = None) -> Stage:
    """Append `stage` to `last`, and move the chain's shard to the end.

    `stage` then sees the whole epoch, so its output does not depend on the number of ranks.
    """
    if option := last.facts.planned_across_ranks:
        raise UsageError(
            f"{stage.stage_name}() would undo {option}: use map() instead, or do not pass {option}"
        )
    shard = next(found for found in upstream(last) if isinstance(found, Shard))

    def without_shard(step: Stage) -> Stage:
        if step is not shard:
            return step.after(without_shard(step.parent))
        return step.parent if shard.tail == "drop" else _MarkPadding().after(step.parent)

    whole = stage.after(without_shard(last))
    if group and shard.group and len(whole) % (group * shard.group) == 0:
        group *= shard.group
    return replace(shard, group=group, moved=True).after(whole)
