"""An iterable dataset of clips, one video after another."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

import torch
from torch.utils.data import IterableDataset, RandomSampler, get_worker_info

from clippipes.compat.pytorchvideo.data.clip_sampling import ClipSampler
from clippipes.compat.pytorchvideo.data.encoded_video import DECODERS, EncodedVideo, LoadError
from clippipes.compat.pytorchvideo.data.frame_video import FrameVideo
from clippipes.compat.pytorchvideo.data.labeled_video_paths import LabeledVideoPaths, Options
from clippipes.compat.pytorchvideo.data.utils import MultiProcessSampler
from clippipes.containers.members import is_video
from clippipes.core.shared_ints import SharedInts
from clippipes.errors import BAD_FILE, check_choice, warn
from clippipes.storage import urls
from clippipes.storage.listing import is_folder
from clippipes.storage.store import Storage

Sample = dict[str, Any]
Transform = Callable[[Sample], Any]

_MOST_FAILURES_IN_A_ROW = 10


class _Generator(torch.Generator):
    """Pickles its state as a list. torch would send a spawned worker a tensor that is freed too soon."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _generator_in, (self.get_state().tolist(),)


def _generator_in(state: list[int]) -> torch.Generator:
    return _Generator().set_state(torch.tensor(state, dtype=torch.uint8))


class _SharedSetEpoch:
    """Takes the place of a sampler's `set_epoch`, so that the call reaches persistent workers."""

    def __init__(self, sampler: Any) -> None:
        self._sampler, self._epoch = sampler, SharedInts()  # The epoch, and whether it has been set.

    def __call__(self, epoch: int) -> None:
        self._epoch.set(epoch, True)
        self.apply()

    def apply(self) -> None:
        epoch, is_set = self._epoch.get()
        if is_set:
            type(self._sampler).set_epoch(self._sampler, epoch)


class LabeledVideoDataset(IterableDataset[Any]):
    """Samples with `video`, `video_name`, `video_index`, `clip_index`, `aug_index`, and the video's own keys.

    `labeled_video_paths` holds (path, dict) pairs. `audio` is present where there is sound. A sample that
    `transform` turns into None is left out. A bad video is skipped with a warning, and ten in a row raise.
    """

    def __init__(
        self,
        labeled_video_paths: Any,
        clip_sampler: ClipSampler,
        video_sampler: Callable[..., Any] = RandomSampler,
        transform: Transform | None = None,
        decode_audio: bool = True,
        decoder: str = "pyav",
        *,
        storage_options: Options = None,
    ) -> None:
        check_choice("decoder", decoder, DECODERS)
        self._labeled_videos, self._clip_sampler, self._transform = (
            labeled_video_paths,
            clip_sampler,
            transform,
        )
        self._decode_audio, self._storage_options = decode_audio, storage_options
        self._generator, self._workers_seed = _Generator(), -1
        shuffling = {"generator": self._generator} if video_sampler is RandomSampler else {}
        self._video_sampler = video_sampler(labeled_video_paths, **shuffling)
        if hasattr(type(self._video_sampler), "set_epoch"):
            self._video_sampler.set_epoch = _SharedSetEpoch(self._video_sampler)
        self._samples: Iterator[Any] | None = None

    @property
    def video_sampler(self) -> Any:
        """The sampler itself, for `set_epoch` on a `DistributedSampler`."""
        return self._video_sampler

    @property
    def num_videos(self) -> int:
        """This rank's."""
        return len(self._video_sampler)

    def __iter__(self) -> Self:
        """Start a pass. The dataset is its own iterator, so that `next(dataset)` works."""
        self._samples = None
        return self

    def __next__(self) -> Any:
        if self._samples is None:
            self._samples = self._pass()
        return next(self._samples)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_samples": None}

    def _own_videos(self) -> Iterable[int]:
        worker = get_worker_info()
        if worker is None:
            return map(int, self._video_sampler)
        if isinstance(set_epoch := getattr(self._video_sampler, "set_epoch", None), _SharedSetEpoch):
            set_epoch.apply()
        # The workers must shuffle alike. A persistent one keeps its seed, so its generator runs on instead.
        if (seed := worker.seed - worker.id) != self._workers_seed:
            self._workers_seed = seed
            self._generator.manual_seed(seed)
        return map(int, MultiProcessSampler(self._video_sampler))

    def _pass(self) -> Iterator[Any]:
        failures = 0
        for index in self._own_videos():
            samples = self._samples_of(index)
            while True:
                try:  # Only reading is guarded: an error in the transform is no fault of the video.
                    sample = next(samples, None)
                except BAD_FILE as error:
                    if (failures := failures + 1) == _MOST_FAILURES_IN_A_ROW:
                        raise LoadError(
                            f"{failures} videos in a row could not be read; check the paths and prefix. The "
                            f"last error: {error}"
                        ) from None
                    warn(f"skipping {error}")
                    break
                if sample is None:
                    break
                failures = 0
                if (result := sample if self._transform is None else self._transform(sample)) is not None:
                    yield result

    def _samples_of(self, index: int) -> Iterator[Sample]:
        path, info = self._labeled_videos[index]
        info = info if isinstance(info, Mapping) else {} if info is None else {"label": info}
        video: Any
        url, options = urls.normalize(path), self._storage_options
        if not is_video(url) and is_folder(Storage(options), url):
            video = FrameVideo.from_directory(url, storage_options=options)
        else:
            video = EncodedVideo.from_path(path, self._decode_audio, storage_options=options)
        self._clip_sampler.reset()
        end: Any = 0.0
        while True:
            chosen: Any = self._clip_sampler(end, video.duration, info)  # type: ignore[arg-type]
            start, end, clip_index, aug_index, is_last = chosen
            several = isinstance(start, list)
            spans = list(zip(start, end, strict=True)) if several else [(start, end)]
            clips = [video.get_clip(*span) for span in spans]
            for (first, last), clip in zip(spans, clips, strict=True):
                if clip is None or clip["video"] is None:
                    message = f"no frame has a timestamp between {float(first):g} and {float(last):g} s"
                    raise LoadError(f"{path!s}: {message}")
            pixels, sound = (
                [clip[key] for clip in clips] if several else clips[0][key] for key in ("video", "audio")
            )
            yield {
                "video": pixels,
                "video_name": video.name,
                "video_index": index,
                "clip_index": clip_index,
                "aug_index": aug_index,
                **info,
                **({} if sound is None else {"audio": sound}),
            }
            if is_last[-1] if several else is_last:
                return


def labeled_video_dataset(
    data_path: urls.StrPath,
    clip_sampler: ClipSampler,
    video_sampler: Callable[..., Any] = RandomSampler,
    transform: Transform | None = None,
    video_path_prefix: urls.StrPath = "",
    decode_audio: bool = True,
    decoder: str = "pyav",
    *,
    storage_options: Options = None,
) -> LabeledVideoDataset:
    """The dataset in class folders, or in a list of `<path> <label>` lines."""
    paths = LabeledVideoPaths.from_path(data_path, storage_options=storage_options)
    paths.path_prefix = video_path_prefix
    return LabeledVideoDataset(
        paths, clip_sampler, video_sampler, transform, decode_audio, decoder, storage_options=storage_options
    )
