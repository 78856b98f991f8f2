"""Predict a robot's next actions from its cameras and state, with held-out episodes.

python examples/behaviour_cloning.py [DATASET]    # A LeRobot dataset: a folder, s3://... or hf://datasets/...
"""

import sys

import torch
from torch import nn

import clippipes as cp
from clippipes.testing import write_lerobot

HORIZON = 4


class Policy(nn.Module):
    def __init__(self, dataset):
        super().__init__()
        self.cameras = [camera for camera in dataset.cameras if camera not in dataset.depth_cameras]
        [state], [action] = (dataset.features[key]["shape"] for key in ("observation.state", "action"))
        self.eye = nn.Sequential(nn.Conv2d(3, 8, 8, 8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.head = nn.Linear(state + 8 * len(self.cameras), HORIZON * action)
        self.stats = dataset.stats

    def normalized(self, batch, key):
        mean, std = (torch.from_numpy(self.stats[key][name]).float() for name in ("mean", "std"))
        return (batch[key] - mean) / (std + 1e-8)

    def forward(self, batch):
        """The error of each action that is real: not past its episode's end, and not padding."""
        seen = [self.eye(batch[camera] / 255) for camera in self.cameras]
        predicted = self.head(torch.cat([self.normalized(batch, "observation.state"), *seen], 1))
        errors = (predicted.unflatten(1, (HORIZON, -1)) - self.normalized(batch, "action")).abs().mean(2)
        return errors[~batch["action_is_pad"] & batch["valid"][:, None]]


def main(source=None):
    torch.manual_seed(0)
    dataset = cp.LeRobot(source or write_lerobot("memory://robot", lengths=[16] * 8))
    train, held_out = dataset.split([0.75, 0.25])
    deltas = {"action": [step / dataset.fps for step in range(HORIZON)]}
    options = {"batch_size": 8, "delta_timestamps": deltas, "size": 32}
    loader = cp.Loader(cp.recipes.lerobot(train, **options))
    validation = cp.recipes.lerobot(held_out, shuffle=False, tail="pad", on_error="mark", **options)
    policy = Policy(dataset)
    optimizer = torch.optim.Adam(policy.parameters(), 2e-2)
    for epoch in range(4):
        with torch.no_grad():
            print(f"epoch {epoch}: held-out error {torch.cat([*map(policy, validation)]).mean():.3f}")
        for batch in loader:
            policy(batch).mean().backward()
            optimizer.step()
            optimizer.zero_grad()


if __name__ == "__main__":
    main(*sys.argv[1:])
