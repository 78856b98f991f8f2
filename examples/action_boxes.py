"""AVA-style detection: a clip around each labelled time, with boxes that follow its crop and flip.

python examples/action_boxes.py [VIDEOS ava_train.csv]    # video,seconds,left,top,right,bottom,action,person
"""

import csv
import sys
import tempfile
from pathlib import Path

import av
import numpy as np
import torch

import clippipes as cp

SIZE = 48


def generated(folder):
    """In each video a white box moves to the right, and is labelled once a second."""
    rows = []
    for number in range(4):
        with av.open(f"{folder}/{number}.mp4", "w") as output:
            stream = output.add_stream("h264", 10, width=128, height=96)
            for frame in range(30):
                left, top, picture = 16 + 2 * frame, 16 + 8 * number, np.zeros((96, 128, 3), np.uint8)
                picture[top : top + 32, left : left + 24] = 255
                output.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
                if frame % 10 == 0:
                    box = np.array([left, top, left + 24, top + 32]) / [128, 96, 128, 96]
                    rows.append([number, f"{frame // 10:04d}", *box, number + 1, 0])
            output.mux(stream.encode())
    with open(f"{folder}/boxes.csv", "w", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder, f"{folder}/boxes.csv"


def keyframes(videos, annotations):
    """An example for each video and time. AVA has a row for each box and action."""
    paths, examples = {Path(video.path).stem: video.path for video in cp.list_videos(videos)}, {}
    with open(annotations, newline="", encoding="utf-8-sig") as file:
        for name, seconds, *box, action, _ in csv.reader(file):
            new = {"path": paths[name], "seconds": float(seconds), "boxes": [], "actions": []}
            example = examples.setdefault((name, seconds), new)
            example["boxes"].append([float(edge) for edge in box])
            example["actions"].append(int(action) - 1)
    return cp.list_videos(list(examples.values()), columns={"label": None})


def with_moved_boxes(sample):
    """From shares of the source's sides to pixels of the crop. Boxes that it misses are left out."""
    corners = torch.tensor(sample["boxes"]).view(-1, 2, 2) * sample["source_size"].flip(0)
    boxes = ((corners - sample["crop_box"][:2]) * sample["crop_scale"]).clamp(0, SIZE).flatten(1)
    if sample["crop_flip"]:
        boxes[:, [0, 2]] = SIZE - boxes[:, [2, 0]]
    inside = (boxes[:, 2:] > boxes[:, :2]).all(1)
    return sample | {"boxes": boxes[inside], "actions": torch.tensor(sample["actions"])[inside]}


def batches(videos, annotations):
    return (
        keyframes(videos, annotations)
        .shuffle_epochs()
        .sample_clips(cp.AroundFrames(range(-4, 5, 2), at="seconds"))
        .batch(4)
        .shard()
        .read_ranges()
        .decode_clips(cp.RandomResizedCrop(SIZE, flip=True), return_crops=True, return_info=True)
        .map(lambda samples: [with_moved_boxes(sample) for sample in samples])
        .collate_clips(ragged=["boxes", "actions"])
    )


def main(*dataset):
    with tempfile.TemporaryDirectory() as folder:
        for batch in cp.Loader(batches(*dataset or generated(folder))):
            print(tuple(batch["video"].shape), [boxes.round().tolist() for boxes in batch["boxes"]])


if __name__ == "__main__":
    main(*sys.argv[1:])
