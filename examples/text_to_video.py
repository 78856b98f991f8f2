"""Bucketed batches with captions from a mix of two datasets, for a tiny text-conditioned denoiser.

python examples/text_to_video.py [FIRST.csv SECOND.csv]    # With `path` and `caption` columns.
"""

import sys
import zlib

import torch
from torch import nn

import clippipes as cp
from clippipes.testing import write_video

BATCH_SIZES = {(5, 32, 48): 4, (9, 32, 48): 2, (5, 48, 32): 4, (9, 48, 32): 2}
"""For each (frames, height, width). Longer clips come in smaller batches."""


def generated(name, count):
    rows = []
    for number in range(count):
        size, frames = [(64, 96), (96, 64)][number % 2], [6, 12, 20][number % 3]
        path = write_video(f"memory://{name}/{number}.mp4", size=size, num_frames=frames, video_id=number)
        rows.append({"path": path, "caption": f"{name} video number {number}"})
    return rows


def main(*sources):
    sources = sources or (generated("stock", 24), generated("web", 24))
    datasets = [cp.list_videos(source, columns={"label": None}) for source in sources]
    large_enough = [
        videos.filter(lambda video: min(video.info.width, video.info.height) >= 32) for videos in datasets
    ]
    pipe = (
        cp.mix(large_enough, weights=[2, 1], num_samples=min(map(len, large_enough)) * 3 // 2)
        .batch_by_shape(list(BATCH_SIZES), BATCH_SIZES, same_shape_across_ranks=True)
        .shard()
        .read_ranges()
        .decode_clips(on_error="replace")
        .collate_clips()
    )
    words, denoiser = nn.EmbeddingBag(1000, 3), nn.Conv3d(3, 3, 3, padding=1)
    optimizer = torch.optim.Adam([*words.parameters(), *denoiser.parameters()], 1e-2)
    loader = cp.Loader(pipe, normalize=cp.Normalize(0.5, 0.5))
    for epoch in range(3):
        for batch in loader:
            tokens = [
                torch.tensor([[zlib.crc32(word.encode()) % 1000 for word in text.split()]])
                for text in batch["caption"]
            ]
            text, noise = torch.cat([words(row) for row in tokens]), torch.randn_like(batch["video"])
            loss = (denoiser(batch["video"] + noise) + text[..., None, None, None] - noise).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            print(f"epoch {epoch}: {tuple(batch['video'].shape)}, loss {loss:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
