"""`Plan`: a stage that chooses which of its parent's items come, and in what order."""

from typing import Any, Self

from clippipes.core.content import stable_hash
from clippipes.core.stage import Stage, settings_of
from clippipes.formats.checkpoint import CONTENT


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

    def after(self, *parents: Stage) -> Self:
        stage = super().after(*parents)
        if type(stage).identity is Plan.identity:  # Now, before a pass fills any cache of the stage's.
            own = {k: v for k, v in vars(stage).items() if k not in ("parents", "facts", "_identity")}
            plain = {
                k: v for k, v in settings_of(stage).items() if type(v) in (bool, int, float, str) and v == v
            }
            vars(stage)["_identity"] = plain, stable_hash([own, getattr(stage, "seed", None)])
        return stage

    def identity(self) -> dict[str, Any]:
        """By default the length, and the data in its attributes: numbers, text, arrays and containers."""
        plain, content = vars(self).get("_identity", ({}, None))
        return {"settings": plain, "length": len(self), "batch_size": self.facts.batch_size, CONTENT: content}

    def epoch_samples(self) -> int | None:
        return len(self) * self.facts.batch_size
