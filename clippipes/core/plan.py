"""`Plan`: a stage that chooses which of its parent's items to yield, and in what order."""

from typing import Any, Self

from clippipes.core.content import stable_hash
from clippipes.core.stage import Stage, settings_of
from clippipes.formats.checkpoint import CONTENT


class Plan(Stage):
    """Base class for a stage that reorders, repeats, drops or combines items. Add it with `Pipe.then`.

    A subclass defines `items`, and optionally the other methods:

    - `items(positions, run)` returns an iterable with one item for each of `positions`, an int64 array. An
      item may depend only on its position, `run.epoch` and the stage's attributes. Request many positions in
      each call of `self.parent.items`, so that the parent can prefetch.
    - `__len__()` returns the number of items in an epoch. The default is the parent's length.
    - `identity()` returns a dict of JSON values that a checkpoint must match. The default covers the length,
      and the numbers, text, arrays, random generators and containers in the attributes after `setup`.
    - `setup()` is called once `parent` is set. In it, `self.declare(classes=[...])` sets new class names.

    Attributes:
        parent: The previous stage, which has `len()` and `items(positions, run)`.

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
        if type(stage).identity is Plan.identity:  # Hash before a pass fills any of the stage's caches.
            own = {k: v for k, v in vars(stage).items() if k not in ("parents", "facts", "_identity")}
            plain = {
                k: v for k, v in settings_of(stage).items() if type(v) in (bool, int, float, str) and v == v
            }
            vars(stage)["_identity"] = plain, stable_hash([own, getattr(stage, "seed", None)])
        return stage

    def identity(self) -> dict[str, Any]:
        """The JSON values that a checkpoint must match: by default, the length and the attributes' data."""
        plain, content = vars(self).get("_identity", ({}, None))
        return {"settings": plain, "length": len(self), "batch_size": self.facts.batch_size, CONTENT: content}

    def epoch_samples(self) -> int | None:
        return len(self) * self.facts.batch_size
