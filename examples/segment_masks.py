"""Video segmentation: frames and their masks in step, with one crop and flip.

python examples/segment_masks.py [ROOT]    # As DAVIS's 480p: JPEGImages/NAME/*.jpg, Annotations/NAME/*.png
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import clippipes as cp

STREAMS = {"rgb": "JPEGImages", "mask": "Annotations"}


def generated(root):
    """A red square, which is object 1, drifts over a blue ground."""
    for number in range(8):
        for folder in STREAMS.values():
            Path(root, folder, f"clip{number}").mkdir(parents=True)
        for frame in range(6):
            objects = np.zeros((48, 64), np.uint8)
            objects[2 * number :, 4 * frame :][:24, :24] = 1
            mask = Image.fromarray(objects)
            mask.putpalette([0, 0, 200, 200, 0, 0])
            mask.save(f"{root}/Annotations/clip{number}/{frame:05d}.png")
            mask.convert("RGB").save(f"{root}/JPEGImages/clip{number}/{frame:05d}.jpg")
    return root


def train(root):
    names = sorted(folder.name for folder in Path(root, "JPEGImages").iterdir() if folder.is_dir())
    rows = [{stream: f"{root}/{folder}/{name}" for stream, folder in STREAMS.items()} for name in names]
    pipe = (
        cp.list_videos(rows, columns={"path": {"rgb": "rgb", "mask": "mask"}}, frame_folders=True)
        .shuffle_epochs()
        .sample_clips(cp.RandomClips(2))
        .batch(2)
        .shard()
        .read_ranges()
        .decode_clips(cp.RandomResizedCrop(32, flip=True), pixels={"mask": "index"}, on_error="replace")
        .collate_clips()
    )
    torch.manual_seed(0)
    model, loader = torch.nn.Conv3d(3, 2, 1), cp.Loader(pipe, normalize=cp.Normalize(0.5, 0.5))
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    for epoch in range(4):
        for batch in loader:
            scores, is_object = model(batch["video"]["rgb"]), batch["video"]["mask"][:, 0] > 0
            torch.nn.functional.cross_entropy(scores, is_object.long()).backward()
            optimizer.step()
            optimizer.zero_grad()
        print(f"epoch {epoch}: pixel accuracy {(scores.argmax(1) == is_object).float().mean():.3f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        train(sys.argv[1] if sys.argv[1:] else generated(scratch))
