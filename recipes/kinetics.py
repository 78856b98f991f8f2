"""Training and evaluation pipelines for labelled videos.

A source is whatever `list_videos` takes, or a pipe of videos.
"""

from typing import Any, Unpack

from clippipes.catalog.listing import Source
from clippipes.errors import check_choice
from clippipes.pipes.pipe import Pipe
from clippipes.pipes.shard import Tail
from clippipes.recipes.options import (
    DecodeOptions,
    ShardOptions,
    VideoOptions,
    checked,
    pick,
    videos_of,
)
from clippipes.sampling.clips import RandomClips, SpacedClips
from clippipes.sampling.spatial import CenterCrop, RandomResizedCrop, Size, ThreeCrop


@checked(VideoOptions)
def kinetics_train(
    source: Source | Pipe[Any],
    *,
    batch_size: int = 8,
    num_frames: int = 16,
    stride: int = 4,
    size: Size = 224,
    flip: bool = False,
    clips_per_video: int = 1,
    tail: Tail = "drop",
    seed: int = 0,
    **options: Unpack[VideoOptions],
) -> Pipe[dict[str, Any]]:
    """Shuffled batches of random clips, randomly cropped: `video` is uint8 (B, C, T, H, W).

    A video's `clips_per_video` clips are neighbours in the batch, and share one decoding pass.
    A bad file is replaced by a video of its class, unless `on_error` says otherwise.
    """
    sampler = RandomClips(num_frames, stride=stride, fps=options.get("fps"), clips_per_video=clips_per_video)
    spatial = options.get("spatial") or RandomResizedCrop(size, flip=flip)
    options.setdefault("on_error", "replace")
    return (
        videos_of(source, options)
        .shuffle_epochs(seed)
        .sample_clips(options.get("sampler") or sampler, seed=seed)
        .batch(batch_size, drop_last=tail == "drop")
        .shard(tail=tail, **pick(options, ShardOptions))
        .read_ranges()
        .decode_clips(spatial, **pick(options, DecodeOptions))
        .collate_clips(options.get("layout", "CTHW"))
    )


@checked(VideoOptions)
def kinetics_eval(
    source: Source | Pipe[Any],
    *,
    batch_size: int = 2,
    num_frames: int = 16,
    stride: int = 4,
    size: Size = 224,
    resize: Size | None = None,
    clips_per_video: int = 10,
    crops: int = 3,
    seed: int = 0,
    **options: Unpack[VideoOptions],
) -> Pipe[dict[str, Any]]:
    """Every video once, in order: `video` is uint8 (B, V, C, T, H, W), with each clip's crops together.

    The short side is scaled to `resize`, by default `size`. Padding and bad files have `valid` False,
    and no video ever stands in for another.
    """
    check_choice("crops", crops, (1, 3))
    sampler = SpacedClips(num_frames, stride=stride, fps=options.get("fps"), clips_per_video=clips_per_video)
    resize = resize or (size if isinstance(size, int) else min(size))
    spatial = options.get("spatial") or (ThreeCrop if crops == 3 else CenterCrop)(size, resize=resize)
    if options.get("on_error", "replace") == "replace":
        options["on_error"] = "mark"
    return (
        videos_of(source, options)
        .sample_clips(options.get("sampler") or sampler, seed=seed, as_views=True)
        .batch(batch_size)
        .shard(tail="pad", **pick(options, ShardOptions))
        .read_ranges()
        .decode_clips(spatial, **pick(options, DecodeOptions))
        .collate_clips(options.get("layout", "CTHW"))
    )
