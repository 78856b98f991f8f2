"""Peak memory over an epoch of training clips, for each set-up in a fresh process."""

from benchmarks import footage
from benchmarks.cases import CASES, PEERS, plan
from benchmarks.race import remote


def peak(library, use, *setup):
    with remote(library) as process, process.peak_memory() as megabytes:
        process.call(use, "measured", *setup)
        process.call("epoch", "measured")
    return megabytes[0]


def run():
    """Peers run on threads, since workers only add memory."""
    case = CASES["16x4 256p"]()
    videos = plan(case)
    ours = {
        "clippipes": ({}, {}),
        "clippipes, indexed": ({"index": footage.index(case["root"])}, {}),
        "clippipes, 2 workers": ({}, {"num_workers": 2}),
    }
    return {name: peak("clippipes", "use_clippipes", case, *options) for name, options in ours.items()} | {
        f"{peer} {settings}": peak(peer, "use_peer", peer, settings, "threads", case, videos)
        for peer, variants in PEERS.items()
        for settings in variants
    }
