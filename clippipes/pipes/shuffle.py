"""A new order each epoch."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from clippipes.errors import check_int
from clippipes.pipes.items import Key
from clippipes.pipes.stage import Plan
from clippipes.sampling.hashing import Ints, key_of, permute


@dataclass(eq=False, repr=False)
class Shuffle(Plan):
    name = "shuffle_epochs"
    source: Plan
    seed: int

    def __post_init__(self) -> None:
        check_int("seed", self.seed, minimum=0)

    def __len__(self) -> int:
        return len(self.source)

    def order(self, positions: Ints, epoch: int) -> Ints:
        return permute(positions, len(self), key_of(self.seed, epoch, "shuffle"))

    def items(self, ids: Ints, epoch: int) -> Iterator[Any]:
        return self.source.items(ids, epoch)

    def column(self, key: Key) -> Any:
        return self.source.column(key)

    def identity(self) -> dict[str, Any]:
        # A shuffle of batches is another sequence for each batch size.
        batched = {"batch_size": int(self.step_samples)} if self.step_samples > 1 else {}
        return {"seed": int(self.seed), **batched}
