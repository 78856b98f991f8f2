"""A mix whose weights change on a schedule during training."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from clippipes.core.run import Run, Start
from clippipes.core.stage import Stage, sequence_of, upstream
from clippipes.errors import UsageError
from clippipes.formats.checkpoint import LARGEST
from clippipes.sampling.hashing import Ints, key_of
from clippipes.sampling.schedule import Schedule
from clippipes.stages.mix import Mix
from clippipes.storage.local import digest


@dataclass(eq=False, repr=False)
class ScheduledMix(Mix):
    """Epochs are consecutive slices of one infinite `Schedule`."""

    def _plan(self) -> None:
        starts = list(self.weights)
        if 0 not in starts or not all(isinstance(at, Integral) and 0 <= int(at) < LARGEST for at in starts):
            raise UsageError(
                f"weights has the positions {starts[:8]}: pass whole numbers of samples, beginning with 0, "
                "as in {0: [3, 1], 4_000_000: [1, 1]}"
            )
        if (length := int(self.num_samples or self.sizes.sum())) >= LARGEST:
            raise UsageError(f"num_samples={length} is not valid: pass fewer than 2 ** 48")
        weights = [(int(at), self._checked(self.weights[at])) for at in sorted(starts)]
        self.schedule, self._length = Schedule(weights, key_of(self.seed, "schedule")), length

    def __len__(self) -> int:
        return self._length

    def _draws(self, ids: Ints, epoch: int) -> tuple[Ints, Ints]:
        return self.schedule.at(epoch * len(self) + ids)

    def _first_lap(self, source: int, epoch: int) -> int:
        return 0

    @property
    def lap_sizes(self) -> Ints:
        return self.sizes

    def source_hashes(self) -> list[str]:
        """For each source, a hash of what its draws depend on. Appending a source changes no other hash."""
        return [
            digest(json.dumps(sequence_of(own)), len(own), own.facts.classes)[:16] for own in self.parents
        ]

    def drawn(self, start: Start, epoch: int) -> tuple[int, Ints]:
        """The schedule position after `start.position` items of `epoch`, and each source's draw count."""
        reached = epoch * len(self) + start.position
        return reached, self.schedule.counts(reached)

    def identity(self) -> dict[str, Any]:
        plan = digest(self.schedule.changes, len(self))[:16]
        return {"seed": int(self.seed), "separate": self.labels == "separate", "schedule": plan}

    def epoch_samples(self) -> int | None:
        return len(self) * self.facts.batch_size

    def stand_ins(self, item: Any, run: Run, any_class: bool) -> Iterator[Any]:
        """Only from the item's own dataset: the item does not record which others had weight when drawn."""
        return self._stand_ins_of(self.source_of(item), item, run, any_class)


def scheduled_mix_in(stage: Stage) -> ScheduledMix | None:
    """The last `ScheduledMix` in the chain that ends with `stage`, if any."""
    return next((own for own in reversed([*upstream(stage)]) if isinstance(own, ScheduledMix)), None)
