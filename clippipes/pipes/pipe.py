"""`Pipe`, whose methods chain the stages."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from functools import partial
from typing import Any, TypeVar

from pyarrow.compute import Expression

from clippipes.clips.clip import Clip
from clippipes.clips.transform import Transform
from clippipes.core.datapipe import StagePipe
from clippipes.core.items import Key
from clippipes.core.map import Map
from clippipes.core.plan import Plan
from clippipes.core.ranks import Ranks
from clippipes.core.stage import Stage
from clippipes.core.torch_pipes import IterDataPipe
from clippipes.errors import UsageError, check_int
from clippipes.media.audio import Audio, as_audio
from clippipes.media.request import PixelKind
from clippipes.sampling.augment import Augment
from clippipes.sampling.clips import ClipSampler
from clippipes.sampling.spatial import SameCrop, Spatial
from clippipes.stages.bad_files import OnError, with_cut
from clippipes.stages.batch import Batch
from clippipes.stages.batch_by_class import BatchByClass, Small
from clippipes.stages.batch_by_shape import BatchByShape, Shape
from clippipes.stages.bucket_by_class import BucketByClass, WhenFull
from clippipes.stages.by_class import ClassKey
from clippipes.stages.collate_clips import CollateClips, Uneven
from clippipes.stages.collate_digits import CollateDigits
from clippipes.stages.decode_clips import DecodeClips, with_frames_first
from clippipes.stages.filter import FilterOnce, FilterStream
from clippipes.stages.filter_rows import FilterRows
from clippipes.stages.flat_map import FlatMap
from clippipes.stages.map import MapFunction
from clippipes.stages.parse_records import ParseRecords
from clippipes.stages.read_files import ReadFiles
from clippipes.stages.read_ranges import ReadRanges
from clippipes.stages.sample_clips import SampleClips
from clippipes.stages.sample_weighted import SampleWeighted
from clippipes.stages.scheduled_mix import ScheduledMix, scheduled_mix_in
from clippipes.stages.scheduled_shapes import ScheduledShapes
from clippipes.stages.shard import Shard, Tail, before_shard
from clippipes.stages.shuffle import Shuffle
from clippipes.stages.split import Part, parts_of
from clippipes.stages.take import Take, TakeSteps
from clippipes.storage.cache import DiskCache
from clippipes.storage.urls import StrPath

T = TypeVar("T", covariant=True)
U = TypeVar("U")
Crops = Spatial | Sequence[Spatial] | None
Augments = Augment | Sequence[Augment] | None


class Pipe(StagePipe[T]):
    """A chain of stages, and a torch `IterDataPipe`. Each method returns a new pipe, and leaves this one be.

    Args:
        source: A list or map-style dataset, which gives random access, or any other iterable, which every
            worker runs whole and a resume replays.

    Example:
        >>> pipe = cp.Pipe(range(10)).filter(lambda n: n % 2).map(str).batch(2)
        >>> len(pipe), pipe[1]
        (3, ['5', '7'])
    """

    def then(self, stage: Map | Plan) -> "Pipe[Any]":
        """Add a stage of your own.

        Args:
            stage: An instance of a subclass of `cp.Map` or `cp.Plan`. It is copied, so it can be used again.
                A `Plan` sees the whole epoch even after `shard`, and the ranks share what it gives.
        """
        if not isinstance(stage, Map | Plan):
            raise UsageError(
                f"then takes an instance of a cp.Map or cp.Plan subclass, not {stage!r}: for a function, "
                "use map"
            )
        if isinstance(stage, Map):
            return self._add(stage)
        if type(stage).items is Plan.items and type(stage).by_id is Plan.by_id:
            raise UsageError(
                f"{stage.stage_name} is a cp.Plan with no items(self, positions, run): define it"
            )
        self._require_random_access(stage.stage_name)
        is_sharded = self._stage.facts.ranks is not None
        last = before_shard(self._stage, stage) if is_sharded else stage.after(self._stage)
        plan = last.parent if is_sharded else last
        return self._ending_in(with_cut(last, stage.stage_name) if len(plan) != len(plan.parent) else last)

    def map(self, fn: Callable[[T], U], *, seed: int | None = None) -> "Pipe[U]":  # type: ignore[override]
        """Apply a function to each item, in the rank and worker that own it.

        Args:
            fn: Takes an item, which after `batch` is a list, and returns the new one.
            seed: Seeds torch, `random` and numpy for each item, from this, the epoch and the item. The
                results are then the same after a resume, and for any workers.
        """
        return self._add(MapFunction(fn, seed))

    def flat_map(self, fn: Callable[[T], Iterable[U]], count: int, *, seed: int | None = None) -> "Pipe[U]":
        """Turn each item into exactly `count` items.

        Args:
            fn: Takes an item, and returns or yields the new ones. It is called once for those that are
                neighbours in a batch or in a worker's steps. After `shard`, they stay on their item's rank.
            count: How many it gives.
            seed: As in `map`.

        Example:
            >>> list(cp.Pipe([1, 2]).flat_map(lambda n: [n, -n], count=2))
            [1, -1, 2, -2]
        """
        stage, facts = FlatMap(fn, count, seed), self._stage.facts
        if facts.ranks and not facts.stream:
            return self._ending_in(before_shard(self._stage, stage, count))
        return self._add(stage)

    def filter(self, fn: Callable[[T], Any] | Expression) -> "Pipe[T]":  # type: ignore[override]
        """Keep the items that pass a test.

        Args:
            fn: The test. On a listing or its clips it runs once, now, and the pipe keeps its `len`. After
                mixing, batching or decoding it runs on each pass, and the pipe has no `len`. After `shard`
                it is refused for several ranks. On `list_videos` it may be a `pyarrow.compute` expression
                over the columns, which is far faster.
        """
        if isinstance(fn, Expression):
            return self._add(FilterRows(fn))
        facts = self._stage.facts
        return self._add(FilterStream(fn) if facts.stream or facts.variable else FilterOnce(fn))

    def take(self, count: int) -> "Pipe[T]":
        """The first items of each epoch, or all if there are fewer.

        Args:
            count: How many. After `shard`, it counts each rank's own.
        """
        check_int("count", count, minimum=0)
        if scheduled_mix_in(self._stage):
            raise UsageError(
                "take would leave out most of a mix's schedule in each epoch: lower its num_samples"
            )
        facts = self._stage.facts
        stage = TakeSteps(int(count), facts.ranks) if facts.stream or facts.ranks else Take(int(count))
        last = stage.after(self._stage)
        is_whole = last.epoch_samples() == (self._stage.epoch_samples() or -1)
        return self._ending_in(last if is_whole else with_cut(last, "take"))

    def split(
        self,
        sizes: Sequence[float],
        *,
        seed: int = 0,
        by: Key | None = None,
        stratify: Key | None = None,
        by_row: bool = False,
    ) -> "list[Pipe[T]]":
        """Disjoint random parts, the same in every epoch and on every rank. Each keeps all the class names.

        A video's clips and segments stay in one part, so sizes are exact only where each video comes once.

        Args:
            sizes: Fractions that add up to 1, or whole numbers that add up to the length.
            seed: Decides which example goes where.
            by: A field, column or function. Examples with one value stay in one part, so sizes are near
                rather than exact.
            stratify: The same, such as "label". Each part takes its share of every value.
            by_row: Place each example by itself, so that one video can be in several parts.

        Example:
            >>> [len(part) for part in cp.Pipe(range(10)).split([0.8, 0.2])]
            [8, 2]
        """
        self._require_examples("split")
        if variable := self._stage.facts.variable:
            raise UsageError(f"split needs the same examples in every epoch: call it before {variable}()")
        sizes = list(sizes) if isinstance(sizes, Iterable) else sizes
        parts = parts_of(self._stage, sizes, seed, by, stratify, by_row)
        return [self._add(Part(part, parts)) for part in range(len(sizes))]

    def batch(self, batch_size: int, drop_last: bool = False) -> "Pipe[list[T]]":  # type: ignore[override]
        """Group items into lists.

        Args:
            batch_size: The items in each.
            drop_last: Leave out a last, short list.
        """
        return self._add(Batch(batch_size, drop_last))

    def shuffle_epochs(self, seed: int = 0) -> "Pipe[T]":
        """A full shuffle, new each epoch and the same on every rank.

        Args:
            seed: With the epoch, it decides the order. A mix with a schedule keeps its own order.
        """
        self._require_unsharded("shuffle_epochs")
        shuffled = self._add(Shuffle(seed))
        return self._ending_in(self._stage) if scheduled_mix_in(self._stage) else shuffled

    def sample_clips(
        self, sampler: ClipSampler | Mapping[str, ClipSampler], *, seed: int = 0, as_views: bool = False
    ) -> "Pipe[Clip]":
        """Plan each video's clips.

        Args:
            sampler: Which frames make a clip, such as `RandomClips(16, stride=4)`. A dict gives named views.
            seed: Decides random clips and crops, and seeds the transform.
            as_views: Keep a video's clips together, as the views of one sample.
        """
        self._require_unsharded("sample_clips")
        return self._add(SampleClips(sampler, seed, as_views))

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

        Classes take even turns, and each epoch takes a class's least recently used examples.

        Args:
            classes_per_batch: P.
            examples_per_class: K.
            key: What a class is: a field, a column, a function, or a sequence of every example's class.
            seed: Decides the order.
            small_classes: A class with fewer than K examples repeats them, is dropped, or raises.
            num_batches: An epoch's batches over all ranks. By default N // (P * K).
            distinct_across_ranks: The ranks of a step share no class.
        """
        self._require_examples("batch_by_class", ", or use bucket_by_class")
        self._refuse_schedule("batch_by_class", "call it on each source, and mix their batches")
        options = (classes_per_batch, examples_per_class, small_classes, num_batches, distinct_across_ranks)
        return self._add(BatchByClass(key, seed, *options))

    def batch_by_shape(
        self,
        shapes: Sequence[Shape],
        batch_size: int | Sequence[int] | Mapping[Shape, int],
        *,
        stride: int = 1,
        fps: float | Fraction | None = None,
        seed: int = 0,
        same_shape_across_ranks: bool = False,
    ) -> "Pipe[list[Clip]]":
        """Shuffled batches of random clips, each batch of one shape. Decode them with no spatial option.

        A video goes to the nearest aspect, and there to the longest shape that it can fill.

        Args:
            shapes: The buckets, as (frames, height, width).
            batch_size: One for all of them, or a list or dict with one for each.
            stride: With `fps`, as in `RandomClips`.
            seed: Decides the order and the clips.
            same_shape_across_ranks: The ranks of a step share a bucket, so that none waits for a larger one.
        """
        self._require_examples("batch_by_shape")
        kind = ScheduledShapes if isinstance(self._stage, ScheduledMix) else BatchByShape
        if kind is BatchByShape:
            self._refuse_schedule(
                "batch_by_shape", "call it on the mix itself, and map or filter before mixing"
            )
        return self._add(kind(shapes, batch_size, stride, fps, seed, same_shape_across_ranks))

    def bucket_by_class(
        self,
        classes_per_batch: int,
        examples_per_class: int,
        *,
        key: Key = "label",
        buffer_size: int = 10_000,
        when_full: WhenFull = "raise",
    ) -> "Pipe[list[T]]":
        """Exact P×K batches from any stream, endless ones too. What is lost is warned of, and in `stats()`.

        Args:
            classes_per_batch: P.
            examples_per_class: K.
            key: What a class is: a field, a column or a function.
            buffer_size: The most examples that are held.
            when_full: A full buffer raises, or drops one example for each that arrives.
        """
        return self._add(BucketByClass(classes_per_batch, examples_per_class, key, buffer_size, when_full))

    def sample_weighted(
        self,
        *,
        weights: Mapping[Any, float] | Sequence[float] | None = None,
        power: float | None = None,
        key: ClassKey = "label",
        seed: int = 0,
        num_samples: int | None = None,
    ) -> "Pipe[T]":
        """A shuffled epoch in which rare classes can come more often.

        Args:
            weights: A class's share goes by its size times its weight, given by label or by name.
            power: Or by its size to this power: 1 is the natural mix, and 0 is uniform.
            key: What a class is, as in `batch_by_class`.
            seed: Decides the order.
            num_samples: The draws in an epoch. By default, the pipe's length.
        """
        self._require_examples("sample_weighted")
        self._refuse_schedule("sample_weighted", "call it on each source, before mixing")
        return self._add(SampleWeighted(key, seed, weights, power, num_samples))

    def shard(
        self,
        *,
        rank: int | None = None,
        world_size: int | None = None,
        group: Any = None,
        tail: Tail = "drop",
    ) -> "Pipe[T]":
        """Give each rank the same number of items, which its workers take in turns.

        Args:
            rank: With `world_size`, in place of those of the process group or of the launcher.
            world_size: 1 alone makes a pipe that one rank runs whole.
            group: The process group or `DeviceMesh` to split among, if not the default one.
            tail: What does not fill a last step is dropped, or padded with copies whose `valid` is False.
                "keep" pads only when there are several ranks.
        """
        return self._add(Shard(Ranks(rank, world_size, group), tail))

    def read_ranges(
        self,
        *,
        concurrency: int = 16,
        max_bytes: int = 128 << 20,
        storage_options: Mapping[str, Any] | None = None,
        cache: DiskCache | StrPath | None = None,
        on_error: OnError = "raise",
        max_failures: int | None = None,
    ) -> "Pipe[Any]":
        """Fetch ahead what clips, files or records need, or turn (url, start, end) tuples into bytes.

        Args:
            concurrency: The requests under way at once.
            max_bytes: The most that is held ahead.
            storage_options: In place of the listing's.
            cache: In place of the listing's.
            on_error: With `max_failures`, for `list_files`, as in `decode_clips`.
        """
        options = concurrency, max_bytes, storage_options, cache
        if self._stage.facts.listing == "list_files":
            return self._add(ReadFiles(*options, on_error, max_failures))
        if (on_error, max_failures) != ("raise", None):
            raise UsageError(
                "read_ranges takes on_error only after list_files: for clips, pass it to decode_clips"
            )
        return self._add(ReadRanges(*options))

    def decode_clips(
        self,
        spatial: Crops | Mapping[str, Crops | SameCrop] = None,
        *,
        pixels: PixelKind | Mapping[str, PixelKind | None] | None = None,
        augment: Augments | Mapping[str, Augments] = None,
        transform: Transform | Mapping[str, Transform | None] | None = None,
        audio: Audio | bool | None = None,
        threads: int | None = None,
        on_error: OnError = "raise",
        max_failures: int | None = None,
        hwaccel: str | None = None,
        return_crops: bool = False,
        return_info: bool = False,
    ) -> "Pipe[Any]":
        """Turn each clip into a dict whose `video` is uint8 (T, C, H, W), or (V, T, C, H, W) for views.

        Args:
            spatial: The crop and size, such as `CenterCrop(224)`. By default, frames are whole. A list
                gives several crops, and a dict gives named views: then `video` is a dict too. One option
                takes the same part of each of an example's streams.
            pixels: "raw" delivers grey of up to 16 bits unchanged, and "index" a palette's numbers, as int32
                with one channel. Grey of more than 8 bits needs it, or "rgb". A dict has one for each stream.
            augment: Such as `[RandAugment(4, 7), RandomErasing(0.25)]`. They run in turn on the decode
                threads, after the crop and before `transform`. A dict has a list for each named view.
            transform: Takes and returns one (T, C, H, W) view, with the global generators seeded for it.
                It may return a dict or list of them. A dict has a function for each named view.
            audio: True or an `Audio` adds the clip's sound.
            threads: Decode threads in each worker. By default, its share of the cores.
            on_error: A bad file raises, is skipped, gives way to one of its class, or is marked invalid.
            max_failures: More bad files than this stop the run. By default 5% of the dataset, or 20.
            hwaccel: "cuda" or "cuda:N" decodes with NVDEC.
            return_crops: Add `crop_box`, `crop_scale` and `crop_flip`, so that boxes and masks can follow.
            return_info: Add `source_size`, `source_fps` and `source_frames`, which describe the whole file.
        """
        return self._add(
            DecodeClips(
                spatial,
                transform,
                as_audio(audio),
                threads,
                on_error,
                max_failures,
                hwaccel,
                return_crops or None,
                return_info or None,
                pixels,
                augment,
            )
        )

    def collate_clips(
        self, layout: str = "CTHW", *, uneven: Uneven | None = None, ragged: Sequence[str] = ()
    ) -> "Pipe[dict[str, Any]]":
        """Turn each list of decoded clips into one dict of tensors.

        Args:
            layout: The order of a clip's axes. "CTHW" and "TCHW" copy no pixels.
            uneven: For clips of several shapes, "pad" adds zeros, `frame_mask` and `true_size`, and "list"
                leaves each clip as it is.
            ragged: Keys whose tensors differ in shape, such as boxes. Each is a list in every batch.
        """
        parent = with_frames_first(self._stage) if layout == "TCHW" else self._stage
        return self._ending_in(CollateClips(layout, uneven, ragged or None).after(parent))

    def collate_digits(self) -> "Pipe[dict[str, Any]]":
        """Turn each list of digits into `image`, `label`, `index`, `valid` and QMNIST's `extended_label`."""
        return self._add(CollateDigits())

    def parse_records(self, fn: Callable[[bytes], Any]) -> "Pipe[Any]":
        """Turn each record into a dict of `label`, `index`, `valid` and more. Lists of records stay lists.

        Args:
            fn: Takes a record's bytes, which are read here if the pipe has no `read_ranges`. A dict that it
                returns is merged in, and anything else goes under `data`.
        """
        return (self if self._stage.facts.read_ahead else self.read_ranges())._add(ParseRecords(fn))

    def _add(self, stage: Stage) -> "Pipe[Any]":
        return self._ending_in(stage.after(self._stage))

    def _ending_in(self, stage: Stage) -> "Pipe[Any]":
        pipe: Pipe[Any] = Pipe(self)
        pipe._stage = stage
        return pipe

    def _refuse_schedule(self, method: str, advice: str) -> None:
        if scheduled_mix_in(self._stage):
            raise UsageError(f"{method} would shuffle a mix across the changes in its weights: {advice}")

    def _require_random_access(self, method: str, advice: str = "") -> None:
        if stream := self._stage.facts.stream:
            raise UsageError(f"{method} needs random access, and {stream}{advice}")

    def _require_unsharded(self, method: str, advice: str = "") -> None:
        self._require_random_access(method, advice)
        if self._stage.facts.ranks:
            raise UsageError(f"{method} needs the whole dataset: call it before shard(){advice}")

    def _require_examples(self, method: str, advice: str = "") -> None:
        self._require_unsharded(method, advice)
        if self._stage.facts.decoded:
            raise UsageError(f"{method} plans from the listing: call it before decode_clips(){advice}")
        if self._stage.facts.batched:
            raise UsageError(f"{method} needs single examples: call it before batching")


def _chained(method: str, source: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(Pipe(source), method)(*args, **kwargs)


# So that a chain carries on from any other DataPipe. Names are global, and torch has map, filter and batch.
for _method in (
    "flat_map",
    "shuffle_epochs",
    "sample_clips",
    "batch_by_class",
    "batch_by_shape",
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
