"""Write a release's fixtures. Run it once, with that release's clippipes first on the path:

    PYTHONPATH=RELEASE:. python tests/released/write.py NAME

The files that a release wrote are never written again.
"""

import json
import sys
import warnings
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from tfrecord.writer import TFRecordWriter

import clippipes as cp
from tests.released import cases, composed
from tests.released.cases import STORED

# MP4 is read by its header, Matroska by its packets, and AVI by a whole decode.
VIDEOS = ["cat/a.mp4", "cat/b.mkv", "cat/c.avi", "dog/d.mp4", "dog/e.mp4", "dog/f.mp4"]
# The recipes' `**options`, and members that the manual does not name.
SHARED_OPTIONS = (
    "rank world_size group annotations annotation_format split fold classes strict index storage_options "
    "cache transform audio threads on_error max_failures hwaccel fps sampler spatial layout"
)
PRIVATE = ("Clip.file", "Clip.frames", "Clip.seconds", "Clip.seed", "Clip.indexed", "Video.indexed")


def write_gradient(path, num_frames):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows, columns = np.mgrid[:32, :48]
    with av.open(str(path), "w", options={"fflags": "+bitexact"}) as container:
        stream = container.add_stream("mpeg4" if path.suffix == ".avi" else "libx264", 30)
        stream.height, stream.width, stream.codec_context.gop_size = 32, 48, 8
        stream.options = {"qmax": "3"} if path.suffix == ".avi" else {"crf": "18"}
        for number in range(num_frames):
            picture = np.stack([8 + 5 * columns, 16 + 7 * rows, 20 + 9 * number + 0 * rows], -1)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture.astype(np.uint8), "rgb24")))
        container.mux(stream.encode(None))


def write_idx(path, array, kind):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(
        bytes([0, 0, kind, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()
    )


def write_inputs():
    for number, name in enumerate(VIDEOS):
        write_gradient(STORED / "videos" / name, 16 + number)
    rows = [f"videos/{name},{name[:3]},{'xy'[number % 2]}\n" for number, name in enumerate(VIDEOS)]
    rows.insert(2, "videos/cat/missing.mp4,cat,y\n")
    (STORED / "broken.csv").write_text("path,label,actor\n" + "".join(rows))
    (STORED / "segments.csv").write_text(
        "path,labels,start,end,note\nvideos/cat/a.mp4,a;b,0.1,0.4,one\nvideos/cat/a.mp4,b,0.3,,two\n"
        "videos/cat/c.avi,c,,0.3,three\n"
    )
    labels = np.zeros((18, 8), ">i4")
    labels[:, 0], labels[:, 2] = np.arange(18) % 10, np.arange(18) % 4
    write_idx(STORED / "digits/qmnist-train-labels-idx2-int", labels, 0x0C)
    write_idx(
        STORED / "digits/qmnist-train-images-idx3-ubyte", np.arange(72, dtype="u1").reshape(18, 2, 2), 8
    )
    (STORED / "records").mkdir()
    for name in ("ant", "bee", "cow"):
        with (STORED / f"records/{name}.tfrecord").open("wb") as file:
            for number in range(4):
                data = f"{name}{number}".encode()
                length, checksum = len(data).to_bytes(8, "little"), TFRecordWriter.masked_crc
                file.write(length + checksum(length) + data + checksum(data))


def save(name, entries, folder=STORED):
    lines = (
        f"{json.dumps(key)}:{json.dumps(value, separators=(',', ':'))}" for key, value in entries.items()
    )
    (folder / name).write_text("{\n" + ",\n".join(lines).replace(".0,", ",").replace(".0]", "]") + "\n}\n")


def write_demuxed():
    """An index of packets that need the demuxer."""

    write_gradient(STORED / "demuxed/a.ts", 12)
    cp.build_index(STORED / "demuxed", STORED / "demuxed.parquet")
    save("demuxed.json", cases.read_whole(STORED / "demuxed", index=STORED / "demuxed.parquet"))


def write_runs(builders, folder):
    states = {name: cases.checkpoint(build(STORED)) for name, build in builders.items()}
    runs = {name: {"state": s, **cases.after(builders[name](STORED), s)} for name, s in states.items()}
    save("runs.json", runs, folder)


def write_first_release():
    STORED.mkdir()
    write_inputs()
    cp.build_index(STORED / "videos", STORED / "index.parquet")
    stored = {"index": cases.read_whole(STORED / "videos", index=STORED / "index.parquet")}
    for kind in cases.PREPARED:
        cp.prepare(STORED / "segments.csv", STORED / f"prepared-{kind}", format=kind, copy=kind == "hdf5")
        stored[kind] = cases.read_whole(STORED / f"prepared-{kind}")
    save("stored.json", stored)
    write_demuxed()

    write_runs(cases.CASES, STORED)

    names = {name: listed for name, listed in cases.public_names().items() if not name.endswith(PRIVATE)}
    for record in ("Video", "Clip", "Digit", "Record"):  # Users get them from a listing, and never make one.
        names[f"clippipes.{record}"] = []
    save("public.json", names | {"flags": cases.flags(), "recipe options": SHARED_OPTIONS.split()})


def write_frames_and_shards(folder):
    rows = []
    for number, name in enumerate(VIDEOS[:4]):
        place = folder / "frames" / ("cow" if number % 2 else "dog") / f"v{number}"
        place.mkdir(parents=True)
        with av.open(str(STORED / "videos" / name)) as container:
            for at, frame in zip(range(1, 6), container.decode(video=0), strict=False):
                frame.to_image().save(place / f"img_{at:05}.{'png' if number else 'jpg'}")
        video = {"bytes": (STORED / "videos" / name).read_bytes(), "path": Path(name).name}
        rows.append({"video": video, "label": ["dog", "ant"][number % 2], "caption": [name, "other"]})
    (folder / "shards").mkdir()
    for number in range(2):
        table = pa.Table.from_pylist(rows[2 * number : 2 * number + 2])
        pq.write_table(table, folder / f"shards/train-{number:05}-of-00002.parquet")


def write_second_release():
    folder = composed.STORED
    folder.mkdir()
    write_frames_and_shards(folder)
    write_runs(composed.CASES, folder)
    stored = {}
    for name, options in composed.SOURCES.items():
        index = folder / f"{name}-index.parquet"
        cp.build_index(folder / name, index, **options)
        cp.prepare(folder / name, folder / f"prepared-{name}", **options)
        stored[name] = cases.read_whole(folder / name, index=index, **options)
        stored[f"prepared-{name}"] = cases.read_whole(folder / f"prepared-{name}")
    save("stored.json", stored, folder)


if __name__ == "__main__":
    warnings.simplefilter("ignore", cp.ClipPipesWarning)
    {STORED.name: write_first_release, composed.STORED.name: write_second_release}[sys.argv[1]]()
