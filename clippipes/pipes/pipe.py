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
from clippipes.stages.one_split import require_one_split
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
    """A chain of stages, which is also a torch `IterDataPipe`.

    Each method returns a new pipe and leaves this one unchanged. Pipes are re-iterable and picklable.
    `len(pipe)` is this rank's number of items in an epoch, and `pipe[i]` reads and decodes only item `i`
    of this rank's current epoch. `print(pipe)` shows the stages and their settings.

    Args:
        source: A list or map-style dataset, which has random access. Any other iterable is a stream.

    Raises:
        UsageError: `source` is a string, a mapping or not iterable.

    Example:
        >>> pipe = cp.Pipe(range(10)).filter(lambda n: n % 2).map(str).batch(2)
        >>> len(pipe), pipe[1]
        (3, ['5', '7'])
    """

    def then(self, stage: Map | Plan) -> "Pipe[Any]":
        """Add a custom stage.

        Args:
            stage: An instance of a `cp.Map` or `cp.Plan` subclass. It is copied, so it can be reused.

        Returns:
            A pipe of the stage's output.

        Raises:
            UsageError: `stage` has another type, or is a `Plan` that lacks `items` or follows a stream.

        Example:
            >>> class Double(cp.Map):
            ...     def apply(self, item):
            ...         return 2 * item
            >>> list(cp.Pipe([1, 2]).then(Double()))
            [2, 4]
        """
        if not isinstance(stage, Map | Plan):
            raise UsageError(
                f"then() takes an instance of a cp.Map or cp.Plan subclass, not {stage!r}: for a function, "
                "use map()"
            )
        if isinstance(stage, Map):
            return self._add(stage)
        if type(stage).items is Plan.items and type(stage).by_id is Plan.by_id:
            raise UsageError(
                f"{stage.stage_name} is a cp.Plan with no items method: define items(self, positions, run)"
            )
        self._require_random_access(stage.stage_name)
        is_sharded = self._stage.facts.ranks is not None
        last = before_shard(self._stage, stage) if is_sharded else stage.after(self._stage)
        plan = last.parent if is_sharded else last
        return self._ending_in(with_cut(last, stage.stage_name) if len(plan) != len(plan.parent) else last)

    def map(self, fn: Callable[[T], U], *, seed: int | None = None) -> "Pipe[U]":  # type: ignore[override]
        """Apply a function to each item, in the rank and worker that own the item.

        Args:
            fn: Takes an item, which is a list after `batch`, and returns its replacement.
            seed: Seeds torch, `random` and numpy for each call, from this seed, the epoch and the item.
                Results are then the same after a resume and for any number of workers. None seeds nothing.

        Returns:
            A pipe of the results.

        Raises:
            UsageError: `fn` is not callable, or `seed` is not a non-negative integer.

        Example:
            >>> list(cp.list_videos("videos").take(2).map(lambda video: video.index))
            [0, 1]
        """
        return self._add(MapFunction(fn, seed))

    def flat_map(self, fn: Callable[[T], Iterable[U]], count: int, *, seed: int | None = None) -> "Pipe[U]":
        """Turn each item into exactly `count` items.

        After `shard`, an item's results stay on its rank.

        Args:
            fn: Takes an item, and returns or yields its results. One call serves all the results that are
                consecutive in a batch or in a worker's steps.
            count: The number of results for each item.
            seed: As in `map`.

        Returns:
            A pipe that is `count` times as long.

        Raises:
            UsageError: An argument is invalid or, during iteration, `fn` returns another number of items.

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

        On a listing or its clips, shuffled or not, the test runs once, in this call, and `len()` stays
        exact. After batching, decoding or a stage whose examples differ by epoch, such as `mix`, the test
        runs on every pass, and the result is a stream with no `len()`.

        Args:
            fn: A predicate. On `list_videos`, it may be a `pyarrow.compute` expression over the listing's
                columns, which is much faster.

        Returns:
            A pipe of the items that pass.

        Raises:
            UsageError: The filter follows `shard` on several ranks, or the expression cannot be applied.

        Example:
            >>> len(cp.list_videos("videos").filter(lambda video: video.label != 0))
            8
        """
        if isinstance(fn, Expression):
            return self._add(FilterRows(fn))
        facts = self._stage.facts
        return self._add(FilterStream(fn) if facts.stream or facts.variable else FilterOnce(fn))

    def take(self, count: int) -> "Pipe[T]":
        """Keep the first items of each epoch.

        Args:
            count: The maximum number of items. After `shard`, it applies to each rank.

        Returns:
            A pipe of at most `count` items.

        Raises:
            UsageError: `count` is not a non-negative integer, or the pipe contains a scheduled `mix`.

        Example:
            >>> list(cp.Pipe(range(10)).take(3))
            [0, 1, 2]
        """
        check_int("count", count, minimum=0)
        if scheduled_mix_in(self._stage):
            raise UsageError(
                "take() would skip part of a scheduled mix in each epoch: lower the mix's num_samples instead"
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
        """Split into disjoint random parts, which are the same in every epoch and on every rank.

        A video's clips and segments stay in one part, so sizes are exact only if each video appears once.
        After `sample_clips`, sizes are shares of the videos, so the parts do not depend on the sampler.
        Adding or removing a video redraws all the parts, so for a growing dataset use a `split` column.

        Args:
            sizes: Fractions that sum to 1, or counts that sum to the pipe's length.
            seed: Determines each example's part.
            by: A field, column or function. Examples with the same value stay in one part, so sizes are
                accurate to within one group.
            stratify: A field, column or function, such as "label". Each part gets its share of every value.
            by_row: Assign each example independently. Sizes are exact, but a video may be in several parts.

        Returns:
            A pipe for each size. Each keeps all the class names.

        Raises:
            UsageError: `sizes` is invalid, `by` is combined with `stratify` or `by_row`, or the pipe is a
                stream or is already mixed, batched, sharded or decoded.
            DatasetError: There are fewer videos or groups than parts, or an example has no value for `by`.

        Example:
            >>> train, val = cp.list_videos("videos").split([0.75, 0.25], stratify="label")
            >>> len(train), [video.label for video in val]
            (9, [0, 1, 2])
        """
        self._require_examples("split")
        if variable := self._stage.facts.variable:
            raise UsageError(f"split() needs the same examples in every epoch: call it before {variable}()")
        sizes = list(sizes) if isinstance(sizes, Iterable) else sizes
        parts = parts_of(self._stage, sizes, seed, by, stratify, by_row)
        return [self._add(Part(part, parts)) for part in range(len(sizes))]

    def batch(self, batch_size: int, drop_last: bool = False) -> "Pipe[list[T]]":  # type: ignore[override]
        """Group consecutive items into lists.

        Args:
            batch_size: The number of items in a list.
            drop_last: Drop the last list if it is short.

        Returns:
            A pipe of lists.

        Raises:
            UsageError: `batch_size` is not a positive integer.

        Example:
            >>> list(cp.Pipe(range(5)).batch(2))
            [[0, 1], [2, 3], [4]]
        """
        return self._add(Batch(batch_size, drop_last))

    def shuffle_epochs(self, seed: int = 0) -> "Pipe[T]":
        """Shuffle the whole pipe, differently in each epoch and identically on every rank.

        Args:
            seed: Determines the order, together with the epoch.

        Returns:
            The shuffled pipe. A scheduled `mix` is already shuffled, and keeps its order.

        Raises:
            UsageError: `seed` is invalid, or the pipe is a stream or is already sharded.

        Example:
            >>> list(cp.Pipe(range(5)).shuffle_epochs())
            [2, 1, 4, 3, 0]
        """
        self._require_unsharded("shuffle_epochs")
        shuffled = self._add(Shuffle(seed))
        return self._ending_in(self._stage) if scheduled_mix_in(self._stage) else shuffled

    def sample_clips(
        self, sampler: ClipSampler | Mapping[str, ClipSampler], *, seed: int = 0, as_views: bool = False
    ) -> "Pipe[Clip]":
        """Plan each video's clips, without decoding them.

        Args:
            sampler: Chooses a clip's frames, such as `RandomClips(16, stride=4)`. A dict makes named views.
            seed: Determines random clips, crops and augmentations, and seeds the transform.
            as_views: Keep a video's clips together, as the views of one sample.

        Returns:
            A pipe of `cp.Clip`.

        Raises:
            UsageError: `sampler` is invalid, `as_views` is set and videos have different numbers of clips,
                or the pipe is a stream or is already sharded. During iteration, an item is not a video.

        Example:
            >>> clips = cp.list_videos("videos").sample_clips(cp.SpacedClips(8, clips_per_video=2))
            >>> len(clips), clips[1].clip_index
            (24, 1)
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
        """Plan shuffled batches of exactly P distinct classes with K examples each, for any input order.

        No class is ever more than one turn ahead of another, and each epoch uses a class's least recently
        used examples. So a large class is covered over several epochs, and a small one repeats. A class's K
        examples are consecutive in the batch, and distinct unless it has fewer than K.

        Args:
            classes_per_batch, examples_per_class: P and K.
            key: Defines an example's class. None, NaN, empty text and a label of -1 mean unlabelled. A field
                or function reads every item once, in this call, so pass the classes if items are costly.

                - "label": the item's `label` entry or attribute, or the second element of a pair.
                - Another name: that entry, attribute or extra column, such as QMNIST's "writer".
                - An integer: that index of a tuple.
                - A function: its result, which is a number, name, one-element tensor or tuple of those.
                - A list, array or tensor: every example's class, in order. Not for videos or a mix.
            seed: Determines the order.
            small_classes: How to handle a class with fewer than K examples. "repeat" repeats its examples
                evenly, and a random sampler draws another clip for each repeat. "drop" leaves the class out,
                and "raise" raises.
            num_batches: The batches in an epoch, over all ranks. None means `N // (P * K)`, where N counts
                the examples outside dropped classes.
            distinct_across_ranks: Give the W ranks of a step disjoint classes, for losses that gather across
                ranks. This needs P × W classes, and only one-to-one stages, such as `map`, before `shard`.

        Returns:
            A pipe of lists of P × K items.

        Raises:
            DatasetError: There are too few classes, an example is unlabelled, or a class is smaller than K
                with `small_classes="raise"`.
            UsageError: An argument is invalid, the dataset is smaller than one batch, or the pipe is a
                stream or a scheduled mix, or is already batched, sharded or decoded.

        Example:
            >>> batches = cp.list_videos("videos").batch_by_class(2, 3)
            >>> [video.label for video in batches[0]]
            [1, 1, 1, 0, 0, 0]
        """
        self._require_examples("batch_by_class", ", or use bucket_by_class")
        self._refuse_schedule("batch_by_class", "call it on each source, and then mix the batches")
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
        """Plan shuffled batches of random clips, with one shape in each batch.

        The bucket sets the crop, so call `decode_clips` without `spatial`.

        Args:
            shapes: The buckets, as (frames, height, width).
            batch_size: One size for all buckets, or a list or dict with a size for each.
            stride, fps: As in `RandomClips`.
            seed: Determines the order and the clips.
            same_shape_across_ranks: Give all ranks the same bucket in a step, so that none waits for a
                larger batch. Each bucket then drops the batches that do not fill a last step.

        Returns:
            A pipe of lists of `cp.Clip`.

        Raises:
            DatasetError: No bucket can fill a batch.
            UsageError: An argument is invalid, or the pipe is not an unsharded pipe of single videos with
                random access.

        Example:
            >>> batches = cp.list_videos("videos").batch_by_shape([(8, 32, 32), (16, 32, 32)], batch_size=4)
            >>> batches.decode_clips().collate_clips()[0]["video"].shape
            torch.Size([4, 3, 16, 32, 32])
        """
        self._require_examples("batch_by_shape")
        kind = ScheduledShapes if isinstance(self._stage, ScheduledMix) else BatchByShape
        if kind is BatchByShape:
            self._refuse_schedule(
                "batch_by_shape", "call it directly on the mix, and map or filter before mixing"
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
        """Make batches of exactly P classes with K examples each from any stream, including an endless one.

        Examples queue by class until P classes have K each, and none is repeated. Those still queued when the
        input ends are dropped with a warning. Every worker runs the whole input, so bucket light records,
        then `shard`, then decode.

        Args:
            classes_per_batch, examples_per_class: P and K.
            key: A field or function, as in `batch_by_class`. A sequence of classes is not accepted.
            buffer_size: The maximum number of queued examples. Input sorted by class needs P - 1 classes.
            when_full: "raise" raises when the buffer fills. "drop" warns, drops one example for each
                arrival. That is the oldest of the largest class above K, or else of the least recently seen.

        Returns:
            A stream of lists of P × K items, with no `len()`.

        Raises:
            UsageError: An argument is invalid, or the pipe is already sharded among several ranks.
            DatasetError: During iteration, the buffer fills with `when_full="raise"`, `buffer_size` examples
                are dropped with no batch between, the input ends before the first batch, or an example is
                unlabelled.

        Example:
            >>> from itertools import count
            >>> next(iter(cp.Pipe(count()).bucket_by_class(2, 3, key=lambda n: n % 2)))
            [0, 2, 4, 1, 3, 5]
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
        """Draw a shuffled epoch in which each class has a chosen share, to within one example.

        No example repeats in an epoch until its whole class has been used, and the next epoch continues
        through the class. For videos, call this after `sample_clips`, in place of `shuffle_epochs`.

        Args:
            weights: Make a class's share proportional to its size times its weight. Pass a sequence indexed
                by label, or a mapping from label, class name or key value.
            power: Make a class's share proportional to its size to this power, from 0 (uniform) to 1 (the
                natural distribution). Pass exactly one of `weights` and `power`.
            key: As in `batch_by_class`.
            seed: Determines the order.
            num_samples: The draws in an epoch. None means the pipe's length.

        Returns:
            A pipe of the drawn items.

        Raises:
            UsageError: An argument is invalid, a class has no weight, or the pipe is a stream or a scheduled
                mix, or is already batched, sharded or decoded.
            DatasetError: The pipe is empty, or an example is unlabelled.

        Example:
            >>> examples = [{"label": 0}] * 900 + [{"label": 1}] * 100
            >>> sum(example["label"] for example in cp.Pipe(examples).sample_weighted(power=0.5))
            250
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
        """Split the items among ranks, so that every rank runs the same number of steps.

        A short batch counts as a whole item, so use `batch(n, drop_last=True)` to drop it.

        Args:
            rank, world_size: None takes them from the process group or the launcher, when they are used.
                `world_size=1` alone makes one rank run the whole pipe.
            group: The process group or `DeviceMesh` to split among. None means the default group. A mesh's
                dimensions are interpreted by name.

                - `dp`, `dp_replicate`, `dp_shard`, `fsdp`, `replicate`, `shard` or `data_parallel`: its
                  ranks get different batches.
                - `tp`, `cp`, `pp` or `tensor_parallel`: its ranks get the same batches.
                - Another name, or none: different batches if it is the only dimension. Otherwise the mesh
                  is rejected, so pass `mesh["name"]`.
            tail: How to handle the samples that do not fill the last step.

                - "drop": drop them. After a shuffle, they differ in each epoch.
                - "pad": deliver them, and fill the step with copies whose `valid` is False.
                - "keep": deliver a short batch if there is one rank, and pad if there are several.

        Returns:
            A pipe of this rank's items.

        Raises:
            UsageError: An argument is invalid, the pipe is already sharded, or it is too small for one step.
                During iteration, padding cannot be marked, or ranks start at different positions.
            DatasetError: At the start of iteration, the ranks' listings or settings differ.

        Example:
            >>> [list(cp.Pipe(range(5)).shard(rank=rank, world_size=2)) for rank in range(2)]
            [[0, 2], [1, 3]]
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
        """Prefetch the bytes of clips, files, records or `(url, start, end)` tuples.

        Nearby ranges are fetched together. For clips, this stage only sets the options, and `decode_clips`
        does the fetching. A clip that does not fit in `max_bytes` is read as it is decoded. So are local
        videos, until most reads take over 0.5 ms, as on a network disk.

        Args:
            concurrency: The maximum number of concurrent requests.
            max_bytes: The maximum number of prefetched bytes in memory.
            storage_options, cache: Replace those of the listing. None keeps the listing's.
            on_error, max_failures: As in `decode_clips`, and only after `list_files`.

        Returns:
            A pipe of the same items, with `data` set on each `cp.File` or `cp.Record`. Tuples become bytes.

        Raises:
            UsageError: An argument is invalid or, during iteration, an item has another type.
            StorageError: During iteration, a read fails or a file is missing.
            DatasetError: During iteration, a record is damaged or an archive has changed.

        Example:
            >>> path = cp.list_videos("videos")[0].path
            >>> list(cp.Pipe([(path, 4, 8)]).read_ranges())
            [b'ftyp']
        """
        options = concurrency, max_bytes, storage_options, cache
        if self._stage.facts.listing == "list_files":
            return self._add(ReadFiles(*options, on_error, max_failures))
        if (on_error, max_failures) != ("raise", None):
            raise UsageError(
                "read_ranges takes on_error and max_failures only after list_files: for clips, pass them to "
                "decode_clips"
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
        """Decode each clip into a dict with its frames as `video`.

        Items may be clips or lists of clips. Within a list, the clips of one video share a decoding pass.

        Args:
            spatial: The crop and size, such as `CenterCrop(224)`. None keeps whole frames. A list makes
                several crops, and a dict makes named views. A single option takes the same region from each
                of an example's streams.
            pixels: The pixel values to deliver. A dict sets them for individual streams.

                - None: 8-bit RGB. Grey of more than 8 bits is rejected, since RGB would lose its precision.
                - "rgb": 8-bit RGB, from any source.
                - "raw": the stored values of grey of up to 16 bits, as int32 with one channel.
                - "index": like "raw", and also the indices of a palette image.
            augment: Augmentations, such as `[RandAugment(4, 7), RandomErasing(0.25)]`. They run in order on
                the decode threads, after the crop. A dict has a list for each named view.
            transform: Takes one uint8 (T, C, H, W) view after `augment`, and returns that layout in any
                dtype or size, or a dict or list of such tensors. torchvision's v2 transforms work. The
                global generators are seeded for each call. A dict has a function for each named view.
            audio: True or a `cp.Audio` adds the clip's sound, as `audio` and `has_audio`.
            threads: The decode threads in each worker. None shares the usable cores among local ranks and
                workers, up to 16 threads each. Setting it turns off `Loader`'s automatic workers.
            on_error: How to handle a video that is missing or cannot be decoded.

                - "raise": raise, after delivering the batches before it.
                - "replace": deliver a deterministic stand-in of its class, with `failed` True.
                - "mark": deliver black frames, with `valid` False and `failed` True.
                - "skip": leave it out, so batches may be short or fewer. Not allowed with several ranks or
                  class-balanced batches.
            max_failures: Stop when a rank has met more distinct bad files than this. None means 5% of the
                dataset, and at least 20.
            hwaccel: "cuda" or "cuda:N" decodes with NVDEC, through PyAV. This is experimental, and has never
                been run on a GPU. "cuda" means the GPU of `LOCAL_RANK`, and each thread reuses its decoder.
                Images are decoded on the CPU, as are files whose frames are matched by checksum, with a
                warning. Use no workers or spawned ones, since a CUDA context does not survive `fork`.
            return_crops: Add each view's `crop_box` (left, top, right and bottom, in the upright frame's
                pixels), `crop_scale` (x and y) and `crop_flip`. A point `p` moves to
                `(p - crop_box[:2]) * crop_scale`, and is then mirrored if `crop_flip`. These do not include
                the effect of `transform`.
            return_info: Add the whole file's `source_size` (height, width), `source_fps` and
                `source_frames`.

        Returns:
            A pipe of dicts, or of lists of dicts, with the keys of a batch. `video` is uint8 (T, C, H, W), or
            (V, T, C, H, W) with several views or crops. With named views or streams, it is a dict of those.

        Raises:
            UsageError: An argument is invalid, or NVDEC is unavailable. During iteration, an item is not a
                clip, or the GPU fails or lacks the codec.
            VideoError: During iteration with `on_error="raise"`, a video cannot be decoded.
            MissingFileError: During iteration with `on_error="raise"`, a video is missing.
            StorageError: During iteration, the storage fails. `on_error` does not apply.
            DatasetError: During iteration, `max_failures` is exceeded, or a class has no stand-in left.

        Example:
            >>> clips = cp.list_videos("videos").sample_clips(cp.FrameNumbers([0, 10]))
            >>> sample = clips.decode_clips(cp.CenterCrop(32))[0]
            >>> sample["video"].shape, sample["frame_indices"]
            (torch.Size([2, 3, 32, 32]), tensor([ 0, 10]))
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
        """Collate each list of decoded clips into one dict of tensors.

        Args:
            layout: The order of a clip's axes. "CTHW" and "TCHW" copy no pixels, if the clips have one size
                and no transform.
            uneven: How to collate clips of different shapes. None rejects them.

                - "pad": add zeros, which `Normalize` treats as black, at the end of T, H and W. The batch
                  gains `frame_mask`, bool (B, T), and `true_size`, (B, 3) with each clip's T, H and W.
                  `frame_indices` and `pts_seconds` are padded with -1.
                - "list": make `video` a list of clips, each in `layout`. `frame_indices`, `pts_seconds`
                  and tensors that your own stages add are lists too.
            ragged: The keys whose tensors differ in shape, such as boxes. Each is a list in every batch.

        Returns:
            A pipe of batches.

        Raises:
            UsageError: An argument is invalid. During iteration, an item is not a list of decoded clips, or
                shapes differ and neither `uneven` nor `ragged` covers them.

        Example:
            >>> clips = cp.list_videos("videos").sample_clips(cp.RandomClips(8)).batch(4)
            >>> clips.decode_clips().collate_clips("TCHW")[0]["video"].shape
            torch.Size([4, 8, 3, 64, 64])
        """
        parent = with_frames_first(self._stage) if layout == "TCHW" else self._stage
        return self._ending_in(CollateClips(layout, uneven, ragged or None).after(parent))

    def collate_digits(self) -> "Pipe[dict[str, Any]]":
        """Collate each list of `cp.Digit` into one dict of tensors.

        Labels are taken from the `Digit` objects, so an earlier `map` can change them.

        Returns:
            A pipe of batches with the keys of `recipes.qmnist_digits`.

        Raises:
            UsageError: During iteration, an item is not a list of digits.

        Example:
            >>> from pathlib import Path
            >>> from struct import pack
            >>> (root := Path("two_digits")).mkdir()
            >>> _ = (root / "train-images-idx3-ubyte").write_bytes(pack(">4i1568x", 0x803, 2, 28, 28))
            >>> _ = (root / "train-labels-idx1-ubyte").write_bytes(pack(">2i2B", 0x801, 2, 7, 3))
            >>> cp.list_digits(root).batch(2).collate_digits()[0]["label"]
            tensor([7, 3])
        """
        return self._add(CollateDigits())

    def parse_records(self, fn: Callable[[bytes], Any]) -> "Pipe[Any]":
        """Parse each `cp.Record` into a dict, adding `read_ranges` first if the pipe has none.

        Args:
            fn: Takes a record's bytes. A dict that it returns is merged into the sample, and any other
                result is stored under `data`.

        Returns:
            A pipe of dicts with `label`, `index`, `valid` and the parsed values. Lists of records become
            lists of dicts.

        Raises:
            UsageError: `fn` is not callable or, during iteration, an item is not a record.
            DatasetError: During iteration, a record is damaged.

        Example:
            >>> from tfrecord import TFRecordWriter, example_pb2
            >>> writer = TFRecordWriter("legs.tfrecord")
            >>> writer.write({"legs": (6, "int")})
            >>> writer.close()
            >>> sample = cp.list_tfrecords("legs.tfrecord").parse_records(example_pb2.Example.FromString)[0]
            >>> sample["label"], sample["data"].features.feature["legs"].int64_list.value
            (0, [6])
        """
        return (self if self._stage.facts.read_ahead else self.read_ranges())._add(ParseRecords(fn))

    def _add(self, stage: Stage) -> "Pipe[Any]":
        return self._ending_in(stage.after(self._stage))

    def _ending_in(self, stage: Stage) -> "Pipe[Any]":
        pipe: Pipe[Any] = Pipe(self)
        pipe._stage = stage
        return pipe

    def _require_one_split(self) -> None:
        require_one_split(self._stage)

    def _refuse_schedule(self, method: str, advice: str) -> None:
        if scheduled_mix_in(self._stage):
            raise UsageError(f"{method} would shuffle a scheduled mix across its weight changes: {advice}")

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
            raise UsageError(f"{method} needs undecoded examples: call it before decode_clips(){advice}")
        if self._stage.facts.batched:
            raise UsageError(f"{method} needs single examples, not batches: call it before batching")


def _chained(method: str, source: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(Pipe(source), method)(*args, **kwargs)


# Register these methods on all IterDataPipes, so that a chain can continue from any other DataPipe. The
# registry is global, and torch already defines map, filter and batch.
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
