"""Save and restore a pipe's checkpoint.

A scheduled mix records only the part of its schedule that has been used, so that the rest may be changed.
"""

from itertools import takewhile, zip_longest
from typing import Any, NamedTuple

from clippipes.core.map import Map
from clippipes.core.run import Start
from clippipes.core.stage import Stage, sequence_of, upstream
from clippipes.errors import CheckpointError
from clippipes.formats.checkpoint import Past, read_past, read_state, write_state
from clippipes.sampling.hashing import Ints
from clippipes.sampling.schedule import Change
from clippipes.stages.batch import Batch
from clippipes.stages.flat_map import FlatMap
from clippipes.stages.sample_clips import SampleClips
from clippipes.stages.scheduled_mix import ScheduledMix, scheduled_mix_in
from clippipes.stages.scheduled_shapes import ScheduledShapes
from clippipes.stages.shard import Shard


def state_of(stage: Stage, epoch: int, start: Start) -> dict[str, Any]:
    if (run := _scheduled(stage)) is None:
        return write_state(epoch, start.position, start.pending, sequence_of(stage))
    drawn = run.drawn(epoch, start)[0]
    past = Past(run.drawer.source_hashes(), run.changes_before(drawn), drawn, run.length)
    return write_state(epoch, start.position, start.pending, run.sequence(), past)


def restored(stage: Stage, state: Any) -> tuple[int, Start]:
    """Validate `state`, and return the epoch and position at which `stage` resumes."""
    run = _scheduled(stage)
    epoch, position, pending = read_state(state, sequence_of(stage) if run is None else run.sequence())
    if run is None:
        return epoch, Start(position, pending)
    run.check(past := read_past(state))
    if past.epoch_length != run.length and (epoch or position >= run.length):
        if pending and not stage.facts.same_shape_across_ranks:
            raise CheckpointError(
                "the state is from a mix with a different num_samples: pass the num_samples it was saved with"
            )
        epoch, position = divmod(epoch * past.epoch_length + position, run.length)
    return epoch, Start(position, pending)


def source_stats(stage: Stage, epoch: int, start: Start) -> dict[str, float]:
    """Return the samples and laps that a scheduled mix has drawn per source, over all epochs and ranks."""
    found: dict[str, float] = {}
    if (run := _scheduled(stage)) is not None:
        for source, (count, size) in enumerate(
            zip(run.drawn(epoch, start)[1], run.drawer.lap_sizes, strict=True)
        ):
            found |= {
                f"source_{source}_samples": int(count),
                f"source_{source}_laps": int(count) / int(size or 1),
            }
    return found


class _Scheduled(NamedTuple):
    """A scheduled mix and the stages after it, all of which preserve its order."""

    mix: ScheduledMix
    drawer: ScheduledMix | ScheduledShapes
    later: list[Stage]
    each: int
    """How far the position advances for each item of `drawer`."""

    @property
    def length(self) -> int:
        return len(self.drawer) * self.each

    def drawn(self, epoch: int, start: Start) -> tuple[int, Ints]:
        facts = (self.mix, *self.later)[-1].facts
        pending = start.pending if facts.same_shape_across_ranks else ()
        items = -(-(start.position + len(start.pending) - len(pending)) // self.each)
        return self.drawer.drawn(Start(min(items, len(self.drawer)), pending, facts.world_size), epoch)

    def changes_before(self, sample: int) -> list[Change]:
        return [change for change in self.mix.schedule.changes if change[0] < sample]

    def sequence(self) -> list[dict[str, Any]]:
        """Like `sequence_of`, but omits the sources and whatever depends on the schedule or its length."""
        known = [{"stage": own.stage_name, **own.identity()} for own in (self.mix, *self.later)]
        return [
            {k: v for k, v in own.items() if k not in ("schedule", "clips")} for own in known if len(own) > 1
        ]

    def check(self, past: Past) -> None:
        for number, (then, now) in enumerate(zip_longest(past.sources, self.drawer.source_hashes())):
            if then not in (None, now):
                change = "had different videos or settings" if now else "is gone"
                raise CheckpointError(
                    f"the state is from another run: mix's pipe {number} {change}. "
                    "Keep the mix's pipes as they were and append new ones; to retire one, give it a weight "
                    "of 0"
                )
        padding = [0.0] * (len(self.mix.parents) - len(past.sources))
        earlier = [(at, shares + padding) for at, shares in past.changes]
        for pair in zip_longest(earlier, self.changes_before(past.drawn)):
            if pair[0] != pair[1]:
                raise CheckpointError(
                    f"from sample {min(own[0] for own in pair if own):,} on, the mix has different weights "
                    "than when the state was saved, and the run is already past that sample. Weights may "
                    f"change from sample {past.drawn} on: keep the earlier weights, with 0 for any new pipe"
                )


def _scheduled(stage: Stage) -> _Scheduled | None:
    """Return the pipe's scheduled mix, or None if there is none or a later stage may reorder it.

    A checkpoint of a reordered mix can be restored only with an identical schedule.
    """
    if stage.facts.stream or (mix := scheduled_mix_in(stage)) is None:
        return None
    later = [*takewhile(lambda own: own is not mix, reversed([*upstream(stage)]))][::-1]
    drawer: Any = later[0] if later and isinstance(later[0], ScheduledShapes) else mix
    each = drawer.facts.batch_size
    for own in later:
        if isinstance(own, SampleClips) or (isinstance(own, FlatMap) and not own.parent.facts.batched):
            each *= len(own) // len(own.parent)
        elif own is not drawer and not isinstance(own, Map | Batch | Shard):
            return None
    return _Scheduled(mix, drawer, later, each)
