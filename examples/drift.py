"""Plots how far each layer has moved from its first checkpoint, over a run's epochs.

python examples/drift.py RUN_FOLDER drift.png

It needs matplotlib.
"""

import math
import re
import sys
from collections import defaultdict
from pathlib import Path

import burnstore

MOST_LABELS = 10


def models_in(run: Path) -> dict[int, str]:
    """Finds the run's numbered models, such as checkpoint/model-3.bpk, by epoch."""
    models = {}
    for entry in burnstore.inventory(run):
        number = re.search(r"(\d+)\D*$", Path(entry.path).name)
        if entry.kind == "model" and number:
            models[int(number[1])] = entry.path
    return dict(sorted(models.items()))


def layer_distances(comparison: burnstore.Comparison) -> dict[str, float]:
    """Returns the root-mean-square change of each layer's parameters."""
    squares, counts = defaultdict[str, float](float), defaultdict[str, int](int)
    for tensor in comparison.tensors:
        # A running statistic follows the data, and would hide what the layer has learnt.
        if tensor.rms_error is not None and ".running_" not in tensor.name:
            layer, count = tensor.name.rpartition(".")[0] or tensor.name, math.prod(tensor.shape[0])
            squares[layer] += count * tensor.rms_error**2
            counts[layer] += count
    return {layer: math.sqrt(squares[layer] / count) for layer, count in counts.items() if count}


def distances_in(run: Path) -> tuple[list[int], dict[str, list[float]]]:
    """Returns the epochs, and each layer's distance from the first epoch at each of them."""
    models = models_in(run)
    if len(models) < 2:
        raise SystemExit(f"{run} has fewer than two numbered models")
    first = models[min(models)]
    found = [layer_distances(burnstore.diff(first, path)) for path in models.values()]
    distances = {layer: [each.get(layer, math.nan) for each in found] for layer in found[0]}
    return list(models), distances


def plot(epochs: list[int], distances: dict[str, list[float]], picture: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(9, 4.5), layout="constrained")
    axes = figure.subplots()
    farthest = sorted(distances, key=lambda layer: distances[layer][-1], reverse=True)
    for layer in farthest[:MOST_LABELS]:
        axes.plot(epochs, distances[layer], marker="o", markersize=3, label=layer)
    for layer in farthest[MOST_LABELS:]:
        axes.plot(epochs, distances[layer], color="lightgrey", zorder=0)
    axes.set(xlabel="epoch", ylabel="root-mean-square change")
    axes.set_title(f"How far each layer has moved since epoch {epochs[0]}")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(picture, dpi=120)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        raise SystemExit(__doc__)
    plot(*distances_in(Path(sys.argv[1])), Path(sys.argv[2]))
