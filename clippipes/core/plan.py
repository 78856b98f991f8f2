"""`Plan`: a stage that chooses which of its parent's items come, and in what order."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from clippipes.core.run import Run
from clippipes.core.stage import Stage, settings_of
from clippipes.sampling.hashing import key_of, permute


class Plan(Stage):
    """The base of a stage that reorders, repeats, drops or combines items. Add it with `Pipe.then`.

    Define `items(positions, run)`, and `__len__` if it differs from `len(self.parent)`. `positions` is an
    int64 array. Give one item for each, made from `self.parent.items(other_positions, run)`. An item must
    depend only on its position, `run.epoch` and the stage's attributes.

    Example:
        >>> class EveryOther(cp.Plan):
        ...     def __len__(self):
        ...         return len(self.parent) // 2
        ...     def items(self, positions, run):
        ...         return self.parent.items(2 * positions, run)
        >>> list(cp.Pipe(range(6)).then(EveryOther()))
        [0, 2, 4]
    """

    def identity(self) -> dict[str, Any]:
        """By default, the length and those of its attributes that are numbers or text."""
        plain = {k: v for k, v in settings_of(self).items() if type(v) in (bool, int, float, str) and v == v}
        return {"settings": plain, "length": len(self), "batch_size": self.facts.batch_size}

    def epoch_samples(self) -> int | None:
        return len(self) * self.facts.batch_size

    def stand_ins(self, item: Any, run: Run, any_class: bool) -> Iterator[Any]:
        return search_for_stand_ins(self, item, run, any_class)


def search_for_stand_ins(stage: Stage, item: Any, run: Run, any_class: bool) -> Iterator[Any]:
    """Other videos among the stage's own items, so that none comes from what the stage left out."""
    key = key_of(run.epoch, "stand-in", item.index, item.repeat)
    for first in range(0, len(stage), 256):
        places = permute(np.arange(first, min(first + 256, len(stage))), len(stage), key)
        for found in stage.by_id(places, run):
            for other in found if isinstance(found, list) else [found]:
                if other.file_key != item.file_key and (any_class or other.listed_class == item.listed_class):
                    yield other
