"""`Pipe`: the one `IterDataPipe`, whose methods chain the stages."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from multiprocessing import current_process
from typing import Any, TypeVar

from torch.utils.data import Dataset, IterableDataset, IterDataPipe, get_worker_info

from clippipes.errors import UsageError, check_int
from clippipes.pipes.balance import BatchByClass, ClassKey, SampleWeighted, Small
from clippipes.pipes.batch import BatchPlan, BatchStream
from clippipes.pipes.bucket import BucketByClass, WhenFull
from clippipes.pipes.cells import Cell
from clippipes.pipes.clip import Clip
from clippipes.pipes.collate import CollateClips
from clippipes.pipes.decode import DecodeClips, OnError
from clippipes.pipes.digits import CollateDigits
from clippipes.pipes.failures import Failure
from clippipes.pipes.filter import FilterPlan, FilterStream
from clippipes.pipes.items import Key
from clippipes.pipes.map import MapPlan, MapStream
from clippipes.pipes.ranks import Ranks
from clippipes.pipes.read_ranges import ReadRanges
from clippipes.pipes.records import ParseRecords
from clippipes.pipes.sample_clips import SampleClips
from clippipes.pipes.shard import Shard, Tail
from clippipes.pipes.shuffle import Shuffle
from clippipes.pipes.sources import Foreign, Indexable, outer_run
from clippipes.pipes.stage import GAP, Plan, Run, Stage
from clippipes.pipes.transform import Transform
from clippipes.sampling.clips import ClipSampler
from clippipes.sampling.spatial import Spatial
from clippipes.stats import Stats
from clippipes.storage.cache import DiskCache
from clippipes.storage.urls import StrPath
from clippipes.video.audio import Audio, as_audio

T = TypeVar("T", covariant=True)
U = TypeVar("U")


class Pipe(IterDataPipe[T]):
    """A chain of stages. Each method returns a new, longer pipe and leaves this one as it is.

    `Pipe(source)` starts one from a list or map-style dataset, which gives random access, or from any
    other iterable, which every worker runs whole and a resume replays.
    """

    def __init__(self, source: Iterable[T] | Dataset[T] | Stage) -> None:
        self._stats = Stats()
        wrapped = [source] if isinstance(source, Pipe) else _pipes_within(source, set())
        # One (epoch, when it was set) for this pipe and for each that it came from. The latest counts.
        self._epochs: tuple[Cell, ...] = (*(cell for pipe in wrapped for cell in pipe._epochs), Cell())
        self._stage: Stage
        if isinstance(source, Pipe | Stage):
            self._stage = source._stage if isinstance(source, Pipe) else source
        elif isinstance(source, str | bytes | Mapping) or (
            not hasattr(source, "__iter__") and not hasattr(source, "__getitem__")
        ):
            raise UsageError(
                f"Pipe takes a list, a dataset or an iterable, not a {type(source).__name__}; "
                "for a path, use list_videos"
            )
        elif (
            hasattr(source, "__getitem__")
            and hasattr(source, "__len__")
            and not isinstance(source, IterableDataset)
        ):
            self._stage = Indexable(None, source)
        else:
            self._stage = Foreign(None, source, [pipe._stage for pipe in wrapped])

    @property
    def classes(self) -> list[str] | None:
        """The class names, in label order, or None for unlabelled data."""
        return self._stage.classes

    @property
    def epoch(self) -> int:
        return max((cell.get() for cell in self._epochs), key=lambda setting: setting[1])[0]

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass, for this pipe, those built on it, and persistent workers."""
        check_int("epoch", epoch, minimum=0)
        self._epochs[-1].set(int(epoch), time.time_ns())

    @property
    def failures(self) -> list[Failure]:
        """The (path, cause) of each bad file met in this process, or by a `Loader`'s workers."""
        decode = self._stage.find(DecodeClips)
        return [] if decode is None else decode.log.failures

    def stats(self) -> dict[str, float]:
        """Counts and seconds from plain loops over this pipe. A `Loader` keeps its own."""
        return dict(self._stats)

    def __len__(self) -> int:
        """This rank's steps in an epoch."""
        length = self._stage.length()
        if length is None:
            raise TypeError("this pipe has no len(): it filters or buckets a stream, or its source has none")
        return length

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[T]:
        # Not a generator, so that the epoch is read now, and torch does not rewrite our errors.
        outer, info = outer_run.get(), get_worker_info()
        run = Run(epoch=outer.epoch, stats=outer.stats) if outer else Run(epoch=self.epoch, stats=self._stats)
        if info is None:
            self._begin()
        elif self._stage.find(Shard) or getattr(info.dataset, "_datapipe", info.dataset) is self:
            run = Run(epoch=run.epoch, worker=info.id, workers=info.num_workers)
        return self._items(run)

    def _items(self, run: Run) -> Iterator[T]:
        with closing(self._stage.stream(run)) as stream:
            yield from (item for item in stream if item is not GAP)

    def _begin(self) -> None:
        """What a rank's main process does before a pass, and before it starts workers."""
        shard = self._stage.find(Shard)
        if outer_run.get() is None:
            for cell in self._epochs:
                cell.claim()
            if shard is not None:
                shard.check_agreement()

    def set_seed(self, seed: int) -> None:
        """Called by `DataLoader` before each pass. The seed is ignored: stages take their own."""
        if not current_process().daemon:  # Workers call it too, before they have a worker info.
            self._begin()

    def __repr__(self) -> str:
        return "\n  .".join(map(repr, self._stage.chain()))

    __str__ = __repr__

    def _then(self, stage: Stage) -> "Pipe[Any]":
        pipe: Pipe[Any] = Pipe(self)
        pipe._stage = stage
        return pipe

    def _plan(self, method: str, *, fixed: bool = False) -> Plan:
        stage = self._stage
        if not isinstance(stage, Plan):
            stream = next(step for step in stage.chain() if not isinstance(step, Plan))
            fix = f"call it before {stream.name}()" if stream.source is not None else "start from a list"
            if isinstance(stream, Foreign) and stream.inner:
                fix = "call it before that stage, and shuffle with shuffle_epochs()"
            also = ", or use bucket_by_class" if method == "batch_by_class" else ""
            raise UsageError(f"{method} needs random access, and {stream!r} is a stream: {fix}{also}")
        if fixed and not stage.fixed:
            raise UsageError(f"{method} needs single examples: call it before batching or weighting")
        return stage

    def map(self, fn: Callable[[T], U]) -> "Pipe[U]":  # type: ignore[override]
        """Apply `fn` to each item. Only the rank and worker that own an item run it."""
        stage = self._stage
        return self._then(MapPlan(stage, fn) if isinstance(stage, Plan) else MapStream(stage, fn))

    def filter(self, fn: Callable[[T], Any]) -> "Pipe[T]":  # type: ignore[override]
        """Keep the items for which `fn` is true.

        Before batching and sharding it runs once, now, and the pipe keeps its `len`. Later it runs
        on each pass, the pipe has no `len`, and after `shard` it is refused for several ranks.
        """
        stage = self._stage
        planned = isinstance(stage, Plan) and stage.fixed
        return self._then(FilterPlan(stage, fn) if planned else FilterStream(stage, fn))  # type: ignore[arg-type]

    def batch(self, batch_size: int, drop_last: bool = False) -> "Pipe[list[T]]":  # type: ignore[override]
        """Group items into lists of `batch_size`."""
        kind = BatchPlan if isinstance(self._stage, Plan) else BatchStream
        return self._then(kind(self._stage, batch_size, drop_last))

    def shuffle_epochs(self, seed: int = 0) -> "Pipe[T]":
        """A full shuffle, new each epoch and the same on every rank."""
        return self._then(Shuffle(self._plan("shuffle_epochs"), seed))

    def sample_clips(self, sampler: ClipSampler, *, seed: int = 0, as_views: bool = False) -> "Pipe[Clip]":
        """Plan each video's clips, as samples of their own or, with `as_views`, as the views of one.

        `seed` also decides crops and seeds the transform.
        """
        return self._then(SampleClips(self._plan("sample_clips"), sampler, seed, as_views))

    def batch_by_class(
        self,
        classes_per_batch: int,
        examples_per_class: int,
        *,
        key: ClassKey = "label",
        seed: int = 0,
        small_classes: Small = "repeat",
        num_batches: int | None = None,
        distinct_across_ranks: bool = False,
    ) -> "Pipe[list[T]]":
        """Shuffled batches of exactly P distinct classes with K examples each, whatever the input order.

        Classes take even turns, and each epoch takes a class's least recently used examples. An epoch
        is `num_batches` over all ranks, by default N // (P * K). `key` is a field, a function, or a
        sequence of every example's class.
        """
        plan = self._plan("batch_by_class", fixed=True)
        options = (classes_per_batch, examples_per_class, small_classes, num_batches, distinct_across_ranks)
        return self._then(BatchByClass(plan, key, seed, *options))

    def bucket_by_class(
        self,
        classes_per_batch: int,
        examples_per_class: int,
        *,
        key: Key = "label",
        buffer_size: int = 10_000,
        when_full: WhenFull = "raise",
    ) -> "Pipe[list[T]]":
        """Exact P×K batches from any stream, endless ones too, holding at most `buffer_size` examples.

        A full buffer raises, or drops one example for each that arrives. What is dropped, and what
        is left over at the end, is warned of and counted in `stats()`.
        """
        return self._then(
            BucketByClass(self._stage, classes_per_batch, examples_per_class, key, buffer_size, when_full)
        )

    def sample_weighted(
        self,
        *,
        weights: Mapping[Any, float] | Sequence[float] | None = None,
        power: float | None = None,
        key: ClassKey = "label",
        seed: int = 0,
        num_samples: int | None = None,
    ) -> "Pipe[T]":
        """A shuffled epoch in which a class's share goes by size times weight, or by size ** `power`."""
        plan = self._plan("sample_weighted", fixed=True)
        return self._then(SampleWeighted(plan, key, seed, weights, power, num_samples))

    def shard(
        self,
        *,
        rank: int | None = None,
        world_size: int | None = None,
        group: Any = None,
        tail: Tail = "drop",
    ) -> "Pipe[T]":
        """Give each rank the same number of items, which its workers take in turns.

        What does not fill a last step is dropped, or padded with copies whose `valid` is False.
        "keep" pads only when there are several ranks.
        """
        return self._then(Shard(self._stage, Ranks(rank, world_size, group), tail))

    def read_ranges(
        self,
        *,
        concurrency: int = 16,
        max_bytes: int = 128 << 20,
        storage_options: Mapping[str, Any] | None = None,
        cache: DiskCache | StrPath | None = None,
    ) -> "Pipe[Any]":
        """Fetch ahead what clips or records need, or turn (url, start, end) tuples into bytes, in order.

        It holds at most `max_bytes` ahead. Storage options and cache default to the listing's.
        """
        storage = None
        if storage_options is not None or cache is not None:
            storage = self._stage.storage.changed(storage_options, cache)
        return self._then(ReadRanges(self._stage, concurrency, max_bytes, storage))

    def decode_clips(
        self,
        spatial: Spatial | None = None,
        *,
        transform: Transform | None = None,
        audio: Audio | bool | None = None,
        threads: int | None = None,
        on_error: OnError = "raise",
        max_failures: int | None = None,
        hwaccel: str | None = None,
    ) -> "Pipe[Any]":
        """Turn each clip into a dict whose `video` is uint8 (T, C, H, W), or (V, T, C, H, W) for views.

        A bad file raises, is skipped, is replaced by a video of its class, or is marked not `valid`.
        More than `max_failures` of them, by default 5% of the dataset or 20, stop the run.
        """
        sound = as_audio(audio)
        return self._then(
            DecodeClips(self._stage, spatial, transform, sound, threads, on_error, max_failures, hwaccel)
        )

    def collate_clips(self, layout: str = "CTHW") -> "Pipe[dict[str, Any]]":
        """Turn each list of decoded clips into one dict of tensors. The default layout copies no pixels."""
        return self._then(CollateClips(self._stage, layout))

    def collate_digits(self) -> "Pipe[dict[str, Any]]":
        """Turn each list of digits into `image`, `label`, `index`, `valid` and QMNIST's `extended_label`."""
        return self._then(CollateDigits(self._stage))

    def parse_records(self, fn: Callable[[bytes], Any]) -> "Pipe[Any]":
        """Turn each record into a dict of `label`, `index`, `valid` and what `fn` makes of its bytes.

        A dict from `fn` is merged in, and anything else goes under `data`. Lists of records stay lists.
        `read_ranges` is added if the pipe has none.
        """
        read = self if self._stage.find(ReadRanges) else self.read_ranges()
        return self._then(ParseRecords(read._stage, fn))


def _pipes_within(source: Any, seen: set[int]) -> list[Pipe[Any]]:
    """The pipes of ours that a foreign dataset wraps, at any depth."""
    if isinstance(source, Pipe):
        return [source]
    if not isinstance(source, IterableDataset) or id(source) in seen:
        return []
    seen.add(id(source))
    members = (
        m for value in vars(source).values() for m in (value if isinstance(value, tuple) else (value,))
    )
    return [pipe for member in members for pipe in _pipes_within(member, seen)]


def _chained(method: str, source: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(Pipe(source), method)(*args, **kwargs)


# So that a chain carries on from any other DataPipe. Names are global, and torch has map, filter and batch.
for _method in (
    "shuffle_epochs",
    "sample_clips",
    "batch_by_class",
    "sample_weighted",
    "bucket_by_class",
    "shard",
    "read_ranges",
    "decode_clips",
    "collate_clips",
    "collate_digits",
    "parse_records",
):
    IterDataPipe.functions.setdefault(_method, partial(_chained, _method))
