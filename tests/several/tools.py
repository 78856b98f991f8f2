import av
import numpy as np
from PIL import Image

import clippipes as cp
from clippipes.testing import read_stamps, write_video
from clippipes.testing.stamps import draw_stamp

PAIR = {"path": {"top": "top", "wrist": "wrist"}}


def stamps(frames):
    """The one video id of (T, C, H, W) frames, and their frame numbers."""
    ids, numbers = read_stamps(frames)
    assert len(set(ids.tolist())) == 1
    return int(ids[0]), numbers.tolist()


def write_pairs(root, count=4, *, top=(), wrist=()):
    """Rows of two cameras. Example n has the video ids n and 100 + n."""
    return [
        {
            "top": write_video(root / f"top/{n}.mp4", video_id=n, **dict(top)),
            "wrist": write_video(root / f"wrist/{n}.mp4", video_id=100 + n, **dict(wrist)),
            "note": f"example {n}",
        }
        for n in range(count)
    ]


def write_frames(folder, video_id, numbers, name="{:05d}.png"):
    folder.mkdir(parents=True, exist_ok=True)
    for number in numbers:
        Image.fromarray(draw_stamp(video_id, number, (40, 40))).save(folder / name.format(number))
    return str(folder)


def write_lossless(path, frames, format, codec="ffv1", options=None):
    with av.open(str(path), "w") as output:
        stream = output.add_stream(codec, 30, options=options)
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt = {"rgb24": "bgr0"}.get(format, format)
        for frame in frames:
            output.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format)))
        output.mux(stream.encode(None))
    return str(path)


def depths(count=6, size=(32, 48)):
    return list(np.random.default_rng(0).integers(500, 1635, (count, *size)).astype(np.uint16))


def coordinates(size, count=2):
    """Frames whose red is the column and whose green is the row, as shares of 256."""
    rows, columns = ((np.arange(n) + 0.5) * 256 / n for n in size)
    frame = np.stack(np.broadcast_arrays(columns[None], rows[:, None], 0), -1).astype(np.uint8)
    return [frame] * count


def decoded(source, sampler, *spatial, listing=None, **options):
    videos = cp.list_videos(source, **(listing or {"columns": PAIR}))
    return videos.sample_clips(sampler).read_ranges().decode_clips(*spatial, **options)
