"""Run a stage: turn a worker's steps into positions, or iterate a stream."""

from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from itertools import count, islice
from typing import Any

from clippipes.core.run import GAP, Run, Start
from clippipes.core.seeding import seeded
from clippipes.core.stage import Stage, exactly, seeds_of, upstream
from clippipes.errors import warn
from clippipes.sampling.hashing import key_of


def run_pass(stage: Stage, run: Run) -> Generator[Any, None, None]:
    """Yield from `steps`, and stop the run's threads however the pass ends."""
    with run:
        yield from steps(stage, run)


def steps(stage: Stage, run: Run) -> Iterator[Any]:
    """An item or a `GAP` for each of this worker's steps."""
    if stage.facts.stream:
        yield from stage.stream_steps(run)
        return
    rest = stage.resumed(run.start)
    for positions in run.own_steps(len(rest), stage.facts.batch_size):
        yield from exactly(rest.items(positions, run), len(positions), stage)


def steps_left(stage: Stage, start: Start) -> int | None:
    """The number of this rank's steps from `start` on, or None if it is unknown."""
    return stage.stream_length(start) if stage.facts.stream else len(stage.resumed(start))


def start_at(stage: Stage, epoch: int, began: Start, position: int) -> Start:
    """The `Start` that resumes from `position`, in a pass that started at `began`."""
    ranks = began._replace(world_size=stage.facts.world_size)
    marks = (own.pending_at(ranks, position, epoch) for own in upstream(stage))
    return Start(position, next(filter(None, marks), ()))


def items_left(stage: Stage, start: Start) -> int | None:
    return None if stage.facts.gaps else steps_left(stage, start)


def all_items(stage: Stage, run: Run) -> Iterator[Any]:
    """Every worker's items from `run.start` on, with no gaps: for a stream stage that must see them all."""
    if not stage.facts.gaps:
        return steps(stage, run.whole())
    items = steps(stage, replace(run.whole(), start=Start()))
    return replay((item for item in items if item is not GAP), run, stage)


def own_share(stage: Stage, steps: Iterator[Any], run: Run, ranks: int = 1) -> Iterator[Any]:
    """This worker's share of `steps`, a stream that every worker on each of the `ranks` computes in full.

    All must compute the same stream. So if items are dropped on the fly, the global generators are seeded
    identically for each step, from the stages' seeds. A foreign iterable must seed itself.
    """
    chain = list(upstream(stage))
    if ranks * run.workers == 1 or chain[0].facts.stream or not any(before.facts.gaps for before in chain):
        return run.own(steps)

    def alike() -> Iterator[Any]:
        seeds = seeds_of(stage)
        for number in count(run.start.position):
            with seeded(key_of(*seeds, run.epoch, "stream", number)):
                step = list(islice(steps, 1))
            if not step:
                return
            yield step[0]

    return run.own(alike())


def replay(items: Iterable[Any], run: Run, stage: Stage) -> Iterator[Any]:
    """Skip to `run.start` by discarding items, for a stage with no random access."""
    skipped = run.start.position // stage.facts.step_samples
    if skipped and run.worker == 0:
        message = (
            f"{stage!r} has no random access, so resuming replays the {skipped:,} items before the checkpoint"
        )
        warn(message)
    return islice(items, skipped, None)


def warn_of_waste(stage: Stage, sharers: int, who: str, fix: str) -> None:
    """Warn once if a stream stage makes each of several ranks or workers decode all of its input."""
    if stage.facts.decoded and sharers > 1 and not any("_warned" in vars(s) for s in upstream(stage)):
        vars(stage)["_warned"] = True
        message = (
            f"at {stage!r}, each of the {sharers} {who} decodes every clip, only to throw away most: {fix}"
        )
        warn(message)
