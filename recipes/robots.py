"""Steps of robot episodes, batched in the form that LeRobot's policies expect."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import torch

import clippipes as cp


def lerobot(
    source: Any,
    *,
    batch_size: int = 64,
    delta_timestamps: Mapping[str, Sequence[float]] | None = None,
    episodes: Sequence[int] | None = None,
    size: int | tuple[int, int] | None = None,
    cameras: Sequence[str] | None = None,
    drop_last_steps: int = 0,
    weights: Sequence[float] | None = None,
    shuffle: bool = True,
    spatial: Any = None,
    augment: Any = None,
    transform: Callable[[torch.Tensor], torch.Tensor] | None = None,
    pixels: Mapping[str, Any] | None = None,
    split: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    cache: Any = None,
    seed: int = 0,
    tail: Literal["drop", "pad", "keep"] = "drop",
    on_error: Literal["raise", "skip", "replace", "mark"] = "replace",
    max_failures: int | None = None,
    threads: int | None = None,
    hwaccel: str | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    group: Any = None,
) -> cp.Pipe[dict[str, Any]]:
    """Build a sharded pipe of robot steps, batched with the keys, shapes and values of `LeRobotDataset`.

    Args:
        source: A dataset's folder at any URL or a `cp.LeRobot`, or a list of those to mix. Mixed datasets
            need the same `cameras`, and batches keep the features that all have. Those features must have
            the same shape, and must not name the same components in a different order.
        batch_size: The steps in a batch, on each rank.
        delta_timestamps, cameras, drop_last_steps: As in `LeRobot.steps`.
        episodes, split, storage_options, cache: As in `cp.LeRobot`.
        size: Each camera's short side, or (height, width). None keeps the stored size.
        weights: Each dataset's share of an epoch, as in `cp.mix`. None yields every step once.
        shuffle: False keeps the steps in order. For evaluation, also pass `tail="pad", on_error="mark"`, and
            count only the steps that are `valid`.
        spatial: Replaces `size` with one spatial option for all cameras, or a dict with one for each.
        augment: Augmentations, drawn independently for each colour camera, or a dict of them by camera.
        transform: Takes each colour camera's uint8 (T, C, H, W), with independent random draws, and returns
            that layout. It is not applied to depth, so crop and flip with `spatial`.
        pixels: A dict of `Pipe.decode_clips` values, for mask or depth cameras that are not marked as depth.
        seed, tail, on_error, max_failures, threads, hwaccel, rank, world_size, group: As in `kinetics_train`.

    Returns:
        A pipe of batches, which also have `valid` and `failed`. Colour cameras are uint8.

    Raises:
        UsageError: An option is invalid, `episodes` is passed with several datasets, `weights` is passed
            with `shuffle=False`, or the datasets' cameras or features do not match.
        DatasetError: As in `cp.LeRobot` or, during iteration, rows are missing or contradict the metadata.

    Example:
        >>> from clippipes.testing import write_lerobot
        >>> source = write_lerobot("robot_batches")
        >>> batch = cp.recipes.lerobot(source, batch_size=4, delta_timestamps={"action": [0, 1 / 30]})[0]
        >>> batch["observation.images.top"].shape, batch["action"].shape
        (torch.Size([4, 3, 48, 64]), torch.Size([4, 2, 2]))
    """
    sources = list(source) if isinstance(source, list | tuple) else [source]
    if episodes is not None and len(sources) > 1:
        raise cp.UsageError(
            "episodes would apply to every dataset: pass each dataset as cp.LeRobot(source, episodes=...)"
        )
    if not sources or (weights is not None and not shuffle):
        raise cp.UsageError("weights need shuffle=True" if sources else "source is empty: pass a dataset")
    opening = {"split": split, "storage_options": storage_options, "cache": cache}
    datasets = [_opened(own, episodes, opening) for own in sources]
    steps = [
        own.steps(delta_timestamps, cameras=cameras, drop_last_steps=drop_last_steps, seed=seed)
        for own in datasets
    ]
    cameras = _shared_cameras(datasets, cameras)
    if weights is not None:
        planned = cp.mix(steps, weights, seed=seed)
    else:
        planned = steps[0] if len(steps) == 1 else cp.concat(steps)
        planned = planned.shuffle_epochs(seed) if shuffle else planned
    _check_features(datasets, cameras if spatial is None and size is None else ())
    if not isinstance(pixels, Mapping | None):
        raise cp.UsageError(
            f"pixels={pixels!r} is not valid: pass a dict from camera names to values such as 'raw'"
        )
    pixels = {**(pixels or {}), **{key: "raw" for key in cameras if key in datasets[0].depth_cameras}}
    colour = [camera for camera in cameras if pixels.get(camera) in (None, "rgb")]
    if spatial is None and size is not None:
        spatial = {camera: cp.Resize(size) for camera in cameras} or None
    if augment is not None and not isinstance(augment, Mapping):
        augment = dict.fromkeys(colour, augment) or None
    return (
        planned.batch(batch_size, drop_last=tail == "drop")
        .shard(rank=rank, world_size=world_size, group=group, tail=tail)
        .read_ranges()
        .decode_clips(
            spatial,
            pixels=pixels or None,
            augment=augment,
            transform=None if transform is None else dict.fromkeys(colour, transform) or None,
            threads=threads,
            on_error=on_error,
            max_failures=max_failures,
            hwaccel=hwaccel,
        )
        .collate_clips("TCHW")
        .map(partial(with_lerobots_keys, datasets, cameras, dict(delta_timestamps or {})))
    )


def _opened(source: Any, episodes: Sequence[int] | None, options: dict[str, Any]) -> cp.LeRobot:
    if not isinstance(source, cp.LeRobot):
        return cp.LeRobot(source, episodes=episodes, **options)
    if given := [name for name, value in options.items() if value is not None]:
        raise cp.UsageError(f"{given[0]} would have no effect on {source!r}: pass it to cp.LeRobot")
    return source if episodes is None else source.with_episodes(episodes)


def _shared_cameras(datasets: list[cp.LeRobot], chosen: Sequence[str] | None) -> Sequence[str]:
    kinds = [
        {key: key in own.depth_cameras for key in own.cameras if chosen is None or key in chosen}
        for own in datasets
    ]
    if any(own != kinds[0] for own in kinds):
        shared = [key for key, kind in kinds[0].items() if all(own.get(key) == kind for own in kinds)]
        raise cp.UsageError(f"the datasets differ in their cameras: pass cameras={shared}, which they share")
    return datasets[0].cameras if chosen is None else chosen


def _check_features(datasets: list[cp.LeRobot], unscaled: Sequence[str]) -> None:
    first = datasets[0]
    for other in datasets[1:]:
        for key in [key for key in first.features if key in other.features]:
            ours, theirs = first.features[key], other.features[key]
            if ours["shape"] != theirs["shape"] and (key in unscaled or key not in first.cameras):
                fix = "pass size=(height, width)" if key in unscaled else "mix datasets of one kind of robot"
                raise cp.UsageError(
                    f"`{key}` has the shape {ours['shape']} in {first}, and {theirs['shape']} in {other}: "
                    f"{fix}"
                )
            names = [re.findall(r"[^][{}:,'\s]+", str(own.get("names"))) for own in (ours, theirs)]
            if key not in first.cameras and names[0] != names[1] and sorted(names[0]) == sorted(names[1]):
                raise cp.UsageError(
                    f"`{key}` lists its components in another order in {other} than in {first}: "
                    "reorder them in one of the datasets"
                )


def with_lerobots_keys(
    datasets: list[cp.LeRobot], cameras: Sequence[str], deltas: dict[str, Any], batch: dict[str, Any]
) -> dict[str, Any]:
    """Convert a batch to LeRobot's keys and shapes, keeping only the features that all datasets have."""
    first, steps = datasets[0], {}
    for key in first.features:
        if key not in first.cameras and all(key in own.features for own in datasets):
            # A feature whose name is taken, such as `label`, has the prefix `extra_`.
            values = batch.get(f"extra_{key}", batch[key])
            steps[f"extra_{key}" if key in ("valid", "failed") else key] = values
    for camera in cameras:
        frames, count = batch["video"][camera], len(deltas.get(camera, ()))
        if camera in first.depth_cameras:
            owners = batch["dataset_index"].tolist() if len(datasets) > 1 else [0] * len(frames)
            frames = torch.stack(
                [datasets[n].millimetres(camera, f) for n, f in zip(owners, frames, strict=True)]
            )
        # LeRobot omits the time axis for a video with a single offset.
        has_time = count > 1 or (count == 1 and first.features[camera]["dtype"] == "image")
        steps[camera] = frames if has_time else frames.select(-4, 0)
    others = [*(f"{key}_is_pad" for key in deltas), "task", "dataset_index", "valid", "failed"]
    return steps | {key: batch[key] for key in others if key in batch}
