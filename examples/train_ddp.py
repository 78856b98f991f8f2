"""Train a tiny 3D network with DistributedDataParallel, with checkpoints and a multi-view evaluation.

    torchrun --nproc-per-node 2 examples/train_ddp.py --checkpoint run.pt

Stop it at any time and run it again, on any number of ranks: it carries on from the checkpoint.
With plain `python` it runs on one rank. The videos are generated, and their class is their motion.
"""

import argparse
import os
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import clippipes as cp
from clippipes import recipes
from clippipes.testing import write_motion_dataset

CLIPS = {"num_frames": 4, "stride": 4, "size": 24}
NORMALIZE = cp.Normalize(mean=(0.45, 0.45, 0.45), std=(0.225, 0.225, 0.225))


def tiny_network(classes: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv3d(3, 32, (2, 3, 3), bias=False),
        nn.BatchNorm3d(32),
        nn.ReLU(),
        nn.Conv3d(32, 32, (2, 3, 3), stride=(1, 2, 2), bias=False),
        nn.BatchNorm3d(32),
        nn.ReLU(),
        nn.AdaptiveAvgPool3d(1),
        nn.Flatten(),
        nn.Linear(32, classes),
    )


def train(videos: Path, checkpoint: Path, epochs: int, device: torch.device) -> nn.Module:
    loader = cp.Loader(
        recipes.kinetics_train(videos, batch_size=8, **CLIPS), device=device, normalize=NORMALIZE
    )
    torch.manual_seed(0)
    network = tiny_network(len(loader.classes)).to(device)
    optimizer = torch.optim.Adam(network.parameters())
    parts = {"network": network, "optimizer": optimizer, "loader": loader}
    if checkpoint.exists():
        for name, state in torch.load(checkpoint, map_location="cpu").items():
            parts[name].load_state_dict(state)
        say(f"resuming in epoch {loader.epoch}")
    model = nn.parallel.DistributedDataParallel(network) if dist.is_initialized() else network

    for epoch in range(loader.epoch, epochs):
        loader.set_epoch(epoch)
        optimizer.param_groups[0]["lr"] = 0.01 * (1 - epoch / epochs)
        for batch in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch["video"]), batch["label"]).backward()
            optimizer.step()
            if is_first_rank():  # Every rank's loader has the same state. A real run saves less often.
                torch.save({name: part.state_dict() for name, part in parts.items()}, f"{checkpoint}.new")
                os.replace(f"{checkpoint}.new", checkpoint)
    return network


@torch.no_grad()
def evaluate(network: nn.Module, videos: Path, device: torch.device) -> None:
    pipe = recipes.kinetics_eval(videos, clips_per_video=2, crops=3, **CLIPS)
    loader = cp.Loader(pipe, device=device, normalize=NORMALIZE)
    accuracy = cp.Accuracy(loader)
    network.eval()
    for buffer in network.buffers() if dist.is_initialized() else ():
        dist.broadcast(buffer, 0)  # Each rank has its own batch statistics.
    for batch in loader:
        accuracy.update(network(batch["video"].flatten(0, 1)), batch)
    scores = accuracy.compute()
    say(f"{scores.videos} videos: clip top-1 {scores.clip_top1:.2f}, video top-1 {scores.video_top1:.2f}")


def is_first_rank() -> bool:
    return not dist.is_initialized() or dist.get_rank() == 0


def say(message: str) -> None:
    if is_first_rank():
        print(message)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--checkpoint", type=Path, help="a file that all ranks can read")
    parser.add_argument("--epochs", type=int, default=20)
    options = parser.parse_args()

    device = torch.device("cpu")
    if torch.cuda.device_count() >= int(os.environ.get("LOCAL_WORLD_SIZE", 1)):
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    if "RANK" in os.environ:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

    with tempfile.TemporaryDirectory() as name:
        # Each rank writes a copy of its own, as each node might hold one: only names and labels must agree.
        folder = Path(name)
        write_motion_dataset(folder / "train", videos_per_class=12, num_frames=24, size=(32, 40))
        write_motion_dataset(folder / "val", videos_per_class=5, num_frames=24, size=(32, 40), seed=1)
        network = train(folder / "train", options.checkpoint or folder / "run.pt", options.epochs, device)
        evaluate(network, folder / "val", device)
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
