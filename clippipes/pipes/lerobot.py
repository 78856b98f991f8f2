"""`LeRobot`: a robot dataset's metadata, which starts a pipe of the dataset's steps."""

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
    """A dataset in LeRobot's format v2.1 or v3.0, which `recipes.lerobot` accepts as a source.

    The constructor reads only the `meta/` folder.

    Args:
        source: The dataset's folder at any URL, such as "hf://datasets/lerobot/pusht".
        episodes: The numbers of the episodes to select. None selects the whole split.
        split: One of the dataset's own splits, or "all". A dataset with several splits needs `split` or
            `episodes`.
        storage_options, cache: As in `list_videos`.

    Attributes:
        fps: Steps per second.
        features: Each key's `dtype`, `shape` and `names`, as in `meta/info.json`.
        cameras: The keys of the video and image features.
        depth_cameras: The cameras that record depth.
        tasks: The text for each `task_index`.

    Raises:
        MissingFileError: `source` has no `meta/info.json`.
        DatasetError: The metadata is malformed or has another version, or `split` is unknown or required.
        UsageError: `episodes` is invalid, or names an unknown episode.

    Example:
        >>> from clippipes.testing import write_lerobot
        >>> dataset = cp.LeRobot(write_lerobot("robot_meta"))
        >>> dataset.episodes, dataset.cameras
        ([0, 1, 2, 3], ['observation.images.top', 'observation.images.wrist'])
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
        """The numbers of the selected episodes, in ascending order."""
        return list(self._meta.numbers[self._places].tolist())

    @property
    def stats(self) -> Statistics:
        """Each feature's `min`, `max`, `mean`, `std`, `count` and any quantiles, as numpy arrays.

        As in LeRobot, they cover all the dataset's episodes, whichever are selected.
        """
        self._stats = self._stats or read_statistics(self._storage, self._meta)
        return deepcopy(self._stats)

    @staticmethod
    def merged_stats(datasets: Iterable["LeRobot"]) -> Statistics:
        """Compute `stats` over the steps of several datasets together.

        Every step counts equally, whatever a mix's weights are. Quantiles are approximated by the mean of
        the datasets' quantiles, weighted by their counts.

        Args:
            datasets: The datasets to merge.

        Returns:
            Statistics in the form of `stats`, for the features that all the datasets have.

        Raises:
            UsageError: A feature's shape differs between the datasets.

        Example:
            >>> from clippipes.testing import write_lerobot
            >>> dataset = cp.LeRobot(write_lerobot("robot_stats", lengths=[5]))
            >>> cp.LeRobot.merged_stats([dataset, dataset])["action"]["count"]
            array([10])
        """
        try:
            return merged([dataset.stats for dataset in datasets])
        except (ValueError, LookupError):
            raise UsageError(
                "the datasets' features differ in shape, so their stats cannot be merged: pass datasets "
                "from one kind of robot"
            ) from None

    def with_episodes(self, episodes: Iterable[int]) -> "LeRobot":
        """Select a subset of the episodes.

        Args:
            episodes: Episode numbers, from those that are currently selected.

        Returns:
            A copy of the dataset with only those episodes.

        Raises:
            UsageError: `episodes` is empty, or contains anything but a selected episode's number.

        Example:
            >>> from clippipes.testing import write_lerobot
            >>> cp.LeRobot(write_lerobot("robot_subset")).with_episodes([3, 1]).episodes
            [1, 3]
        """
        numbers = np.asarray(list(episodes)).tolist() if isinstance(episodes, Iterable) else []
        if not numbers or not all(isinstance(n, Integral) and not isinstance(n, bool) for n in numbers):
            raise UsageError(f"episodes={episodes!r} is not valid: pass episode numbers, such as [0, 1, 2]")
        if unknown := sorted(set(numbers).difference(self.episodes)):
            raise UsageError(f"{self!r} has no episode {unknown[0]}: choose among {examples(self.episodes)}")
        part = copy(self)
        part._places = np.flatnonzero(np.isin(self._meta.numbers, numbers))
        return part

    def split(self, sizes: Sequence[float], *, seed: int = 0) -> "list[LeRobot]":
        """Split into disjoint random sets of whole episodes.

        Args:
            sizes: Fractions that sum to 1, or counts that sum to the number of episodes.
            seed: Determines each episode's part.

        Returns:
            A dataset for each size.

        Raises:
            UsageError: `sizes` is invalid, or leaves a part empty.

        Example:
            >>> from clippipes.testing import write_lerobot
            >>> dataset = cp.LeRobot(write_lerobot("robot_split"))
            >>> [len(part.episodes) for part in dataset.split([0.75, 0.25])]
            [3, 1]
        """
        parts = [list(part) for part in Pipe(self.episodes).split(sizes, seed=seed)]
        if not all(parts):
            raise UsageError(
                f"sizes={sizes!r} leaves a part of {self!r} with no episode: make that part larger"
            )
        return [self.with_episodes(part) for part in parts]

    def steps(
        self,
        delta_timestamps: Mapping[str, Sequence[float]] | None = None,
        *,
        cameras: Sequence[str] | None = None,
        drop_last_steps: int = 0,
        seed: int = 0,
    ) -> Pipe[Clip]:
        """Plan a clip for each step, as the start of a custom pipe.

        Args:
            delta_timestamps: Maps a key to the time offsets to read, in seconds from the step and in
                multiples of `1 / fps`. Offsets are clamped to the episode, and `KEY_is_pad` marks the
                clamped ones. Other keys are read at the step itself.
            cameras: The cameras to read. None reads all, and `[]` reads no video.
            drop_last_steps: The number of steps to omit at each episode's end. Offsets can still reach them.
            seed: Determines random crops and augmentations, and seeds the transform.

        Returns:
            A pipe of `cp.Clip`, in order. Each camera is a stream, and the other features are in `extras`.

        Raises:
            UsageError: A camera or key is unknown, an offset is not a multiple of `1 / fps`, or another
                argument is invalid.

        Example:
            >>> from clippipes.testing import write_lerobot
            >>> steps = cp.LeRobot(write_lerobot("robot_steps")).steps({"action": [-1 / 30, 0]})
            >>> len(steps), steps[0].extras["action_is_pad"]
            (42, tensor([ True, False]))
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
        """Convert a depth camera's stored values to millimetres.

        Args:
            camera: One of `depth_cameras`.
            values: The camera's frames, decoded with `pixels="raw"`.

        Returns:
            A float32 tensor with the shape and device of `values`.

        Raises:
            UsageError: `camera` is not a depth camera.

        Example:
            >>> import json, pathlib, clippipes.testing
            >>> root = clippipes.testing.write_lerobot("robot_depth", cameras=["depth"])
            >>> info = json.loads((path := pathlib.Path(root, "meta/info.json")).read_text())
            >>> depth = {"is_depth_map": True, "depth_min": 0, "depth_max": 2, "shift": 0, "use_log": False}
            >>> info["features"]["depth"]["info"] = {f"video.{key}": value for key, value in depth.items()}
            >>> _ = path.write_text(json.dumps(info))
            >>> cp.LeRobot(root).millimetres("depth", torch.tensor([0, 4095]))
            tensor([   0., 2000.])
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
                f"{self._meta.root} has the splits {list(splits)}: pass one as split=, or pass "
                "split='all' or episodes="
            )
        with as_lerobot_wrote(urls.join(self._meta.root, INFO)):
            first, stop = map(int, splits[split].split(":"))
        return np.flatnonzero((numbers >= first) & (numbers < stop))

    def _offsets(self, delta_timestamps: Any) -> dict[str, Ints]:
        check_type("delta_timestamps", delta_timestamps, Mapping, "a dict, such as {'action': [0, 0.1]}")
        offsets = {}
        for key, given in delta_timestamps.items():
            if key not in self.features:
                raise UsageError(
                    f"delta_timestamps has the unknown key {key!r}: choose among {list(self.features)}"
                )
            seconds = given.tolist() if hasattr(given, "tolist") else given
            seconds = list(seconds) if np.iterable(seconds) else []
            steps = np.array([float(s) if is_number(s) else np.nan for s in seconds]) * self.fps
            if not seconds or not (abs(steps - steps.round()) <= _TOLERANCE_SECONDS * self.fps).all():
                raise UsageError(
                    f"delta_timestamps has {given!r} for {key!r}: pass a list of multiples of "
                    f"1 / {self.fps} seconds"
                )
            offsets[key] = steps.round().astype(np.int64)
        return offsets
