"""Train under Hugging Face Accelerate, stop in the middle of an epoch, and resume.

    python examples/train_accelerate.py
    torchrun --nproc-per-node 2 examples/train_accelerate.py

The pipe is sharded already, so use a `Loader`. A prepared `DataLoader` over the pipe is refused, because
Accelerate would split one rank's share again.
"""

import tempfile
from collections.abc import Iterator
from itertools import islice

import torch
from accelerate import Accelerator
from accelerate.utils import broadcast_object_list
from torch import nn

import clippipes as cp
from clippipes import recipes
from clippipes.testing import write_motion_dataset


def training_steps(
    accelerator: Accelerator, videos: str, resume_from: str | None = None
) -> Iterator[list[int]]:
    """Trains for the rest of the epoch, and yields the videos of each step, from all ranks."""
    loader = cp.Loader(
        recipes.kinetics_train(videos, batch_size=2, num_frames=4, stride=4, size=24),
        device=accelerator.device,
        normalize=cp.Normalize(mean=(0.45, 0.45, 0.45), std=(0.225, 0.225, 0.225)),
    )
    model = nn.Sequential(
        nn.Conv3d(3, 16, 3), nn.ReLU(), nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(16, 4)
    )
    model, optimizer = accelerator.prepare(model, torch.optim.Adam(model.parameters(), lr=0.01))
    accelerator.register_for_checkpointing(loader)
    if resume_from is not None:
        accelerator.load_state(resume_from)  # No `skip_first_batches`: the loader starts where it was.
    for batch in loader:
        optimizer.zero_grad()
        accelerator.backward(nn.functional.cross_entropy(model(batch["video"]), batch["label"]))
        optimizer.step()
        yield accelerator.gather(batch["video_index"]).tolist()


def main() -> None:
    on_cpu = not torch.cuda.is_available()
    with tempfile.TemporaryDirectory() as folder:
        write_motion_dataset(f"{folder}/videos", videos_per_class=3, num_frames=16, size=(32, 40))
        accelerator = Accelerator(cpu=on_cpu)
        [checkpoint] = broadcast_object_list([f"{folder}/checkpoint"])
        steps = list(islice(training_steps(accelerator, f"{folder}/videos"), 2))
        accelerator.save_state(checkpoint)
        accelerator.wait_for_everyone()

        accelerator = Accelerator(cpu=on_cpu)  # As a new run would.
        steps += training_steps(accelerator, f"{folder}/videos", checkpoint)
        accelerator.print("trained on videos", sorted(video for step in steps for video in step))
    accelerator.end_training()


if __name__ == "__main__":
    main()
