"""How many workers `num_workers="auto"` uses, and why."""

import math
import multiprocessing
import os
import shutil
import sys
from multiprocessing.context import BaseContext
from typing import NamedTuple

from clippipes.core.items import samples_in
from clippipes.core.stage import Stage, every_item, upstream
from clippipes.process import local_ranks, usable_cores
from clippipes.runtime.user_code import user_code
from clippipes.runtime.user_state import unshareable
from clippipes.stages.decode_clips import DecodeClips
from clippipes.storage import urls

_CORES_A_PROCESS = 3
"""The cores that one process can use at worst: small remote clips hold the GIL for a third of the time."""
_MOST_WORKERS = 32
BATCHES_BESIDE_PREFETCH = 4  # Two being decoded, and two held by the training loop.
_USUAL_SAMPLE_BYTES = 16 * 3 * 224 * 224
# libhdfs hangs in a forked child, and a child does not see later writes to memory://.
_NOT_FORKED = ("hdfs", "arrow_hdfs", "memory")

Context = str | BaseContext | None


class Choice(NamedTuple):
    workers: int
    reason: str
    context: Context = None


def choose_workers(stage: Stage, prefetch_factor: int, context: Context) -> Choice:
    decoders = [own for own in upstream(stage) if isinstance(own, DecodeClips)]
    cores, has_transform = usable_cores(), any(own.transform is not None for own in decoders)
    code = user_code(stage)
    context = context or _safe_start_method(bool(code))
    if stage.facts.stream:
        return Choice(0, "the pipe is a stream, which each worker would have to run in full")
    if not decoders:
        return Choice(0, "the pipe decodes no clips")
    if cores <= (2 if has_transform else _CORES_A_PROCESS + 1):
        return Choice(0, f"one process keeps {cores} core{'s' * (cores > 1)} busy")
    if any(own.threads is not None for own in decoders):
        return Choice(0, "threads= already sets how many cores to use")
    if any(own.hwaccel is not None for own in decoders):
        return Choice(0, "NVDEC needs this process's CUDA context")
    if multiprocessing.current_process().daemon:
        return Choice(0, "a daemon process cannot start workers")
    if context is None:
        return Choice(
            0, "fork is not safe here, and spawn runs the script again, losing its changes to globals"
        )
    if held := unshareable(code):
        return Choice(0, f"a function in the pipe refers to {held}, which workers cannot share")
    if scheme := next(filter(_NOT_FORKED.__contains__, schemes_of(stage)), None):
        return Choice(0, f"workers cannot share {scheme}://")
    if len(stage) < 2:
        return Choice(0, "an epoch has only one step")

    wanted = min(
        cores - 1 if has_transform else math.ceil(cores / _CORES_A_PROCESS), _MOST_WORKERS, len(stage)
    )
    batch_bytes = stage.facts.batch_size * max(own.sample_bytes() or _USUAL_SAMPLE_BYTES for own in decoders)
    each = batch_bytes * (prefetch_factor + BATCHES_BESIDE_PREFETCH)
    each *= 4 if has_transform else 1  # A transform may return float32.
    room = shutil.disk_usage("/dev/shm").free // local_ranks() if os.path.isdir("/dev/shm") else math.inf
    if room < each * wanted:
        reason = (
            f"/dev/shm has {room / 1e6:,.0f} MB for this rank, and {wanted} workers would need "
            f"{each * wanted / 1e6:,.0f} MB: enlarge it, for example with Docker's --shm-size"
        )
        return Choice(int(room // each) if room >= 2 * each else 0, reason, context)
    why = "a transform uses one core per process" if has_transform else "the GIL limits each process to a few"
    return Choice(wanted, f"this rank has {cores} cores, and {why}", context)


def _safe_start_method(has_user_code: bool) -> str | None:
    if sys.platform == "linux" and multiprocessing.get_start_method(allow_none=True) != "spawn":
        return "fork"
    # Spawning imports the main script again. That is known to be harmless only in a spawned rank, and
    # even there it resets the globals that the user's functions read.
    return "spawn" if multiprocessing.parent_process() is not None and not has_user_code else None


def schemes_of(stage: Stage) -> set[str]:
    """Return the URL schemes of each listing's first example."""
    firsts = (next(every_item(own), ()) for own in upstream(stage) if not own.parents and own.facts.listing)
    files = (file for first in firsts for item in samples_in(first) for file in getattr(item, "files", ()))
    return {urls.scheme(file.location.url) for file in files}
