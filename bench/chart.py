"""The README's chart."""

import matplotlib

matplotlib.use("svg")
from matplotlib import pyplot


def draw(rows, path):
    chosen = rows[::-1]
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "burnstore", "font.size": 9})
    figure, axes = pyplot.subplots(figsize=(7.5, 0.5 * len(chosen) + 0.7), layout="constrained")
    labels = [f"{row.job}\nagainst {row.peer}".replace("`", "") for row in chosen]
    bars = axes.barh(labels, [row.ratio for row in chosen], height=0.6, color="#d9541e")
    axes.bar_label(
        bars, [f"{row.ratio:.1f}× ({1000 * row.ours:.0f} ms)" for row in chosen], padding=4
    )
    axes.axvline(1, color="#444444", linewidth=0.8)
    axes.margins(x=0.2)
    axes.set_xlabel("times as fast as the peer (the line marks equal speed)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
