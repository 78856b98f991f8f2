"""`Loader`: epochs, checkpoints and statistics around a pipe."""

import time
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from multiprocessing import get_all_start_methods
from multiprocessing.context import BaseContext
from typing import Any, Generic, Literal, TypeVar

import torch
from torch.utils.data import Dataset

from clippipes.core.callers import lightning_fetcher
from clippipes.core.failures import Failure, record_failure
from clippipes.core.run import GAP, Start
from clippipes.core.runner import start_at, steps_left
from clippipes.core.stage import seeds_of, upstream
from clippipes.errors import CheckpointError, UsageError, check_choice, check_int, check_type
from clippipes.pipes.pipe import Pipe
from clippipes.runtime.device import Normalize, check_device, map_tensors, on_device, pinned
from clippipes.runtime.mixup import MixUp
from clippipes.runtime.passes import Passes
from clippipes.runtime.states import restored, source_stats, state_of
from clippipes.runtime.steps import Step
from clippipes.sampling.hashing import key_of
from clippipes.stages.decode_clips import DecodeClips
from clippipes.stages.scheduled_mix import scheduled_mix_in
from clippipes.stats import Stats

T = TypeVar("T")


class Loader(Generic[T]):
    """Runs a pipe for a training loop, with workers, epochs, checkpoints and statistics.

    The batches and their order are the same for any number of workers. `len(loader)` is the number of steps
    in a whole epoch. CUDA devices and `pin_memory` are experimental, and have not been tested on a GPU.

    Args:
        pipe: A pipe, or any iterable or map-style dataset.
        num_workers: The number of worker processes. With 0, threads read and decode ahead in this process.
            "auto" chooses from the rank's cores and the pipe, and `print(loader)` shows the choice and why.
        persistent_workers: Whether to keep workers between completed epochs, until `close`. None keeps
            only workers that "auto" chose, and only if the pipe has no code or list of yours.
        pin_memory: Whether to pin batches. Ignored without a CUDA device.
        prefetch_factor: The number of batches that each worker keeps ready.
        multiprocessing_context: "fork", "spawn", "forkserver" or a context object. "spawn" and
            "forkserver" need picklable functions. None uses Python's default, except that
            `num_workers="auto"` prefers "fork" on Linux.
        device: Where to move each batch's tensors, with pixels still uint8. On CUDA, the next batch is
            pinned and copied on a side stream while the current one is in use. On MPS, float64 becomes
            float32. None leaves batches where they are.
        normalize: A function, such as a `Normalize`, applied to `video` or `image` after the move. Named
            streams of depths or masks are skipped.
        mixup: A `MixUp`, applied after `normalize`.

    Attributes:
        pipe: A `Pipe` that wraps the given one. It follows that pipe's `set_epoch`, but never changes that
            pipe's epoch.
        num_workers: The number of worker processes, with "auto" resolved.

    Raises:
        UsageError: An argument is invalid, or `device` is not available. During iteration, there are
            several ranks and the pipe has no `shard`.
        RuntimeError: During iteration, a worker died or `/dev/shm` is full.

    Example:
        >>> loader = cp.Loader(cp.Pipe(range(6)).batch(2).shard())
        >>> list(loader), loader.epoch
        ([[0, 1], [2, 3], [4, 5]], 1)
    """

    batch_sampler = None
    """Lightning reads this attribute on any loader that has a `sampler`."""

    def __init__(
        self,
        pipe: Pipe[T] | Iterable[T] | Dataset[T],
        *,
        num_workers: int | Literal["auto"] = "auto",
        persistent_workers: bool | None = None,
        pin_memory: bool = False,
        prefetch_factor: int = 2,
        multiprocessing_context: str | BaseContext | None = None,
        device: torch.device | str | None = None,
        normalize: Callable[[torch.Tensor], torch.Tensor] | None = None,
        mixup: MixUp | None = None,
    ) -> None:
        if not isinstance(num_workers, str) or num_workers != "auto":
            check_int("num_workers", num_workers, minimum=0)
        check_type("mixup", mixup, MixUp | None, "a cp.MixUp")
        check_int("prefetch_factor", prefetch_factor)
        if not isinstance(multiprocessing_context, BaseContext | None):
            check_choice("multiprocessing_context", multiprocessing_context, get_all_start_methods())
        if normalize is not None and not callable(normalize):
            raise UsageError(
                f"normalize={normalize!r} is not valid: pass a callable, such as Normalize(mean, std)"
            )
        # The wrapper follows the given pipe's `set_epoch`, but never changes that pipe's epoch.
        self.pipe: Pipe[T] = Pipe(pipe)
        self._device, self._normalize = None if device is None else check_device(device), normalize
        if mixup is not None and mixup.num_classes is None and self.classes:
            mixup = replace(mixup, num_classes=len(self.classes))
        self._mixup, self._stats = mixup, Stats()
        self._passes = Passes(
            self.pipe._stage,
            None if num_workers == "auto" else num_workers,
            persistent=persistent_workers,
            pins=pin_memory and torch.cuda.is_available(),
            prefetch_factor=prefetch_factor,
            context=multiprocessing_context,
        )
        self._over: Callable[[Pipe[Any]], Loader[Any]] = partial(
            Loader,
            num_workers=num_workers,
            persistent_workers=persistent_workers and None,
            pin_memory=pin_memory,
            prefetch_factor=prefetch_factor,
            multiprocessing_context=multiprocessing_context,
            device=device,
            normalize=normalize,
            mixup=mixup,
        )
        """Builds a loader with the same options for another pipe."""
        self._began = (0, Start())  # The epoch of the latest pass, and where in it the pass began.
        self._position = 0  # The position after that pass's delivered batches.
        self._restored = False
        # In a scheduled mix, each pass continues where the previous one stopped.
        self._is_one_run = scheduled_mix_in(self.pipe._stage) is not None
        self._unfinished: int | None = None  # The scheduled mix's epoch that still has samples left.
        self._ended_at: tuple[int, int] | None = None  # The epoch setting whose last batch was delivered.
        self._live: Callable[[], Generator[T, None, None] | None] | None = None

    @property
    def epoch(self) -> int:
        """The epoch that is running or will run next. It advances when an epoch is exhausted."""
        return self.pipe.epoch

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch of the next pass.

        Call this if your loop leaves epochs early. Otherwise the next pass restarts the same epoch.

        Args:
            epoch: The epoch, from 0. Passing the epoch of a restored state keeps the restored position.

        Raises:
            UsageError: `epoch` is not a non-negative integer.

        Example:
            >>> loader = cp.Loader(cp.Pipe(range(6)))
            >>> loader.set_epoch(3)
            >>> loader.epoch
            3
        """
        before = self.epoch
        self.pipe.set_epoch(epoch)
        if self.epoch != before:
            self._move_to(Start(), restored=False)

    @property
    def sampler(self) -> Pipe[T]:
        """The pipe. Lightning, and loops written for a `DataLoader`, call `sampler.set_epoch`."""
        return self.pipe

    @property
    def classes(self) -> list[str] | None:
        """The pipe's class names, in label order."""
        return self.pipe.classes

    @property
    def failures(self) -> list[Failure]:
        """A `Failure`, with a path and a cause, for each bad file that this rank has encountered."""
        return self.pipe.failures

    def stats(self) -> dict[str, float]:
        """Return counts and timings, summed over this rank's workers and threads since the loader was built.

        A key is absent until it has been counted. Seconds add up over threads, so they can exceed the
        wall-clock time.

        - `wait_seconds`: how long the training loop waited for batches.
        - `batches`, `samples`: how many were delivered.
        - `failures`: reads that hit a bad file.
        - `requests`, `bytes_read`, `retries`, `hedged_requests`, `read_seconds`: storage reads.
        - `cache_hits`, `cache_misses`: lookups in the disk cache.
        - `scans`: files that were read in full to find their frames.
        - `header_hits`: frame tables that were found in the in-memory cache.
        - `frames_decoded`, `frames_delivered`: their ratio is the cost of strides and keyframe spacing.
        - `open_seconds`, `decode_seconds`, `convert_seconds`, `augment_seconds`, `audio_seconds`,
          `transform_seconds`, `collate_seconds`: the time spent on each kind of work.
        - `read_wait_seconds`, `decode_wait_seconds`: how long the next stage waited for reading or decoding.
        - `bucket_dropped`, `bucket_left_over`: examples that `Pipe.bucket_by_class` dropped from a full
          buffer, or still held at the end.
        - `shape_unfit`, `shape_left_over`: videos that `Pipe.batch_by_shape` left out, counted on one rank.
        - `source_0_samples`, `source_0_laps` and so on: what a scheduled mix has drawn from each source,
          over the whole run and all ranks.

        Returns:
            A dict of those keys and their totals.

        Example:
            >>> loader = cp.Loader(cp.Pipe(range(6)).batch(2))
            >>> len(list(loader)), int(loader.stats()["batches"])
            (3, 3)
        """
        drawn = source_stats(self.pipe._stage, self.epoch, self._reached())
        return dict(sorted(self._stats.items())) | drawn

    @property
    def num_workers(self) -> int:
        """The number of worker processes that a pass uses."""
        return self._passes.choice.workers

    def __repr__(self) -> str:
        workers, reason, _ = self._passes.choice
        return f"Loader(num_workers={workers}){reason and f', since {reason}'}:\n{self.pipe!r}"

    def __len__(self) -> int:
        return len(self.pipe)

    def state_dict(self) -> dict[str, Any]:
        """Return a checkpoint of the position after the batches delivered so far.

        Returns:
            A JSON-serialisable dict, which is the same on every rank. Prefetched batches are not counted.

        Example:
            >>> loader = cp.Loader(cp.Pipe(range(6)).batch(2).shard())
            >>> next(iter(loader)), loader.state_dict()["position"]
            ([0, 1], 2)
        """
        return state_of(self.pipe._stage, self.epoch, self._reached())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass resume from a checkpoint.

        The number of ranks, the number of workers and the batch size may differ from those of the saved run.

        Args:
            state: The result of `state_dict`, from any rank.

        Raises:
            CheckpointError: The state is damaged, has a newer format, or is from another dataset, seed or
                pipeline. The loader is left unchanged.

        Example:
            >>> first, second = (cp.Loader(cp.Pipe(range(6)).batch(2).shard()) for _ in range(2))
            >>> next(iter(first))
            [0, 1]
            >>> second.load_state_dict(first.state_dict())
            >>> list(second)
            [[2, 3], [4, 5]]
        """
        epoch, start = restored(self.pipe._stage, state)
        self._end_pass()
        self.pipe.set_epoch(epoch)
        self._move_to(start, restored=True)
        self._unfinished = epoch if start.position and steps_left(self.pipe._stage, start) else None

    def close(self) -> None:
        """Stop the current pass, any persistent workers and the next epoch's head start.

        The loader can still be iterated afterwards.

        Example:
            >>> loader = cp.Loader(cp.Pipe(range(3)))
            >>> items = iter(loader)
            >>> loader.close()
            >>> list(items), list(loader)
            ([], [0, 1, 2])
        """
        self._end_pass()
        self._passes.stop()

    def __iter__(self) -> Iterator[T]:
        """Restart the current epoch, or continue it after `load_state_dict` or in a scheduled mix."""
        self._end_pass()
        # The loop took exactly len() batches, without exhausting the iterator.
        if self._ended_at == self.pipe._epoch_setting:
            self._next_epoch()
        if not (self._restored or self._is_one_run):
            self._move_to(Start(), restored=False)
        batches = self._pass()
        self._live = weakref.ref(batches)  # Weak, so that leaving a loop ends the pass at once.
        return batches

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_live": None}

    def _move_to(self, start: Start, *, restored: bool) -> None:
        self._began, self._position, self._restored = (self.epoch, start), start.position, restored

    def _reached(self) -> Start:
        epoch, start = self._began
        return start_at(self.pipe._stage, epoch, start, self._position) if epoch == self.epoch else Start()

    def _end_pass(self) -> None:
        if self._live is not None and (batches := self._live()) is not None:
            batches.close()

    def _pass(self) -> Generator[T, None, None]:
        # This body runs only at the first `next`, because Lightning sets the epoch after calling `iter`.
        asked = time.perf_counter()
        stage, epoch, start = self.pipe._stage, self.epoch, self._reached()
        setting = self.pipe._epoch_setting
        if self._is_one_run and self._unfinished is not None and epoch > self._unfinished:
            raise UsageError(
                f"epoch {epoch} would skip the rest of the mix's schedule in epoch {self._unfinished}: leave "
                "out set_epoch and any limit on an epoch's steps, or set num_samples to one epoch's length"
            )
        self.pipe._require_shard()
        self.pipe._begin(self.num_workers, start.position)
        left = steps_left(stage, start)
        if left:
            _check_lightnings_count(left, self)
        self._move_to(start, restored=False)
        position, stride = start.position, stage.facts.step_samples
        try:
            with closing(self._passes.run(epoch, start)) as steps:
                for step in steps if self._device is None else on_device(steps, self._device):
                    self._record(step)
                    item = GAP if step.item is GAP else self._finished(step.item, epoch, position)
                    if step.counts:
                        position, left = position + stride, None if left is None else left - 1
                        self._began, self._position = (epoch, start), position
                        self._ended_at = setting if left == 0 else None
                        self._unfinished = epoch if left else None
                    if item is not GAP:
                        self._stats["batches"] += 1
                        self._stats["wait_seconds"] += time.perf_counter() - asked
                        yield item
                        asked = time.perf_counter()
            left = 0
        finally:
            self._passes.end_pass(is_whole=left == 0)
        if self.epoch == epoch:
            self._next_epoch()

    def _next_epoch(self) -> None:
        carries_on = self._is_one_run and self.pipe._stage.facts.same_shape_across_ranks
        done = self._reached().pending if carries_on else ()  # The batches delivered by each shape bucket.
        self.set_epoch(self.epoch + 1)
        self._move_to(Start(0, done), restored=False)
        self._unfinished = None

    def _record(self, step: Step) -> None:
        self._stats.add(step.stats)
        for report in step.failures:
            record_failure(self.pipe._stage.facts.logs, report)
        if step.error is not None:
            raise step.error

    def _finished(self, item: Any, epoch: int, position: int) -> Any:
        if self._passes.pins and self._device is None:
            item = map_tensors(item, pinned)  # Batches from workers are already pinned.
        item, facts = self._normalized(item), self.pipe._stage.facts
        if self._mixup is None:
            return item
        rank = facts.ranks.resolve()[0] if facts.ranks else 0
        return self._mixup(
            item, key_of(*seeds_of(self.pipe._stage), epoch, position, rank), facts.layout or "CTHW"
        )

    def _normalized(self, item: Any) -> Any:
        if self._normalize is None:
            return item
        key = next((key for key in ("video", "image") if isinstance(item, dict) and key in item), None)
        if key is None:
            raise UsageError(
                "normalize= needs batches with a 'video' or 'image': end the pipe with a collate stage, or "
                "normalise other keys in your training loop"
            )
        fn, layout = self._normalize, self.pipe._stage.facts.layout
        fn = partial(fn._one, layout) if type(fn) is Normalize else fn
        if not isinstance(views := item[key], dict):
            return {**item, key: map_tensors(views, fn)}
        decoders = [stage for stage in upstream(self.pipe._stage) if isinstance(stage, DecodeClips)]
        kept = {name for name in views if any(stage.has_values(name) for stage in decoders)}
        return {**item, key: {name: v if name in kept else map_tensors(v, fn) for name, v in views.items()}}


def _check_lightnings_count(left: int, loader: Loader[Any]) -> None:
    """Raise if Lightning would end a resumed epoch early.

    Lightning restores its own step count for the epoch, and ends the epoch when that count reaches `len()`.
    """
    fetcher = lightning_fetcher()
    if (
        fetcher
        and fetcher.fetched
        and fetcher.length == (length := len(loader))
        and fetcher.fetched + left > length
    ):
        raise CheckpointError(
            f"{left} steps of this epoch are left, but Lightning would stop after "
            f"{max(1, length - fetcher.fetched)}: resume with the devices= and batch size that saved "
            "this checkpoint, or from one that was saved at the end of an epoch"
        )
