"""The files that the benchmarks read, made once from the real footage."""

import os
import shutil
import subprocess
from pathlib import Path

WORK = Path(os.environ.get("CLIPPIPES_BENCH_DIR", Path(__file__).parent / ".work"))
TOOLS = WORK / "tools"


def real_data():
    if not Path(os.environ.get("CLIPPIPES_TEST_DATA", "-"), "videos/kinetics").is_dir():
        raise SystemExit("set CLIPPIPES_TEST_DATA to a folder with Kinetics clips in videos/kinetics/")
    return Path(os.environ["CLIPPIPES_TEST_DATA"])


def made(name, make):
    """WORK/footage/name, which `make(path)` writes the first time."""
    path = WORK / "footage" / name
    if not path.exists():
        draft = path.with_name(f"draft-{path.name}")
        draft.parent.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(draft, ignore_errors=True)
        make(draft)
        draft.rename(path)
    return path


def ffmpeg(*arguments):
    subprocess.run(
        [TOOLS / "bin/ffmpeg", "-v", "error", "-y", *map(str, arguments)],
        env=os.environ | {"SVT_LOG": "1"},
        check=True,
    )


def kinetics(kind="256p"):
    """The footage as it is, or scaled to 1280×720 with x264's default settings."""
    originals = sorted((real_data() / "videos/kinetics").glob("*.mp4"))
    if kind == "256p":
        return originals
    scale = ("-vf", "scale=1280:720", "-c:v", "libx264", "-an")
    return [made(f"720p-{v.name}", lambda out, v=v: ffmpeg("-i", v, *scale, out)) for v in originals]


_ENCODED = {
    "vp9": ("webm", "-t 4 -r 12 -vf scale=-2:240 -c:v libvpx-vp9 -b:v 0 -crf 32 -cpu-used 4"),
    "av1": ("mp4", "-t 10 -vf scale=640:480 -c:v libsvtav1 -g 2 -crf 30 -preset 10"),
    "mjpeg": ("avi", "-t 10 -vf scale=640:480 -c:v mjpeg -q:v 5"),
    "ntu": ("avi", "-t 3.4 -vf scale=1920:1080 -c:v libx264"),
    "ntu-p": ("avi", "-t 3.4 -vf scale=1920:1080 -c:v libx264 -bf 0"),
}
"""As Something-Something, LeRobot, cameras and NTU RGB+D ship."""


def restate_layer(path):
    """An AVI like HMDB51's, whose last keyframe states another pixel aspect."""
    size = ("-t", 3, "-vf", "scale=320:240,setsar=1", "-an")
    ffmpeg("-i", kinetics()[0], *size, "-c:v", "mpeg4", "-vtag", "DX50", "-bf", 1, "-g", 30, "-q:v", 3, path)
    content = bytearray(path.read_bytes())
    content[content.rindex(b"\0\0\1\x20") + 6] ^= 0x18
    path.write_bytes(content)


def originals(kind):
    if kind in ("ucf101", "hmdb51"):
        return sorted((real_data() / "videos" / kind).glob("*.avi"))
    if kind == "restated":
        return [*originals("hmdb51"), made("restated.avi", restate_layer)]
    if kind == "5 minutes":
        return [long_video(5)]
    if kind not in _ENCODED:
        return kinetics(kind)
    suffix, options = _ENCODED[kind]
    return [
        made(f"{kind}-{v.stem}.{suffix}", lambda out, v=v: ffmpeg("-i", v, *options.split(), "-an", out))
        for v in kinetics()
    ]


def dataset(kind, count):
    """A class folder of `count` copies of the footage, so that an epoch opens each file once."""

    def copy(root):
        videos = originals(kind)
        (root / "class").mkdir(parents=True)
        for number in range(count):
            video = videos[number % len(videos)]
            shutil.copyfile(video, root / f"class/{number:04d}{video.suffix}")

    return made(f"{kind}-{count}", copy)


def prepared(kind, count):
    import clippipes as cp

    return made(f"{kind}-{count}-prepared", lambda dest: cp.prepare(dataset(kind, count), dest))


def index(root):
    import clippipes as cp

    return str(made(f"{Path(root).name}.parquet", lambda path: cp.build_index(root, path)))


def long_video(minutes):
    """One clip, looped without re-encoding."""
    loop = ("-stream_loop", -1, "-i", kinetics()[0], "-t", 60 * minutes, "-c", "copy")
    return made(f"{minutes}-minutes.mp4", lambda out: ffmpeg(*loop, out))
