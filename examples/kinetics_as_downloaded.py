"""Train and validate on Kinetics as it is downloaded: flat folders of videos, and a CSV file for each split.

With no argument it first makes a miniature of that layout. Pass the real folder, or its URL, to use that:

    k400/annotations/{train,val}.csv      label,youtube_id,time_start,time_end,split,is_cc
    k400/{train,val}/<youtube_id>_<start>_<end>.mp4
"""

import sys
import tempfile
from itertools import islice
from pathlib import Path

import clippipes as cp
from clippipes import recipes
from clippipes.testing import write_video


def main(root):
    # Rows whose video is gone are reported in one warning, and a broken file gets a stand-in of its class.
    train = recipes.kinetics_train(f"{root}/train", annotations=f"{root}/annotations/train.csv", batch_size=2)
    # A class may have no validation video, so the label order comes from the training set.
    val = recipes.kinetics_eval(
        f"{root}/val",
        annotations=f"{root}/annotations/val.csv",
        classes=train.classes,
        batch_size=1,
        clips_per_video=2,
    )
    for name, pipe in (("train", train), ("val", val)):
        for batch in islice(cp.Loader(pipe), 2):
            for path, label in zip(batch["path"], batch["label"].tolist(), strict=True):
                print(f"{name}: {Path(path).name} is {label}, {pipe.classes[label]}")
        print(f"{name}: batches of {tuple(batch['video'].shape)}")


def write_miniature(root):
    splits = {
        "train": {
            "-0abc_DEF12": "zumba",
            "a1": "abseiling",
            "h1": "hurling (sport)",
            "z2": "zumba",
            "gone": "zumba",
        },
        "val": {"z3": "zumba", "h2": "hurling (sport)"},
    }
    (root / "annotations").mkdir()
    for split, videos in splits.items():
        lines = ["label,youtube_id,time_start,time_end,split,is_cc"]
        for youtube_id, label in videos.items():
            lines.append(f"{label},{youtube_id},40,50,{split},0")
            if youtube_id != "gone":
                write_video(root / split / f"{youtube_id}_000040_000050.mp4", num_frames=70)
        (root / "annotations" / f"{split}.csv").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        main(sys.argv[1].rstrip("/"))
    else:
        with tempfile.TemporaryDirectory() as folder:
            write_miniature(Path(folder))
            main(folder)
