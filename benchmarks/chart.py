"""Draws the README's chart from the summary at the top of docs/benchmarks.md.

python benchmarks/chart.py
"""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
ROW = re.compile(r"^\| \[(.+?)\]\(.+?\) \| (.+?) \| ([\d.]+)× \|$", re.MULTILINE)  # noqa: RUF001


def main():
    jobs, peers, figures = zip(*reversed(ROW.findall((DOCS / "benchmarks.md").read_text())), strict=True)
    figure = Figure(figsize=(9, 0.8 + 0.32 * len(jobs)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(jobs, list(map(float, figures)), color="#6d3fc0")
    labels = [f"{ratio}\N{MULTIPLICATION SIGN} {peer}" for ratio, peer in zip(figures, peers, strict=True)]
    axes.bar_label(bars, labels, padding=4, fontsize=9)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("Speed over the fastest peer, on 2 CPU cores")
    axes.margins(x=0.25, y=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "images" / "benchmark.png", dpi=110)


if __name__ == "__main__":
    main()
