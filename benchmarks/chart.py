"""The chart in docs/performance.md."""

from pathlib import Path


def speed(library, race):
    """Its best set-up's, as a share of clippipes'."""
    return 1 / min(times["wall_ratio"] for name, times in race.items() if name.partition(":")[0] == library)


def draw(results):
    from matplotlib.figure import Figure

    names = ["clippipes", "SPDL", "TorchCodec", "decord", "pytorchvideo"]
    cases = [case for case in ("16x4 256p", "16x4 720p", "evaluation", "prepared") if case in results]
    figure = Figure(figsize=(2.6 * len(cases) + 1.4, 2.6), layout="constrained")
    for axes, case in zip(figure.subplots(1, len(cases), sharey=True, squeeze=False)[0], cases, strict=True):
        speeds = [speed(name, results[case]) for name in names]
        bars = axes.barh(names, speeds, color=["#1f6feb"] + ["#9aa4af"] * (len(names) - 1))
        axes.bar_label(bars, fmt="%.2f", padding=3)
        axes.set(title=case.replace("x", "×"), xlabel="relative speed", xlim=(0, 1.25 * max(speeds)))
        axes.spines[["top", "right"]].set_visible(False)
    axes.invert_yaxis()
    figure.savefig(Path(__file__).parents[1] / "docs/images/speed.png", dpi=110)
