"""LeRobot's side of the `robots` suite. It runs in LeRobot's environment, which cannot hold clippipes.

It reads one JSON call a line, and answers with one line.
"""

import json
import os
import sys
import time

import numpy as np
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset


def opened(root, deltas):
    options = {"delta_timestamps": deltas, "video_backend": "torchcodec", "return_uint8": True}
    return LeRobotDataset("local/dataset", root=root, **options)


def save_steps(root, deltas, batch_size, path):
    """Every step in order, in batches, and the statistics."""
    dataset = opened(root, deltas)
    stats = {key: {k: torch.tensor(v) for k, v in own.items()} for key, own in dataset.meta.stats.items()}
    torch.save((list(torch.utils.data.DataLoader(dataset, batch_size)), stats), path)


loaders = {}


def cpu_seconds(root, deltas):
    """For each step of a shuffled epoch. The dataset, and so its decoders, stay open between calls."""
    if (key := json.dumps([root, deltas])) not in loaders:
        loaders[key] = torch.utils.data.DataLoader(opened(root, deltas), 64, shuffle=True, drop_last=True)
    began = time.process_time()
    steps = sum(len(batch["index"]) for batch in loaders[key])
    return (time.process_time() - began) / steps


def write_odd_features(root):
    """A dataset with a feature of each type, and depth in metres."""
    shapes = {"float64": (3,), "int32": (2,), "bool": (1,), "float32": (2, 3), "int64": (1,), "string": (1,)}
    features = {
        f"odd.{kind}": {"dtype": kind, "shape": shape, "names": None} for kind, shape in shapes.items()
    }
    names, depth = ["height", "width", "channels"], {"is_depth_map": True}
    features["observation.depth"] = {"dtype": "video", "shape": (64, 64, 1), "names": names, "info": depth}
    dataset, random = LeRobotDataset.create("local/odd", 10, features, root=root), np.random.default_rng(0)
    for episode in range(2):
        for step in range(6):
            frame = {
                f"odd.{kind}": (3 * random.random(shape)).astype(kind)
                for kind, shape in list(shapes.items())[:-1]
            }
            frame |= {"odd.string": f"step {step}", "task": f"task {episode}"}
            dataset.add_frame(frame | {"observation.depth": 10 * random.random((64, 64, 1), np.float32)})
        dataset.save_episode()
    dataset.finalize()


if __name__ == "__main__":
    torch.set_num_threads(1)
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Encoders print.
    for line in sys.stdin:
        name, arguments = json.loads(line)
        print(json.dumps(globals()[name](*arguments)), file=answers, flush=True)
