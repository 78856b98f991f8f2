"""The chart in docs/performance.md."""

from pathlib import Path

from benchmarks.cases import PEERS


def draw(datasets):
    """A panel for each row, with each library's speed as a share of clippipes'."""
    from matplotlib.figure import Figure

    names = ["clippipes", *PEERS]
    figure = Figure(figsize=(11, 6.6), layout="constrained")
    panels = figure.subplots(3, -(-len(datasets) // 3), sharex=True, sharey=True)
    for axes, (title, ratios) in zip(panels.flat, datasets.items(), strict=False):
        speeds = [1, *(1 / ratios[peer] if peer in ratios else 0 for peer in PEERS)]
        bars = axes.barh(names, speeds, color=["#1f6feb"] + ["#9aa4af"] * len(PEERS))
        axes.bar_label(bars, [f"{speed:.2f}" if speed else "" for speed in speeds], padding=3)
        axes.set_title(title)
        axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlim(0, 1.4)
    axes.invert_yaxis()
    figure.supxlabel("clips per CPU-second, as a share of clippipes'")
    figure.savefig(Path(__file__).parents[1] / "docs/images/speed.png", dpi=100)
