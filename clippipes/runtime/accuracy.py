"""Top-1 and top-5 accuracy over views and ranks, with a check that the whole dataset was scored."""

import base64
import zlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from clippipes.core.stage import sequence_of
from clippipes.errors import DatasetError, UsageError
from clippipes.pipes.pipe import Pipe
from clippipes.runtime.loader import Loader
from clippipes.storage.local import digest


@dataclass(frozen=True, kw_only=True)
class Scores:
    """The result of `Accuracy.compute`. Accuracies range from 0 to 1.

    Attributes:
        clip_top1: Top-1 accuracy over all views, each scored separately.
        clip_top5: Top-5 accuracy over all views.
        video_top1: Top-1 accuracy over videos, each scored by the mean of its views' softmax.
        video_top5: Top-5 accuracy over videos.
        videos: The number of videos scored.
        failed: The number of unreadable videos, which count towards no accuracy.
    """

    clip_top1: float
    clip_top5: float
    video_top1: float
    video_top5: float
    videos: int
    failed: int


class Accuracy:
    """Top-1 and top-5 accuracy of one evaluation pass, over all views and ranks.

    Create a new `Accuracy` for each pass. Given the same logits, the result is identical for any number of
    ranks and any batch size. Ties go to the lowest class number, and a prediction with a NaN counts as wrong.

    Args:
        pipe: The evaluation pipe, or its `Loader`. Results are combined over the pipe's ranks or `group`.
        timeout_seconds: How long `compute` waits for the other ranks.

    Raises:
        UsageError: An argument is invalid, or the pipe's number of samples is unknown.

    Example:
        >>> val = cp.recipes.kinetics_eval("videos", sampler=cp.FrameNumbers([0]), spatial=cp.CenterCrop(32))
        >>> accuracy = cp.Accuracy(val)
        >>> for batch in val:
        ...     accuracy.update(torch.eye(3)[batch["label"]], batch)  # A perfect model.
        >>> accuracy.compute()
        Scores(clip_top1=1.0, clip_top5=1.0, video_top1=1.0, video_top5=1.0, videos=12, failed=0)
    """

    def __init__(self, pipe: Pipe[Any] | Loader[Any], /, *, timeout_seconds: float = 300.0) -> None:
        if not isinstance(pipe, Pipe | Loader):
            raise UsageError(f"Accuracy takes the evaluation pipe or its Loader, not a {type(pipe).__name__}")
        if not (isinstance(timeout_seconds, int | float) and timeout_seconds >= 0):
            raise UsageError(f"timeout_seconds={timeout_seconds!r} is not valid: pass 0 or more")
        stage = (pipe.pipe if isinstance(pipe, Loader) else pipe)._stage
        self._videos = stage.epoch_samples()
        if self._videos is None:
            raise UsageError(
                "Accuracy needs to know the dataset's size: start the pipe from a listing or a list"
            )
        self._stage, self._timeout = stage, timeout_seconds
        self._counts: Counter[str] = Counter()
        self._seen: set[int] = set()
        self._scores: Scores | None = None

    def update(self, logits: torch.Tensor, batch: Mapping[str, Any]) -> None:
        """Score one batch, ignoring its padding.

        Args:
            logits: Of shape `(B, V, C)` for V views and C classes, `(B * V, C)` with each video's views
                consecutive, or `(B, C)`.
            batch: The whole batch, including `video_index` (or `index`), `label` and `valid`.

        Raises:
            UsageError: The logits do not fit the batch or the pipe's class names, a key is missing, a label
                is out of range or multi-label, or a stand-in replaced a bad file.
            DatasetError: A video was already scored.

        Example:
            >>> accuracy = cp.Accuracy(cp.Pipe(range(1)))
            >>> batch = {"index": torch.tensor([0]), "label": torch.tensor([1])}
            >>> two_views = torch.tensor([[[0.0, 9.0], [1.0, 0.0]]])
            >>> accuracy.update(two_views, batch | {"valid": torch.tensor([True])})
            >>> accuracy.compute().clip_top1, accuracy.compute().video_top1
            (0.5, 1.0)
        """
        key = "video_index" if "video_index" in batch else "index"
        if not {key, "label", "valid"} <= batch.keys():
            raise UsageError("update needs the batch's video_index, label and valid: pass the whole batch")
        if batch["label"].ndim != 1:
            raise UsageError("top-k accuracy needs one label for each video, but this batch has several")
        indices, labels, valid = (batch[name].tolist() for name in (key, "label", "valid"))
        failed = batch["failed"].tolist() if "failed" in batch else [False] * len(labels)
        logits, classes = _by_video(logits, len(labels)), self._stage.facts.classes or []
        if logits.shape[2] != len(classes) and not all(map(str.isdecimal, classes)):
            raise UsageError(
                f"the logits have {logits.shape[2]} classes, but the pipe has {len(classes)}, so their "
                "numbers may differ: pass the model's class names as classes= to the recipe or list_videos"
            )
        rows = zip(logits, indices, labels, valid, failed, strict=True)
        self._scores = None
        for views, index, label, is_valid, has_failed in rows:
            if is_valid and has_failed:
                raise UsageError(
                    "a stand-in replaced a bad file in this batch: evaluate with on_error='mark'"
                )
            if not is_valid and not has_failed:
                continue
            if index in self._seen:
                raise DatasetError(
                    f"video {index} was scored twice. Make a new Accuracy for each pass, and keep a video's "
                    "clips in one sample, as kinetics_eval and sample_clips(as_views=True) do"
                )
            self._counts.update({"failed": 1} if has_failed else _hits(views, label, index))
            self._seen.add(index)

    def compute(self) -> Scores:
        """Combine the results of all ranks, and check that every video was counted exactly once.

        Every rank must call this method. To evaluate on one rank only, build the pipe with `world_size=1`.
        Ranks communicate through the process group's key-value store, with no collective. Outside torchrun,
        rank 0 hosts that store, so it must outlive the evaluation of any group that it is not in.

        Returns:
            The `Scores`, which are the same on every rank.

        Raises:
            DatasetError: `videos + failed` is not the dataset's size, several ranks scored the same video,
                no video was readable, or a rank did not call `compute` within `timeout_seconds`.

        Example:
            >>> cp.Accuracy(cp.list_videos("videos")).compute()
            Traceback (most recent call last):
            clippipes.errors.DatasetError: 0 videos counted and 0 failed, but the dataset has 12. ...
        """
        if self._scores is None:
            counts = self._gathered()
            videos, failed, clips = counts["videos"], counts["failed"], counts["clips"]
            if videos + failed != self._videos:
                raise DatasetError(
                    f"{videos} videos counted and {failed} failed, but the dataset has "
                    f"{self._videos}. Run the whole pass on every rank of the process group, with "
                    "tail='pad' and on_error='mark', or build the pipe with world_size=1"
                )
            if not videos:
                raise DatasetError(f"none of the {failed} videos could be read: run `clippipes check`")
            self._scores = Scores(
                clip_top1=counts["clip_top1"] / clips,
                clip_top5=counts["clip_top5"] / clips,
                video_top1=counts["video_top1"] / videos,
                video_top5=counts["video_top5"] / videos,
                videos=videos,
                failed=failed,
            )
        return self._scores

    def _gathered(self) -> Counter[str]:
        ranks, world_size = self._stage.facts.ranks, self._stage.facts.world_size
        if ranks is None or world_size == 1:
            return self._counts
        topic = f"accuracy/{digest(sequence_of(self._stage))}"
        mine = {"counts": self._counts, "seen": _pack(self._seen)}
        posts = ranks.exchange(topic, mine, self._timeout, withdraw=True)
        if posts is None:
            return self._counts
        if len(posts) < world_size:
            raise DatasetError(
                f"only {len(posts)} of {world_size} ranks called compute() within "
                f"timeout_seconds={self._timeout:g} and before rank 0 exited; this rank saw "
                f"{len(self._seen)} of {self._videos} videos. Evaluate on every rank, or "
                "build the pipe with world_size=1"
            )
        seen = np.concatenate([_unpack(post["seen"]) for post in posts.values()])
        if twice := len(seen) - len(np.unique(seen)):
            raise DatasetError(
                f"{twice} videos were scored on more than one rank: give every rank the same epoch"
            )
        return sum((Counter(post["counts"]) for post in posts.values()), Counter())


