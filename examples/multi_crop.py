"""Self-supervised training on two large and four small crops of each clip, all from one decoding pass.

python examples/multi_crop.py [SOURCE]
"""

import sys

import torch
from torch import nn

import clippipes as cp
from clippipes.testing import write_motion_dataset

VIEWS = {
    "global": [cp.RandomResizedCrop(48, scale=(0.5, 1))] * 2,
    "local": [cp.RandomResizedCrop(24, scale=(0.2, 0.5))] * 4,
}


def main(source=None):
    if source is None:
        write_motion_dataset(source := "memory://multi-crop")
    torch.manual_seed(0)
    pipe = cp.recipes.kinetics_train(source, batch_size=8, num_frames=4, stride=2, spatial=VIEWS)
    loader = cp.Loader(pipe, normalize=cp.Normalize(0.45, 0.225))
    model = nn.Sequential(
        nn.Conv3d(3, 32, 3, 2, 1),
        nn.ReLU(),
        nn.AdaptiveAvgPool3d(1),
        nn.Flatten(),
        nn.BatchNorm1d(32),
        nn.Linear(32, 32),
    )
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for epoch in range(8):
        losses = []
        for batch in loader:  # batch["video"]["local"] is (B, 4, C, T, 24, 24).
            features = [
                model(crops.flatten(0, 1)).unflatten(0, crops.shape[:2]) for crops in batch["video"].values()
            ]
            features = nn.functional.normalize(torch.cat(features, 1), dim=-1)
            # Each other crop must pick out the first crop of its own video.
            scores = torch.einsum("bvd,cd->bcv", features[:, 1:], features[:, 0]) / 0.2
            own = torch.arange(len(scores))[:, None].expand(-1, scores.shape[2])
            losses.append(nn.functional.cross_entropy(scores, own))
            losses[-1].backward()
            optimizer.step()
            optimizer.zero_grad()
        print(f"epoch {epoch}: loss {torch.stack(losses).mean():.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
