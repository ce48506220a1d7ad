"""The README's chart."""

import statistics

from harness import describe_machine
from matplotlib.figure import Figure
from matplotlib.patches import Patch

OURS, PEERS = "#6d3fc0", "#aab0b8"


def draw_chart(figures, ours, unit, path):
    """One bar per contender at its median, with a line from its lowest to its highest round."""
    medians = {name: statistics.median(values) for name, values in figures.items()}
    names = sorted(medians, key=medians.get)
    figure = Figure(figsize=(8, 0.9 + 0.33 * len(names)), layout="constrained")
    axes = figure.subplots()
    axes.barh(names, [medians[name] for name in names], color=[OURS if name in ours else PEERS for name in names])
    for row, name in enumerate(names):
        low, high = min(figures[name]), max(figures[name])
        axes.hlines(row, low, high, color="black", linewidth=1)
        axes.annotate(f"{medians[name]:,.0f}", (high, row), (5, 0), textcoords="offset points", va="center")
    axes.set_xlabel(f"{unit} on {describe_machine()} (median and range)")
    axes.margins(x=0.1, y=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    legend = [Patch(color=OURS, label="lightning_fastload"), Patch(color=PEERS, label="other loaders")]
    axes.legend(handles=legend, loc="lower right", frameon=False)
    figure.savefig(path, dpi=110)
