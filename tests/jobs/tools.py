"""What the tests of indexes and prepared datasets share."""

import io
import tarfile
from pathlib import Path

import h5py
import numpy as np
import torch

import clippipes as cp
from clippipes.testing import read_stamps

LAYOUTS = ("tar", "contiguous", "chunked", "ragged")


class EveryFrame:
    num_frames = None

    def count(self, timeline):
        return 1

    def frames(self, timeline, clip_index, fraction):
        return range(timeline.num_frames)


def evaluation(source, **options):
    """One clip of each video, in order, uncropped."""
    settings = {"batch_size": 4, "num_frames": 4, "stride": 2, "size": 32, "clips_per_video": 1, "crops": 1}
    return cp.recipes.kinetics_eval(source, **settings | {"on_error": "raise"} | options)


def seen(batches):
    """(stamped id, label) of each valid sample, once its stamps prove the frame numbers that it claims."""
    found = []
    for batch in batches:
        valid = batch["valid"]
        ids, numbers = read_stamps(batch["video"][valid].transpose(-4, -3))
        assert torch.equal(numbers, batch["frame_indices"][valid])
        found += zip(ids.flatten(1)[:, 0].tolist(), batch["label"][valid].tolist(), strict=True)
    return found


def labelled(count=12):
    """What `seen` gives for the `dataset` fixture."""
    return [(number, number // 4) for number in range(count)]


def contents(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }


def write_tar(path, files, mode="w"):
    with tarfile.open(path, mode) as tar:
        for name, data in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return path


def write_archive(folder, dataset, layout):
    """The `dataset` fixture as one archive, whose labels are stored beside the videos."""
    videos = [path.read_bytes() for path in sorted(dataset.rglob("*.mp4"))]
    if layout == "tar":
        files = {f"{n:02d}.mp4": data for n, data in enumerate(videos)}
        return write_tar(folder / "a.tar", files | {f"{n:02d}.cls": b"%d" % (n // 4) for n in range(12)})
    arrays = [np.frombuffer(data, np.uint8) for data in videos]
    with h5py.File(folder / "a.h5", "w") as file:
        if layout == "ragged":  # Unnamed rows, whose order is not that of their numbers as text.
            column = file.create_dataset("videos", (12,), h5py.vlen_dtype(np.uint8))
            for row, array in enumerate(arrays):
                column[row] = array
            file["labels"] = np.arange(12) // 4
        else:
            for n, array in enumerate(arrays):
                options = {"compression": "gzip"} if layout == "chunked" else {}
                file.create_dataset(f"{n:02d}", data=array, **options).attrs["label"] = n // 4
    return folder / "a.h5"
