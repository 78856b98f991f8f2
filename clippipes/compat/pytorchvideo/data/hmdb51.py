"""HMDB51, from its folder of split lists."""

import os
from collections.abc import Callable
from itertools import compress
from typing import Any

from torch.utils.data import RandomSampler

from clippipes.compat.pytorchvideo.data.clip_sampling import ClipSampler
from clippipes.compat.pytorchvideo.data.labeled_video_dataset import LabeledVideoDataset, Transform
from clippipes.compat.pytorchvideo.data.labeled_video_paths import Options
from clippipes.errors import DatasetError
from clippipes.labels.annotations import read_annotations
from clippipes.labels.rows import Notes, Query
from clippipes.storage import urls
from clippipes.storage.store import Storage


def Hmdb51(
    data_path: urls.StrPath,
    clip_sampler: ClipSampler,
    video_sampler: Callable[..., Any] = RandomSampler,
    transform: Transform | None = None,
    video_path_prefix: urls.StrPath = "",
    split_id: int = 1,
    split_type: str = "train",
    decode_audio: bool = True,
    decoder: str = "pyav",
    *,
    storage_options: Options = None,
) -> LabeledVideoDataset:
    """`data_path` holds the lists, and `video_path_prefix` the class folders.

    `label` is the class's name, and `meta_tags` the five tags in the file's name.
    """
    url, notes = urls.normalize(data_path), Notes()
    rows = read_annotations(url, "hmdb51", Query(Storage(storage_options), split_type, split_id, None), notes)
    notes.report()
    assert rows.wanted is not None
    root = os.fspath(video_path_prefix) or "."
    videos = [
        (urls.join(root, f"{label}/{name}"), {"label": label, "meta_tags": name.split("_")[-6:-1]})
        for name, label in compress(
            zip(rows.keys.to_pylist(), rows.labels.to_pylist(), strict=True), rows.wanted
        )
    ]
    if not videos:
        raise DatasetError(f"{url}: split {split_id} has no {split_type} videos; check the lists")
    return LabeledVideoDataset(
        videos, clip_sampler, video_sampler, transform, decode_audio, decoder, storage_options=storage_options
    )