def _by_video(logits: torch.Tensor, videos: int) -> torch.Tensor:
    """Return the logits as (B, V, C), in float64 on the CPU."""
    shape = tuple(logits.shape)
    if 0 in shape or not (
        (len(shape) == 3 and shape[0] == videos) or (len(shape) == 2 and shape[0] % videos == 0)
    ):
        raise UsageError(
            f"logits of shape {shape} do not fit a batch of {videos}: pass (B, V, C), (B * V, C) or (B, C)"
        )
    return logits.detach().cpu().double().reshape(videos, -1, shape[-1])


def _hits(views: torch.Tensor, label: int, index: int) -> dict[str, int]:
    """Return one video's counts. Each video is scored alone, so that rounding cannot depend on its batch."""
    classes = views.shape[1]
    if not 0 <= label < classes:
        raise UsageError(
            f"video {index} has label {label}, but the logits have {classes} classes: "
            "evaluate only labelled videos, and pass the model's class names as classes="
        )
    scores = torch.cat([views, views.softmax(1).mean(0, keepdim=True)])
    own = scores[:, label, None]
    ahead = (scores[:, :label] >= own).sum(1) + (scores[:, label:] > own).sum(1)
    counts = {"videos": 1, "clips": len(views)}
    for k in (1, 5):
        *clips, video = ((ahead < k) & ~scores.isnan().any(1)).tolist()
        counts |= {f"clip_top{k}": sum(clips), f"video_top{k}": int(video)}
    return counts


def _pack(indices: set[int]) -> str:
    """Encode indices as text. A rank's indices are evenly spaced, so their differences compress well."""
    gaps = np.diff(np.array([0, *sorted(indices)], "<i8"))
    return base64.b64encode(zlib.compress(gaps.tobytes())).decode()


def _unpack(text: str) -> Any:
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), "<i8").cumsum()
