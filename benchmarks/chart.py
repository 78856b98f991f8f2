"""The chart in docs/performance.md."""

from math import inf
from pathlib import Path


def best(results, library):
    """Its fastest set-up, by its speed relative to clippipes within each round."""
    own = (name for name in results if name.split(",")[0] == library and "originals" not in name)
    own = ["clippipes"] if library == "clippipes" else own
    return results["clippipes"]["clips_per_second"] / min(
        (results[name]["wall_ratio"] for name in own), default=inf
    )


def draw(results):
    from matplotlib.figure import Figure

    names = ["clippipes", "SPDL", "TorchCodec", "decord", "pytorchvideo"]
    cases = [case for case in ("16x4 256p", "16x4 720p", "evaluation", "prepared") if case in results]
    figure = Figure(figsize=(2.6 * len(cases) + 1.4, 2.6), layout="constrained")
    for axes, case in zip(figure.subplots(1, len(cases), sharey=True, squeeze=False)[0], cases, strict=True):
        speeds = [best(results[case], name) for name in names]
        bars = axes.barh(names, speeds, color=["#1f6feb"] + ["#9aa4af"] * (len(names) - 1))
        axes.bar_label(bars, [f"{speed:.3g}" if speed else "other frames" for speed in speeds], padding=3)
        axes.set(title=case.replace("x", "×"), xlabel="clips a second", xlim=(0, 1.25 * max(speeds)))
        axes.spines[["top", "right"]].set_visible(False)
    axes.invert_yaxis()
    figure.savefig(Path(__file__).parents[1] / "docs/images/speed.png", dpi=110)
