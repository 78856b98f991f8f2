"""A longer race against the two peers that came nearest in `peers`, whose five rounds only rank them."""

import json
from contextlib import ExitStack

from benchmarks import footage
from benchmarks.decode import CASES, OTHER_WAYS, PEERS, own_setups, plan, race, remote, setup_name

ROUNDS = 13


def nearest(results):
    """The best set-up of each of the two fastest peers, by name."""
    best = {}
    for name in sorted(results, key=lambda name: results[name]["wall_ratio"]):
        peer = name.partition(",")[0]
        if peer in PEERS and not name.endswith(tuple(OTHER_WAYS.values())):
            best.setdefault(peer, name)
    return list(best.items())[:2]


def final(title, results):
    case = CASES[title]()
    videos = plan(case)
    own = [setup for setup in own_setups(title, case, videos) if "workers" not in setup[1]]
    setups = [("clippipes", setup) for setup in own if "clip by clip" not in setup[1]]
    for peer, name in nearest(results):
        library, variants = PEERS[peer]
        parallel = name.rpartition(", ")[2]
        settings = next(settings for settings in variants if setup_name(peer, settings, parallel) == name)
        setups.append((peer, ("use_peer", name, library, settings, parallel, case, videos)))
    with ExitStack() as stack:
        processes = {who: stack.enter_context(remote(who)) for who in {who for who, _ in setups}}
        for who, setup in setups:
            processes[who].call(*setup)
        clips = sum(len(video["clips"]) for video in videos)
        return race({setup[1]: (processes[who], clips) for who, setup in setups}, case, ROUNDS)


def run(*titles):
    heats = json.loads(footage.RESULTS.read_text()).get("peers", {}) if footage.RESULTS.exists() else {}
    if missing := [title for title in titles or CASES if title not in heats]:
        raise SystemExit(f"run `benchmarks/run peers --case '{missing[0]}'` first")
    return ({title: final(title, heats[title])} for title in titles or CASES)
