"""Split the steps among ranks: at step s, rank r of W takes item s * W + r."""

import warnings
import weakref
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import cycle, islice, zip_longest
from typing import Any, Literal, get_args

from clippipes.errors import ClipPipesWarning, DatasetError, UsageError, check_choice
from clippipes.pipes.items import as_padding, chunks
from clippipes.pipes.map import MapPlan
from clippipes.pipes.ranks import Ranks
from clippipes.pipes.sources import Foreign, Indexable
from clippipes.pipes.stage import Plan, Run, Stage, Stream
from clippipes.storage.local import digest

Tail = Literal["drop", "pad", "keep"]

AGREEMENT_TIMEOUT_SECONDS = 20.0

_alive: "weakref.WeakSet[Shard]" = weakref.WeakSet()


@dataclass(eq=False, repr=False)
class Shard(Stage):
    name = "shard"
    rank: Ranks
    tail: Tail
    _agreed = False

    def __post_init__(self) -> None:
        check_choice("tail", self.tail, get_args(Tail))
        if self.source.find(Shard) is not None:
            raise UsageError(
                "this pipe is sharded already, and a second shard() would lose samples: remove one"
            )
        for stage in self.source.chain():
            if not isinstance(stage, MapPlan) and stage.source is not None and _binds_ranks(stage.source):
                raise UsageError(f"{stage.name}() would undo distinct_across_ranks: call shard() before it")
        self.length()
        _alive.add(self)

    @property
    def world_size(self) -> int:
        return self.rank.resolve()[1]

    @property
    def step_samples(self) -> int:
        return int(self.source.step_samples * self.world_size)

    @property
    def has_gaps(self) -> bool:
        return False

    def identity(self) -> dict[str, Any]:
        return {"world_size": self.world_size} if _binds_ranks(self.source) else {}

    def length(self, start: int = 0) -> int | None:
        if isinstance(self.source, Plan):
            items: int | None = len(self.source.resumed(start, self.world_size))
        else:
            items = None if self.source.has_gaps else self.source.length(start)
        if items is None:
            return None
        steps = items // self.world_size if self.tail == "drop" else -(-items // self.world_size)
        if steps == 0 and start == 0:
            raise self._too_small()
        return steps

    def stream(self, run: Run) -> Stream:
        rank, world_size = self.rank.resolve()
        if not isinstance(self.source, Plan):
            with closing(self.source.remaining(run)) as remaining:
                yield from run.own(self._from_stream(remaining, run))
            return
        plan = self.source.resumed(run.start, world_size)
        for steps in run.own_steps(self.length(run.start) or 0, plan.step_samples):
            # Padding copies the first item of its own step, so it is the same wherever the pass began.
            padding = steps * world_size + rank >= len(plan)
            items = plan.take(steps * world_size + rank * ~padding, run.epoch)
            for item, pads in zip(items, padding.tolist(), strict=True):
                yield self._filled(as_padding(item) if pads else item, world_size)

    def _from_stream(self, items: Iterator[Any], run: Run) -> Iterator[Any]:
        rank, world_size = self.rank.resolve()
        empty = run.start == 0
        for step in chunks(items, world_size):
            if len(step) == world_size or self.tail != "drop":
                empty = False
                yield self._filled(step[rank] if rank < len(step) else as_padding(step[0]), world_size)
        if empty:
            raise self._too_small()

    def _filled(self, item: Any, world_size: int) -> Any:
        pads = self.tail == "pad" or (self.tail == "keep" and world_size > 1)
        if pads and isinstance(item, list) and 0 < len(item) < self.source.step_samples:
            return item + as_padding(list(islice(cycle(item), self.source.step_samples - len(item))))
        return item

    def _too_small(self) -> UsageError:
        have = "" if self.samples is None else f"it has {self.source.chain()[0].samples} examples, and "
        return UsageError(
            f"the dataset is too small for one step: {have}a step takes {self.step_samples} samples "
            f"({self.source.step_samples} on each of {self.world_size} ranks). "
            "Lower the batch size or the number of ranks, or pass tail='pad'"
        )

    def check_agreement(self) -> None:
        """Once, in the rank's main process: raise on every rank if they planned different epochs."""
        if self._agreed or self.world_size == 1:
            return
        # A rank may be looking at another pipe first, so it is enough that either has built the other's.
        plan, built = self._plan(), sorted({digest(shard._plan()) for shard in (self, *_alive)})
        mine = {"plan": plan, "digest": digest(plan), "built": built}
        posts = self.rank.exchange("plan", mine, AGREEMENT_TIMEOUT_SECONDS)
        for other, post in (posts or {}).items():
            if mine["digest"] not in post["built"] and post["digest"] not in built:
                here, there = next(pair for pair in zip_longest(plan, post["plan"]) if pair[0] != pair[1])
                raise DatasetError(
                    f"ranks see different listings or settings: rank {self.rank.resolve()[0]} has {here}, "
                    f"and rank {other} has {there}. Give every rank the same files, seed and batch size"
                )
        if posts is not None and len(posts) < self.world_size:
            message = (
                f"only {len(posts)} of {self.world_size} ranks began this pipe within "
                f"{AGREEMENT_TIMEOUT_SECONDS:.0f} s, so the others' listings are unchecked. "
                "For a pipe that one rank runs alone, pass world_size=1"
            )
            warnings.warn(message, ClipPipesWarning, stacklevel=1)
        self._agreed = True

    def _plan(self) -> list[dict[str, Any]]:
        return [*self.sequence(), {"batch_size": int(self.source.step_samples), "tail": self.tail}]


def _binds_ranks(stage: Stage) -> bool:
    return any(getattr(step, "distinct_across_ranks", False) for step in stage.chain())


def require_one_rank(stage: Stage, what: str, fix: str) -> None:
    shard = stage.find(Shard)
    if shard is not None and shard.world_size > 1:
        raise UsageError(f"{what} would leave the {shard.world_size} ranks out of step, and hang them: {fix}")


def warn_if_unsharded(stage: Stage) -> None:
    """A listing is the same on every rank. A user's own list or iterable may be split already."""
    listed = not isinstance(stage.chain()[0], Indexable | Foreign)
    if listed and stage.find(Shard) is None and (world_size := Ranks().resolve()[1]) > 1:
        message = (
            f"this pipe has no shard(), so each of the {world_size} ranks gets all of it: add shard(), "
            "or shard(world_size=1) if that is meant"
        )
        warnings.warn(message, ClipPipesWarning, stacklevel=1)
