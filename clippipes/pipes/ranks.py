"""Which rank this is, and a way for ranks to compare notes that cannot hang."""

import json
import os
import time
from collections import Counter
from typing import Any

import torch.distributed as dist

from clippipes.errors import UsageError, check_int
from clippipes.process import is_spawning

_exchanges: Counter[str] = Counter()


def _in_group() -> bool:
    return dist.is_available() and dist.is_initialized()


class Ranks:
    """Rank and world size: from arguments, else the process group, else torchrun's variables.

    They are looked up on use, since frameworks make the process group after the pipes.
    """

    def __init__(self, rank: int | None = None, world_size: int | None = None, group: Any = None) -> None:
        if rank is not None:
            check_int("rank", rank, minimum=0)
        if world_size is not None:
            check_int("world_size", world_size)
        self._rank, self._world_size = 0 if world_size == 1 and rank is None else rank, world_size
        self._parents: tuple[int, int] | None = None
        self._members: list[int] | None = None
        if group is not None:
            if dist.get_rank(group) < 0:
                raise UsageError("group= does not hold this rank: pass the data-parallel group that does")
            self._parents = dist.get_rank(group), dist.get_world_size(group)
            self._members = dist.get_process_group_ranks(group)

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has no process group.
        return {**vars(self), "_parents": self._of_group() if is_spawning() else self._parents}

    def resolve(self) -> tuple[int, int]:
        found = self._of_group()
        if found is None and "RANK" in os.environ and "WORLD_SIZE" in os.environ:
            found = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        if self._rank is None and self._world_size is not None and self._world_size != (found or (0, 1))[1]:
            raise UsageError(f"world_size={self._world_size} is not the job's own: pass rank= with it")
        rank, world_size = found or (0, 1)
        rank, world_size = rank if self._rank is None else self._rank, self._world_size or world_size
        if rank >= world_size:
            raise UsageError(f"rank={rank} is not valid with world_size={world_size}: ranks count from 0")
        return int(rank), int(world_size)

    def exchange(self, topic: str, value: Any, timeout: float) -> dict[int, Any] | None:
        """Post a JSON value, and collect those that ranks post within `timeout` seconds, by rank.

        This uses the job's key-value store and no collective, so an absent rank costs only the wait.
        Returns None where these ranks are not those of a process group.
        """
        rank, world_size = self.resolve()
        if world_size == 1 or not _in_group() or self._of_group() != (rank, world_size):
            return None
        topic = f"clippipes/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}/{topic}/{hash(tuple(self._members or ()))}"
        _exchanges[topic] += 1
        keys = [f"{topic}/{_exchanges[topic]}/{other}" for other in range(world_size)]
        store = dist.distributed_c10d._get_default_store()
        store.set(keys[rank], json.dumps(value))
        deadline, pause = time.monotonic() + timeout, 0.002
        while not (complete := store.check(keys)) and time.monotonic() < deadline:
            time.sleep(pause := min(2 * pause, 0.5))
        present = [other for other, key in enumerate(keys) if complete or store.check([key])]
        values = store.multi_get([keys[other] for other in present])
        return {other: json.loads(value) for other, value in zip(present, values, strict=True)}

    def _of_group(self) -> tuple[int, int] | None:
        if self._members is None and _in_group():
            return dist.get_rank(), dist.get_world_size()
        return self._parents

    def __repr__(self) -> str:
        return "{} of {}".format(*self.resolve())
