"""Train under Lightning, and again from a checkpoint in the middle of an epoch.

    python examples/train_lightning.py
    torchrun --nproc-per-node 2 examples/train_lightning.py

Lightning sets the loader's epoch, and keeps its state in the checkpoint. It adds no sampler.
"""

import os
import tempfile

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn

import clippipes as cp
from clippipes import recipes
from clippipes.testing import write_motion_dataset

CLIPS = {"num_frames": 4, "stride": 4, "size": 24}


class Classifier(lightning.LightningModule):
    def __init__(self, classes: int) -> None:
        super().__init__()
        # Lightning moves the uint8 batch to the device, and it is normalised there.
        self.normalize = cp.Normalize(mean=(0.45, 0.45, 0.45), std=(0.225, 0.225, 0.225))
        self.network = nn.Sequential(
            nn.Conv3d(3, 16, 3), nn.ReLU(), nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(16, classes)
        )

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.01)

    def training_step(self, batch: dict) -> torch.Tensor:
        return nn.functional.cross_entropy(self.network(self.normalize(batch["video"])), batch["label"])

    def on_validation_epoch_start(self) -> None:
        self.accuracy = cp.Accuracy(self.trainer.val_dataloaders)

    def validation_step(self, batch: dict) -> None:
        self.accuracy.update(self.network(self.normalize(batch["video"]).flatten(0, 1)), batch)

    def on_validation_epoch_end(self) -> None:
        if not self.trainer.sanity_checking:  # That runs only a few batches, which `compute` refuses.
            scores = self.accuracy.compute()
            self.log("video_top1", scores.video_top1, sync_dist=True)
            self.print(f"step {self.global_step}: evaluated {scores.videos} videos")


def fit(videos: str, checkpoints: str, resume_from: str | None = None) -> str:
    """Train for two epochs, and return the folder that rank 0 saved to."""
    train = cp.Loader(recipes.kinetics_train(videos, batch_size=2, **CLIPS))
    val = cp.Loader(recipes.kinetics_eval(videos, clips_per_video=2, crops=1, **CLIPS))
    saver = ModelCheckpoint(checkpoints, "{step}", every_n_train_steps=2, save_top_k=-1)
    trainer = lightning.Trainer(
        devices=int(os.environ.get("LOCAL_WORLD_SIZE", 1)),
        max_epochs=2,
        callbacks=[saver],
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(Classifier(len(train.classes)), train, val, ckpt_path=resume_from)
    return saver.dirpath


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_motion_dataset(f"{folder}/videos", videos_per_class=3, num_frames=16, size=(32, 40))
        checkpoints = fit(f"{folder}/videos", f"{folder}/checkpoints")
        fit(f"{folder}/videos", checkpoints, resume_from=f"{checkpoints}/step=2.ckpt")


if __name__ == "__main__":
    main()
