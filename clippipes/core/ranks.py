"""Find this process's rank, and exchange values between ranks without risk of a hang."""

import json
import os
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

from clippipes.errors import UsageError, check_int
from clippipes.process import is_spawning
from clippipes.storage.local import digest

_LINGER_SECONDS = 5.0

# Innermost first: srun may start mpirun's daemons, and either may start torchrun.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),  # MPICH and Intel MPI.
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),  # Not SLURM_NTASKS, which sbatch sets for its one process too.
)
_DATA_DIMENSIONS = ("dp", "dp_replicate", "dp_shard", "fsdp", "replicate", "shard", "data_parallel")
_MODEL_DIMENSIONS = ("tp", "cp", "pp", "tensor_parallel")

_exchanges: Counter[str] = Counter()


def _in_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def _of_launcher() -> tuple[int, int] | None:
    for rank_name, size_name in _LAUNCHERS:
        rank, world_size = os.environ.get(rank_name), os.environ.get(size_name)
        if not rank or not world_size:
            continue
        if not rank.isdecimal() or not world_size.isdecimal():
            raise UsageError(
                f"{rank_name}={rank!r} and {size_name}={world_size!r} must be whole numbers: "
                "fix or unset them"
            )
        if rank_name == "SLURM_PROCID" and int(world_size) > 1 and "SLURM_PTY_PORT" in os.environ:
            raise UsageError(
                f"`srun --pty` started {world_size} tasks, and this program may be running in only one: "
                "pass world_size=1 if so; otherwise pass rank= and world_size=, or set RANK and WORLD_SIZE"
            )
        return int(rank), int(world_size)
    return None


def _members_of(group: Any) -> list[int]:
    """The global ranks of this rank's data-parallel group, in order."""
    if _in_group() and isinstance(group, dist.ProcessGroup):
        return dist.get_process_group_ranks(group)
    # On ranks outside the group, `new_group` returns an int instead of a group.
    if not _in_group() or not isinstance(group, DeviceMesh) or (place := group.get_coordinate()) is None:
        raise UsageError(
            f"group={group!r} is not a process group with this rank in it: pass a process group or "
            "DeviceMesh that includes this rank"
        )
    names = group.mesh_dim_names or ("",) * group.ndim
    if group.ndim > 1 and not set(names) <= {*_DATA_DIMENSIONS, *_MODEL_DIMENSIONS}:
        raise UsageError(
            f"group= cannot tell which dimensions of {group!r} are data-parallel: pass that part of the "
            f"mesh, as in mesh['dp'], or name each dimension one of {_DATA_DIMENSIONS + _MODEL_DIMENSIONS}"
        )
    own = (at if name in _MODEL_DIMENSIONS else slice(None) for name, at in zip(names, place, strict=True))
    return group.mesh[tuple(own)].flatten().tolist()


def _wait_for(condition: Callable[[], bool], seconds: float) -> bool:
    deadline, pause = time.monotonic() + seconds, 0.001
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(pause := min(1.5 * pause, 0.25))
    return met


class Ranks:
    """Rank and world size: from arguments, else the process group, else the launcher's variables.

    Both are resolved lazily, since frameworks create the process group after the pipes are built.
    """

    def __init__(self, rank: int | None = None, world_size: int | None = None, group: Any = None) -> None:
        if rank is not None:
            check_int("rank", rank, minimum=0)
        if world_size is not None:
            check_int("world_size", world_size)
        self._rank, self._world_size = 0 if world_size == 1 and rank is None else rank, world_size
        self._parents: tuple[int, int] | None = None
        self._members: list[int] | None = None
        self._launched: tuple[int, int] | None = None
        self.begins_at: str | None = None  # Where this rank's latest pass began, compared across ranks.
        self.is_default = rank is None and world_size is None and group is None
        if group is not None:
            self.split_among(_members_of(group), dist.get_rank())

    def split_among(self, members: list[int], global_rank: int) -> None:
        """Shard among the global ranks in `members`, instead of the whole job."""
        self._members, self._parents = members, (members.index(global_rank), len(members))

    def __getstate__(self) -> dict[str, Any]:
        if not is_spawning():
            return vars(self)
        # A spawned worker has no process group, and a forkserver's has the variables from the server's start.
        state = {**vars(self), "_parents": self._of_group()}
        with suppress(UsageError):  # It is raised where the variables are needed.
            state["_launched"] = self._of_variables()
        return state

    @property
    def is_alone(self) -> bool:
        """Whether `world_size=1` was passed, regardless of the job's world size."""
        return self._world_size == 1

    def resolve(self) -> tuple[int, int]:
        is_given = self._rank is not None and self._world_size is not None
        rank, world_size = (0, 1) if is_given else self._of_group() or self._of_variables() or (0, 1)
        if self._rank is None and self._world_size not in (None, world_size):
            raise UsageError(
                f"world_size={self._world_size} differs from the job's world size: pass rank= with it"
            )
        rank, world_size = rank if self._rank is None else self._rank, self._world_size or world_size
        if rank >= world_size:
            raise UsageError(f"rank={rank} is not valid with world_size={world_size}: ranks count from 0")
        return int(rank), int(world_size)

    def exchange(
        self, topic: str, value: Any, timeout: float, *, withdraw: bool = False, if_late: Any = None
    ) -> dict[int, Any] | None:
        """Post a JSON value, and return the values that the ranks post within `timeout` seconds, by rank.

        This uses the job's key-value store and no collective, so an absent rank costs only the timeout.
        A late rank still reads this rank's value, or `if_late` if that is given. With `withdraw`, an
        incomplete exchange is undone, and the result has None for each rank that did post.
        Returns None if there is only one rank, or the ranks do not match the process group.
        """
        rank, world_size = self.resolve()
        if world_size == 1 or not _in_group() or self._of_group() != (rank, world_size):
            return None
        # torchrun's store outlives the ranks that it restarts.
        topic = f"clippipes/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}/{digest(self._members)}/{topic}"
        _exchanges[topic] += 1
        *keys, readers = (f"{topic}/{_exchanges[topic]}/{name}" for name in (*range(world_size), "readers"))
        store, posts = dist.distributed_c10d._get_default_store(), {rank: value}
        with suppress(dist.DistNetworkError):  # The store's host exited, and counts as absent.
            store.set(keys[rank], json.dumps(value))
            complete = _wait_for(lambda: store.check(keys), timeout)
            present = [other for other, key in enumerate(keys) if complete or store.check([key])]
            if withdraw and len(present) < world_size:
                _exchanges[topic] -= 1
                store.delete_key(keys[rank])
                return dict.fromkeys(present)
            if if_late is not None and not complete:
                store.set(keys[rank], json.dumps(if_late))
            values = store.multi_get([keys[other] for other in present])
            posts = {other: json.loads(value) for other, value in zip(present, values, strict=True)}
            store.add(readers, 1)
            if dist.get_rank() == 0:  # Rank 0 may host the store, so it must not exit before others read.
                _wait_for(lambda: store.add(readers, 0) >= len(present), _LINGER_SECONDS)
        return posts

    def _of_group(self) -> tuple[int, int] | None:
        if self._members is None and _in_group():
            return dist.get_rank(), dist.get_world_size()
        return self._parents

    def _of_variables(self) -> tuple[int, int] | None:
        return _of_launcher() or self._launched

    def __repr__(self) -> str:
        return "{} of {}".format(*self.resolve())
