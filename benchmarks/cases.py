"""The work that is timed, and the peers' settings that are tried on it."""

from benchmarks import footage

VIDEOS = 64

PEERS = {
    "TorchCodec": [
        {"seek_mode": mode, "own_resize": own} for mode in ("exact", "approximate") for own in (False, True)
    ],
    "SPDL": [{"by_index": by_index} for by_index in (False, True)],
    "decord": [{"own_resize": own} for own in (False, True)],
    "pytorchvideo": [{"decoder": decoder} for decoder in ("pyav", "decord")],
}


def training(root, num_frames, stride, size=224, batch_size=8):
    shape = {"num_frames": num_frames, "stride": stride, "size": size, "batch_size": batch_size}
    return {"root": str(root), "resize": (size, size), "lefts": [0], **shape}


def evaluation():
    case = training(footage.dataset("256p", 32), 16, 4, batch_size=1)
    return case | {"resize": (224, 297), "lefts": [0, 36, 73]}


CASES = {
    "16x4 256p": lambda: training(footage.dataset("256p", VIDEOS), 16, 4),
    "8x8 256p": lambda: training(footage.dataset("256p", VIDEOS), 8, 8),
    "16x4 720p": lambda: training(footage.dataset("720p", 16), 16, 4, batch_size=4),
    "8x8 720p": lambda: training(footage.dataset("720p", 16), 8, 8, batch_size=4),
    "dense 16x1": lambda: training(footage.dataset("256p", VIDEOS), 16, 1, size=112),
    "evaluation": evaluation,
    "prepared": lambda: training(footage.prepared("256p", 2 * VIDEOS), 16, 4),
}


def plan(case):
    """The files and frames that clippipes delivers, for the peers to read as well."""
    import clippipes as cp
    from benchmarks.contenders import build_pipe

    videos = []
    for batch in build_pipe(case):
        for path, frames in zip(batch["path"], batch["frame_indices"], strict=True):
            clips = frames.reshape(-1, case["num_frames"])[:: len(case["lefts"])].tolist()
            videos.append({"path": path, "clips": clips, "fps": cp.probe(path).fps})
    return videos


def count_clips(videos):
    return sum(len(video["clips"]) for video in videos)
