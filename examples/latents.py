"""Encode clips to shards of latents, on any number of ranks, and train from those. Encoding again carries on.

torchrun --nproc-per-node 2 examples/latents.py encode VIDEOS s3://my-bucket/latents
python examples/latents.py train s3://my-bucket/latents

The shards may be a local folder too. With no arguments, it does both on generated videos.
"""

import io
import os
import sys
import tarfile
import tempfile

import fsspec
import numpy as np
import torch
import torch.distributed as dist
from torch import nn

import clippipes as cp
from clippipes.testing import write_motion_dataset

CLIPS_A_SHARD = 8


def packed(latents, batch):
    """A tar with an .npz for each readable clip. Unlike a .pt, that needs no unpickling."""
    with tarfile.open(fileobj=(shard := io.BytesIO()), mode="w") as tar:
        for row in batch["valid"].nonzero().flatten().tolist():
            np.savez(file := io.BytesIO(), latent=latents[row].numpy(), label=batch["label"][row].numpy())
            info = tarfile.TarInfo(f"{batch['video_index'][row]:09d}.npz")
            info.size = file.tell()
            tar.addfile(info, io.BytesIO(file.getvalue()))
    return shard.getvalue()


@torch.inference_mode()
def encode(source, shards):
    torch.manual_seed(0)
    encoder = nn.Conv3d(3, 4, kernel_size=(2, 8, 8), stride=(2, 8, 8)).eval()
    storage, folder = fsspec.url_to_fs(shards)
    storage.makedirs(folder, exist_ok=True)
    done = {int(path[-10:-4]) for path in storage.glob(f"{folder}/*.tar")}
    if "RANK" in os.environ:  # No rank writes before all have looked, so that they plan the same work.
        dist.init_process_group("gloo")
        dist.barrier()

    todo = cp.list_videos(source).filter(lambda video: video.index // CLIPS_A_SHARD not in done)
    print(f"{len(todo)} videos to do")
    if not len(todo):
        return
    pipe = (
        todo.sample_clips(cp.SpacedClips(8, stride=2))
        .batch(CLIPS_A_SHARD)  # A batch is a shard.
        .shard(tail="pad")
        .read_ranges()
        .decode_clips(cp.CenterCrop(32, resize=32), on_error="mark")
        .collate_clips()
    )
    for batch in cp.Loader(pipe, normalize=cp.Normalize(0.45, 0.225)):
        if batch["valid"].any():  # Else it only pads the last step.
            target = f"{folder}/{batch['video_index'][0] // CLIPS_A_SHARD:06d}.tar"
            storage.pipe_file(f"{target}.draft", packed(encoder(batch["video"]), batch))
            storage.mv(f"{target}.draft", target)


def collated(files):
    return torch.utils.data.default_collate([dict(np.load(io.BytesIO(file.data))) for file in files])


def train(shards):
    files = cp.list_files(f"{shards}/*.tar")
    pipe = (
        files.shuffle_epochs().batch(4, drop_last=True).shard().read_ranges(on_error="replace").map(collated)
    )
    torch.manual_seed(0)
    denoiser = nn.Sequential(nn.Conv3d(4, 32, 3, padding=1), nn.SiLU(), nn.Conv3d(32, 4, 3, padding=1))
    optimizer, loader = torch.optim.Adam(denoiser.parameters(), 0.003), cp.Loader(pipe)
    for epoch in range(8):
        for batch in loader:
            noise = torch.randn_like(batch["latent"])
            loss = nn.functional.mse_loss(denoiser(batch["latent"] + noise), noise)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        print(f"epoch {epoch}: loss {loss.item():.3f} on {len(files)} latents")


if __name__ == "__main__":
    if sys.argv[1:]:
        {"encode": encode, "train": train}[sys.argv[1]](*sys.argv[2:])
    else:
        with tempfile.TemporaryDirectory() as work:
            write_motion_dataset(f"{work}/videos", videos_per_class=5)
            encode(f"{work}/videos", f"{work}/latents")
            train(f"{work}/latents")
