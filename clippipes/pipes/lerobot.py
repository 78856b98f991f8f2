"""`LeRobot`: a robot dataset's metadata, and the start of a pipe of its steps."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy, deepcopy
from numbers import Integral
from typing import Any

import numpy as np
import torch

from clippipes.clips.clip import Clip
from clippipes.errors import DatasetError, UsageError, check_int, check_type, is_number
from clippipes.labels.rows import examples
from clippipes.masking import redact
from clippipes.pipes.pipe import Pipe
from clippipes.sampling.clips import AroundFrames
from clippipes.sampling.hashing import Ints
from clippipes.sources.lerobot.episodes import EpisodeReader
from clippipes.sources.lerobot.meta import INFO, as_lerobot_wrote, read_meta
from clippipes.sources.lerobot.values import Statistics, merged, millimetres, read_statistics
from clippipes.sources.videos.finding import source_url
from clippipes.stages.list_steps import Episodes, Steps
from clippipes.storage import urls
from clippipes.storage.cache import DiskCache
from clippipes.storage.store import Storage

_TOLERANCE_SECONDS = 1e-4


class LeRobot:
    """A dataset in LeRobot's format v2.1 or v3.0. Only its `meta/` folder is read now.

    Args:
        source: Its folder, on any URL, such as "hf://datasets/lerobot/pusht".
        episodes: The numbers of those to take.
        split: Or one of its `splits`, or "all". One of the two is needed where it has several.
        storage_options: For fsspec.
        cache: A local folder or `DiskCache` that keeps remote bytes.

    Attributes:
        fps: Steps a second.
        features: Each key's `dtype`, `shape` and `names`, as in `meta/info.json`.
        cameras: The keys of the videos and images.
        depth_cameras: Those of them that hold depth.
        tasks: The text for each `task_index`.
    """

    def __init__(
        self,
        source: urls.StrPath,
        *,
        episodes: Iterable[int] | None = None,
        split: str | None = None,
        storage_options: Mapping[str, Any] | None = None,
        cache: DiskCache | urls.StrPath | None = None,
    ) -> None:
        self._storage = Storage(storage_options, cache)
        self._meta = meta = read_meta(self._storage, source_url(source))
        self.fps: float = meta.info["fps"]
        self.features, self.tasks, self.cameras = deepcopy(meta.features), dict(meta.tasks), meta.cameras
        self.depth_cameras = list(filter(meta.is_depth, meta.cameras))
        self._places = np.arange(len(meta.numbers))
        self._stats: Statistics = {}
        self._depths: dict[str, torch.Tensor] = {}
        if episodes is None or split is not None:
            self._places = self._of_split(split)
        if episodes is not None:
            self._places = self.with_episodes(episodes)._places

    @property
    def episodes(self) -> list[int]:
        """The numbers of the chosen episodes, rising."""
        return list(self._meta.numbers[self._places].tolist())

    @property
    def stats(self) -> Statistics:
        """Each feature's min, max, mean, std, count and any quantiles, over all the dataset's episodes."""
        self._stats = self._stats or read_statistics(self._storage, self._meta)
        return deepcopy(self._stats)

    @staticmethod
    def merged_stats(datasets: Iterable["LeRobot"]) -> Statistics:
        """The `stats` of several datasets' steps together. A quantile is the weighted mean of theirs."""
        try:
            return merged([dataset.stats for dataset in datasets])
        except (ValueError, LookupError):
            raise UsageError(
                "the datasets' features differ in shape, so their stats cannot be merged"
            ) from None

    def with_episodes(self, episodes: Iterable[int]) -> "LeRobot":
        """This dataset with only some of its chosen episodes.

        Args:
            episodes: Their numbers.
        """
        numbers = np.asarray(list(episodes)).tolist() if isinstance(episodes, Iterable) else []
        if not numbers or not all(isinstance(n, Integral) and not isinstance(n, bool) for n in numbers):
            raise UsageError(f"episodes={episodes!r} is not valid: pass their numbers, such as [0, 1, 2]")
        if unknown := sorted(set(numbers).difference(self.episodes)):
            raise UsageError(f"{self!r} has no episode {unknown[0]}: choose among {examples(self.episodes)}")
        part = copy(self)
        part._places = np.flatnonzero(np.isin(self._meta.numbers, numbers))
        return part

    def split(self, sizes: Sequence[float], *, seed: int = 0) -> "list[LeRobot]":
        """Disjoint random sets of whole episodes.

        Args:
            sizes: Fractions that add up to 1, or numbers of episodes.
            seed: Decides which episode goes where.
        """
        parts = [list(part) for part in Pipe(self.episodes).split(sizes, seed=seed)]
        if not all(parts):
            raise UsageError(f"sizes={sizes!r} leave a part of {self!r} with no episode: pass larger ones")
        return [self.with_episodes(part) for part in parts]

    def steps(
        self,
        delta_timestamps: Mapping[str, Sequence[float]] | None = None,
        *,
        cameras: Sequence[str] | None = None,
        drop_last_steps: int = 0,
        seed: int = 0,
    ) -> Pipe[Clip]:
        """A planned clip for each step, in order, with a stream for each camera and the rest as `extras`.

        Args:
            delta_timestamps: For some keys, the seconds from the step to take, as multiples of 1 / `fps`.
                They are clamped to the episode, and `KEY_is_pad` marks those that were.
            cameras: Those to read. By default, all.
            drop_last_steps: Leave out this many at each episode's end. Offsets still reach them.
            seed: Decides random crops, and seeds the transform.
        """
        check_int("drop_last_steps", drop_last_steps, 0)
        check_type("cameras", cameras, list | tuple | None, f"a list of some of {self.cameras}")
        cameras = self.cameras if cameras is None else list(dict.fromkeys(cameras))
        if unknown := [camera for camera in cameras if camera not in self.cameras]:
            raise UsageError(f"{self!r} has no camera {unknown[0]!r}: choose among {self.cameras}")
        offsets = self._offsets(delta_timestamps or {})
        offsets = {key: own for key, own in offsets.items() if key in cameras or key not in self.cameras}
        samplers = {camera: AroundFrames(list(offsets.get(camera, [0]))) for camera in cameras}
        episodes = Episodes(EpisodeReader(self._storage, self._meta, cameras), self._places).after()
        steps = Steps(samplers or AroundFrames([0]), seed, False, offsets, drop_last_steps)
        return Pipe(steps.after(episodes))

    def millimetres(self, camera: str, values: torch.Tensor) -> torch.Tensor:
        """Depth as float32.

        Args:
            camera: One of `depth_cameras`.
            values: Its frames, decoded with `pixels="raw"`.
        """
        if camera not in self.depth_cameras:
            raise UsageError(f"{self!r} has no depth camera {camera!r}: choose among {self.depth_cameras}")
        if camera not in self._depths:
            self._depths[camera] = millimetres(self._meta, camera)
        return self._depths[camera].to(values.device)[values]

    def __repr__(self) -> str:
        return f"LeRobot({redact(self._meta.root)!r}, episodes={len(self._places)})"

    def _of_split(self, split: str | None) -> Ints:
        numbers, splits = self._meta.numbers, self._meta.info.get("splits") or {}
        if split == "all" or (split is None and len(splits) < 2):
            return self._places
        if not isinstance(split, str) or split not in splits:
            raise DatasetError(
                f"{self._meta.root} has the splits {list(splits)}: pass one as split=, or 'all', or episodes="
            )
        with as_lerobot_wrote(urls.join(self._meta.root, INFO)):
            first, stop = map(int, splits[split].split(":"))
        return np.flatnonzero((numbers >= first) & (numbers < stop))

    def _offsets(self, delta_timestamps: Any) -> dict[str, Ints]:
        check_type("delta_timestamps", delta_timestamps, Mapping, "a dict, such as {'action': [0, 0.1]}")
        offsets = {}
        for key, given in delta_timestamps.items():
            if key not in self.features:
                raise UsageError(f"delta_timestamps names {key!r}: choose among {list(self.features)}")
            seconds = given.tolist() if hasattr(given, "tolist") else given
            seconds = list(seconds) if np.iterable(seconds) else []
            steps = np.array([float(s) if is_number(s) else np.nan for s in seconds]) * self.fps
            if not seconds or not (abs(steps - steps.round()) <= _TOLERANCE_SECONDS * self.fps).all():
                raise UsageError(
                    f"delta_timestamps has {given!r} for {key!r}: pass multiples of 1 / {self.fps} s"
                )
            offsets[key] = steps.round().astype(np.int64)
        return offsets
