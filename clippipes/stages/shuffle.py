"""Shuffle the items differently in each epoch."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from clippipes.core.items import Key
from clippipes.core.run import Run
from clippipes.core.stage import PassThrough
from clippipes.errors import check_int
from clippipes.sampling.hashing import Ints, key_of, permute


@dataclass(eq=False, repr=False)
class Shuffle(PassThrough):
    NAME = "shuffle_epochs"
    keeps_examples = True
    seed: int

    def setup(self) -> None:
        check_int("seed", self.seed, minimum=0)
        self.declare(shuffled=True)

    def ids_at(self, positions: Ints, epoch: int) -> Ints:
        return permute(positions, len(self), key_of(self.seed, epoch, "shuffle"))

    def by_id(self, ids: Ints, run: Run) -> Iterable[Any]:
        return self.parent.by_id(ids, run)

    def column_of(self, key: Key, epoch: int) -> Any:
        return self.parent.column_of(key, epoch)

    def identity(self) -> dict[str, Any]:
        # When batches are shuffled, the sequence of samples depends on the batch size.
        batched = {"batch_size": self.facts.batch_size} if self.facts.batch_size > 1 else {}
        return {"seed": int(self.seed), **batched}
