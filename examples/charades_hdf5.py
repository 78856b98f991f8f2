"""Read Charades from one HDF5 file of encoded videos, with its own CSV file for labels. It needs h5py.

With no arguments it first makes a miniature. For the real thing, pack the videos once with `pack`, and run:

    python charades_hdf5.py charades.h5 Charades_v1_train.csv
"""

import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np

import clippipes as cp
from clippipes import recipes
from clippipes.testing import write_video


def pack(videos, archive):
    """A dataset for each video. Left unchunked and uncompressed, it is read by byte range, from S3 too."""
    with h5py.File(archive, "w") as file:
        for video in sorted(Path(videos).glob("*.mp4")):
            file[video.stem] = np.fromfile(video, np.uint8)


def main(archive, annotations):
    clips = {"annotations": annotations, "batch_size": 2, "num_frames": 8, "stride": 2, "size": 112}

    # An example for each video, with all its actions as a multi-hot label for BCEWithLogitsLoss.
    videos = recipes.kinetics_train(archive, **clips)
    batch = next(iter(cp.Loader(videos)))
    for name, label in zip(batch["path"], batch["label"], strict=True):
        print(f"video {Path(name).name}: {', '.join(videos.classes[n] for n in label.nonzero()[:, 0])}")

    # An example for each action, whose clips stay within the action's own seconds.
    actions = recipes.kinetics_train(archive, annotation_format="charades_segments", **clips)
    batch = next(iter(cp.Loader(actions)))
    for label, seconds in zip(batch["label"], batch["pts_seconds"], strict=True):
        print(f"action {actions.classes[label]}: {seconds[0]:.2f} to {seconds[-1]:.2f} s")


def write_miniature(root):
    for name in ("46GP8", "N11GT"):
        write_video(root / "videos" / f"{name}.mp4", num_frames=90)
    pack(root / "videos", root / "charades.h5")
    (root / "Charades_v1_train.csv").write_text(
        "id,scene,actions,length\n"
        "46GP8,Kitchen,c092 0.00 1.00;c147 1.50 3.20,3.0\n"
        "N11GT,Stairs,c008 1.00 2.00,3.0\n"
    )
    return root / "charades.h5", root / "Charades_v1_train.csv"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(*sys.argv[1:] or write_miniature(Path(folder)))
