"""Run the named suites, or all of them, and print and save their results."""

import argparse
import importlib
import json

from benchmarks import chart, footage
from benchmarks.cases import CASES, PEERS
from benchmarks.datasets import ROWS

SUITES = (
    "datasets",
    "peers",
    "kernel",
    "augment",
    "loader",
    "memory",
    "settings",
    "prepared",
    "exactness",
    "storage",
    "sources",
    "models",
    "robots",
    "scale",
    "web_scale",
    "soak",
)
QUICK, QUICK_ROUNDS = ("kernel", "datasets"), 2


def main():
    parser = argparse.ArgumentParser(prog="benchmarks/run", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(SUITES))
    parser.add_argument(
        "--case",
        action="append",
        default=[],
        choices=[*ROWS, *CASES],
        help="only this row of datasets or peers",
    )
    parser.add_argument(
        "--quick",
        action="store_true",
        help="the kernel, and every dataset against TorchCodec, in fewer rounds",
    )
    parser.add_argument(
        "--chart", action="store_true", help="redraw docs/images/speed.png from the saved results"
    )
    parser.add_argument("--rounds", type=int, help="for datasets and peers, in place of 7")
    parser.add_argument("--peer", action="append", default=[], choices=PEERS, help="only this peer")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no suite is called {unknown.pop()}")
    rounds = arguments.rounds or (QUICK_ROUNDS if arguments.quick else None)
    saved = footage.WORK / "results.json"
    results = json.loads(saved.read_text()) if saved.exists() else {}
    for suite in arguments.suites or (QUICK if arguments.quick else [] if arguments.chart else SUITES):
        run = importlib.import_module(f"benchmarks.{suite}").run
        options = {"peers": arguments.peer or ["TorchCodec"] * arguments.quick or list(PEERS)}
        options |= {"rounds": rounds} if rounds else {}
        for found in run(*arguments.case, **options) if suite in ("datasets", "peers") else [run()]:
            results[suite] = results.get(suite, {}) | found
            saved.write_text(json.dumps(results, indent=1))
            show({suite: found})
    if arguments.chart:
        chart.draw({row: results["datasets"][row] for row in ROWS})


def show(results, indent=""):
    for name, value in results.items():
        if isinstance(value, dict) and any(isinstance(inner, dict) for inner in value.values()):
            print(f"{indent}{name}")
            show(value, indent + "  ")
        else:
            print(
                f"{indent}{name}: {json.loads(json.dumps(value), parse_float=lambda n: round(float(n), 3))}"
            )


if __name__ == "__main__":
    main()
