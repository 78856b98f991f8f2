"""Clips per CPU-second on one thread, on each kind of dataset, beside every peer that can read it."""

from contextlib import ExitStack

import clippipes as cp
from benchmarks import footage
from benchmarks.cases import PEERS, count_clips, plan, training
from benchmarks.peers import LEAST_PSNR, psnr
from benchmarks.race import ROUNDS, race, remote

BRIEF_FACTOR = 3
"""More rounds for an epoch that takes under a second, and so is at the mercy of the machine's drift."""


def work(root, sampler, **more):
    return training(root, sampler.num_frames, 1) | {"sampler": sampler, **more}


def strided(stride):
    return cp.RandomClips(16, stride=stride)


ROWS = {
    "Kinetics": lambda: work(footage.dataset("256p", 48), strided(4), spatial=cp.RandomResizedCrop(224)),
    "UCF101": lambda: work(footage.dataset("ucf101", 48), strided(4)),
    "HMDB51": lambda: work(footage.dataset("hmdb51", 48), strided(2)),
    "HMDB51, restated": lambda: work(footage.dataset("restated", 48), strided(2)),
    "MJPEG": lambda: work(footage.dataset("mjpeg", 16), strided(4)),
    "H.264 in AVI": lambda: work(footage.dataset("ntu", 8), strided(4)),
    "H.264 in AVI, no B-frames": lambda: work(footage.dataset("ntu-p", 8), strided(4)),
    "VP9": lambda: work(footage.dataset("vp9", 16), cp.SegmentFrames(16)),
    "AV1": lambda: work(footage.dataset("av1", 64), cp.RandomClips(2, stride=10)),
    "long, one clip": lambda: work(footage.dataset("5 minutes", 8), strided(4)),
    "long, spread": lambda: work(footage.dataset("5 minutes", 1), cp.SegmentFrames(32), batch_size=1),
    "prepared": lambda: work(footage.prepared("256p", 32), strided(4), theirs=footage.dataset("256p", 16)),
}


def agreeing(process, peer, case, videos, expected):
    """The peer's set-ups that give the right frames, each after the time of one pass."""
    for settings in PEERS[peer]:
        name = f"{peer}: {settings}"
        try:
            process.call("use_peer", name, peer, settings, "one thread", case, videos)
            agreement = psnr(process.call("first_batch", name), expected)
            seconds = (
                process.timed("epoch", name)[1] if agreement >= LEAST_PSNR or peer == "TorchCodec" else 0
            )
        except (RuntimeError, EOFError, BrokenPipeError):
            print(f"{name} cannot read these files", flush=True)
            continue
        if agreement < LEAST_PSNR:
            print(f"{name} gives other frames ({agreement:.1f} dB)", flush=True)
        # TorchCodec is the yardstick, so it is timed in its faster mode even where that is wrong.
        if seconds:
            yield seconds, name


def compare(case, ours, processes, rounds):
    """Our speed as a multiple of each other's. Of a peer's set-ups, the two fastest in one pass are timed."""
    plain = case | {"spatial": cp.Resize(case["resize"])}
    theirs = plain | {"root": str(case.get("theirs", case["root"]))}
    videos, their_videos = plan(plain), plan(theirs)
    ours.call("use_clippipes", "expected", theirs, {}, {})
    expected, entries = ours.call("first_batch", "expected"), {}
    setups = {"clippipes": {}} | (
        {} if "theirs" in case else {"indexed": {"index": footage.index(case["root"])}}
    )
    for name, options in setups.items():
        ours.call("use_clippipes", name, case, {"threads": 1, **options}, {})
        ours.call("epoch", name)
    is_brief = ours.timed("epoch", "clippipes")[0] < 1
    ours.call("use_floor", "floor", case, videos, 1)
    entries = dict.fromkeys([*setups, "floor"], (ours, count_clips(videos)))
    for peer, process in processes.items():
        names = [name for _, name in sorted(agreeing(process, peer, theirs, their_videos, expected))]
        entries |= dict.fromkeys(
            names[: 2 if peer == "TorchCodec" else 1], (process, count_clips(their_videos))
        )
    times, result = race(entries, case, rounds * (BRIEF_FACTOR if is_brief else 1)), {}
    for name, own in times.items():
        peer = name.partition(":")[0]
        result[peer] = min(own["cpu_ratio"], result.get(peer, own["cpu_ratio"]))
    return result | {"clippipes": f"{times['clippipes']['cpu_ms']:.1f} ms"}


def run(*titles, peers=PEERS, rounds=ROUNDS):
    for title in titles or ROWS:
        with ExitStack() as stack:
            ours, *others = (stack.enter_context(remote(name)) for name in ("clippipes", *peers))
            yield {title: compare(ROWS[title](), ours, dict(zip(peers, others, strict=True)), rounds)}
