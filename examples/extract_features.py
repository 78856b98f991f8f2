"""Sliding-window features of long videos, in a file for each video. Run it again to carry on.

python examples/extract_features.py OUTPUT [SOURCE]
torchrun --nproc-per-node 2 examples/extract_features.py OUTPUT SOURCE
"""

import hashlib
import os
import sys
from itertools import groupby
from pathlib import Path

import torch
from torch import nn

import clippipes as cp
from clippipes.testing import write_dataset


def target(output, path):
    """Videos in different folders may share a name."""
    return Path(output, f"{Path(path).stem}-{hashlib.sha256(path.encode()).hexdigest()[:8]}.pt")


def windows(loader, model):
    for batch in loader:
        yield from zip(
            batch["path"], batch["valid"], batch["pts_seconds"][:, 0], model(batch["video"]), strict=True
        )


@torch.inference_mode()
def main(output, source=None):
    if source is None:
        write_dataset(source := "memory://long", videos_per_class=1, num_frames=[90, 40, 200])
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv3d(3, 16, 3), nn.AdaptiveAvgPool3d(1), nn.Flatten()).eval()
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    # Each rank takes whole videos, and none waits for another.
    todo = cp.list_videos(source).filter(
        lambda v: v.index % ranks == rank and not target(output, v.path).exists()
    )
    print(f"{len(todo)} videos to do")
    if not len(todo):
        return
    pipe = (
        todo.sample_clips(cp.UniformClips(8, stride=2, step=8, cover_end=True))
        .batch(16)
        .shard(world_size=1, tail="keep")
        .read_ranges()
        .decode_clips(cp.CenterCrop(32, resize=32), on_error="mark")
        .collate_clips()
    )
    Path(output).mkdir(parents=True, exist_ok=True)
    loader = cp.Loader(pipe, normalize=cp.Normalize(0.45, 0.225))
    for path, rows in groupby(windows(loader, model), key=lambda row: row[0]):
        _, valid, seconds, features = zip(*rows, strict=True)
        if all(valid):  # An unreadable video is warned of, and tried again by the next run.
            draft = target(output, path).with_suffix(".tmp")
            torch.save(
                {"path": path, "seconds": torch.stack(seconds), "features": torch.stack(features)}, draft
            )
            draft.replace(target(output, path))


if __name__ == "__main__":
    main(*sys.argv[1:])
