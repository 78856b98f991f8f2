"""Train LeRobot's ACT for a few steps from our batches, in an environment with both, and print the losses.

python benchmarks/lerobot_policy.py DATASET
"""

import json
import sys

import torch
from lerobot.configs.types import FeatureType, PolicyFeature
from lerobot.policies.act.configuration_act import ACTConfig
from lerobot.policies.act.modeling_act import ACTPolicy
from lerobot.policies.act.processor_act import make_act_pre_post_processors

import clippipes as cp

CHUNK, SIZE, STEPS = 10, (96, 128), 20


def main(source):
    torch.manual_seed(0)
    dataset = cp.LeRobot(source)
    state, action = (tuple(dataset.features[key]["shape"]) for key in ("observation.state", "action"))
    inputs = {camera: PolicyFeature(FeatureType.VISUAL, (3, *SIZE)) for camera in dataset.cameras}
    config = ACTConfig(
        input_features=inputs | {"observation.state": PolicyFeature(FeatureType.STATE, state)},
        output_features={"action": PolicyFeature(FeatureType.ACTION, action)},
        chunk_size=CHUNK,
        n_action_steps=CHUNK,
        pretrained_backbone_weights=None,
        device="cpu",
    )
    policy, (preprocess, _) = ACTPolicy(config), make_act_pre_post_processors(config, dataset.stats)
    optimizer, losses = torch.optim.AdamW(policy.parameters(), 1e-5), []
    deltas = {"action": [step / dataset.fps for step in range(CHUNK)]}
    for batch in cp.Loader(
        cp.recipes.lerobot(dataset, batch_size=8, delta_timestamps=deltas, size=SIZE).take(STEPS)
    ):
        batch |= {camera: batch[camera] / 255 for camera in dataset.cameras}
        loss, _ = policy(preprocess(batch))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    print(json.dumps(losses))


if __name__ == "__main__":
    main(sys.argv[1])
