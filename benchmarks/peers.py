"""Speed against the peers: short heats find each library's best set-ups, and those race clippipes."""

from contextlib import ExitStack

import numpy as np

from benchmarks import footage
from benchmarks.cases import CASES, PEERS, VIDEOS, count_clips, plan, training
from benchmarks.race import ROUNDS, race, remote

HEAT_ROUNDS = 3
LEAST_PSNR = 30
"""For the worst frame. It leaves room for resize filters, which differ."""


def psnr(first, second):
    """Of the worst frame, or 0 if any is missing."""
    if first.shape != second.shape:
        return 0.0
    error = np.square(first.astype(np.float32) - second).mean(axis=(1, 3, 4)).max()
    return float(10 * np.log10(255**2 / max(error, 1e-9)))


def best_setups(peer, process, case, videos, expected):
    """The fastest (settings, parallel) that give the right frames, each with its PSNR.

    Heats are too short to part near rivals, so two go on.
    """
    few = videos[: max(4, 2 * case["batch_size"])]  # A batch for each worker, at least.

    def heat(setups):
        agreeing = {}
        for setup in setups:
            name = f"{peer} {setup}"
            process.call("use_peer", name, peer, *setup, case, few)
            agreement = psnr(process.call("first_batch", name), expected)
            if agreement < LEAST_PSNR:
                print(f"{name} gives other frames ({agreement:.1f} dB), and is not timed", flush=True)
            else:
                agreeing[name] = setup, agreement
        if not agreeing:
            raise RuntimeError(f"no set-up of {peer} gives the right frames")
        times = race(dict.fromkeys(agreeing, (process, count_clips(few))), case, HEAT_ROUNDS)
        return [agreeing[name] for name in sorted(times, key=lambda name: times[name]["wall_ratio"])]

    best, *_ = heat((settings, "threads") for settings in PEERS[peer])
    if peer == "pytorchvideo":  # It has no codec threads, and its workers can hang if forked after a decode.
        return [best]
    return heat((best[0][0], parallel) for parallel in ("threads", "workers", "codec threads"))[:2]


def enter(title, peer, process, case, videos, expected):
    """Race entries for the peer's best set-ups, named "TITLE: SET-UP"."""
    entries = {}
    for setup, agreement in best_setups(peer, process, case, videos, expected):
        name = f"{title}: {setup}, {agreement:.0f} dB"
        process.call("use_peer", name, peer, *setup, case, videos)
        entries[name] = process, count_clips(videos)
    return entries


def own_setups(title, case, videos):
    ours = [("use_clippipes", "clippipes", case, {}, {}), ("use_floor", "floor", case, videos)]
    if title != "prepared":
        ours.append(("use_clippipes", "clippipes, indexed", case, {"index": footage.index(case["root"])}, {}))
    if title == "evaluation":
        ours.append(("use_clippipes", "clippipes, clip by clip", case | {"clip_by_clip": True}, {}, {}))
    return ours


def other_ways(title, case, videos):
    """The same clips, decoded one by one or read from the files that were prepared from."""
    if title == "evaluation":
        yield ", clip by clip", case | {"clip_by_clip": True}, videos[:4]
    if title == "prepared":
        originals = training(footage.dataset("256p", VIDEOS), 16, 4)
        yield ", on the originals", originals, plan(originals)


def compare(title, peers, rounds):
    case = CASES[title]()
    videos = plan(case)
    entries = {}
    with ExitStack() as stack:
        ours = stack.enter_context(remote("clippipes"))
        processes = {peer: stack.enter_context(remote(peer)) for peer in peers}
        for setup in own_setups(title, case, videos):
            ours.call(*setup)
            ours.call("epoch", setup[1])
            entries[setup[1]] = ours, count_clips(videos)
        for way, work, files in [("", case, videos), *other_ways(title, case, videos)]:
            ours.call("use_clippipes", "expected", work | {"clip_by_clip": False}, {}, {})
            expected = ours.call("first_batch", "expected")
            for peer in [peer for peer in peers if not way or peer in ("TorchCodec", "SPDL")]:
                entries |= enter(peer + way, peer, processes[peer], work, files, expected)
        return race(entries, case, rounds)


def run(*titles, peers=PEERS, rounds=ROUNDS):
    """A case at a time, since each takes minutes."""
    return ({title: compare(title, peers, rounds)} for title in titles or CASES)
