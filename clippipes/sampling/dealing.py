"""Deal items to ranks in groups of neighbours, from any point of an epoch and to any number of ranks."""

from dataclasses import dataclass

import numpy as np

from clippipes.sampling.hashing import Ints


@dataclass(frozen=True)
class Deal:
    """A sequence of item numbers in which step s of rank r is place `s * world_size + r`.

    It begins with `pending`, the rest of the groups that ranks were in at a checkpoint. Then come rounds, in
    each of which every rank gets one whole group, an item a step. Numbers from `items` up are padding.
    """

    items: int
    group: int
    world_size: int
    position: int
    pending: tuple[int, ...]

    def steps(self, *, pad: bool) -> int:
        """With `pad`, up to the last real item. Otherwise, the steps that have no padding."""
        groups = max(0, self.items - self.position - len(self.pending)) // self.group
        rounds, spare = divmod(groups, self.world_size)
        places = len(self.pending) + rounds * self.group * self.world_size
        if not pad:
            return places // self.world_size
        places += spare and (self.group - 1) * self.world_size + spare
        return -(-places // self.world_size)

    def at(self, places: Ints) -> Ints:
        rounds, within = np.divmod(places - len(self.pending), self.group * self.world_size)
        parts, ranks = np.divmod(within, self.world_size)
        numbers = self.position + len(self.pending) + (rounds * self.world_size + ranks) * self.group + parts
        early = places < len(self.pending)
        numbers[early] = np.array(self.pending, np.int64)[places[early]]
        return np.asarray(numbers)

    def pending_at(self, position: int) -> tuple[int, ...]:
        """What is left of the round in which the ranks reach `position`."""
        done, each_round = position - self.position, self.group * self.world_size
        end = len(self.pending) + each_round * max(0, -(-(done - len(self.pending)) // each_round))
        return tuple(self.at(np.arange(done, end)).tolist())
