"""`fastload demo`: train on generated data with a DataLoader and with each backend, and compare the results."""

import argparse
import logging
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lightning_fastload.cli.demo.training import Row

_FIGURES = (
    ("samples/s", "loader/train/samples_per_s", "{:,.0f}"),
    ("wait p50", "loader/train/wait_ms_p50", "{:.1f} ms"),
    ("wait p99", "loader/train/wait_ms_p99", "{:.1f} ms"),
    ("waiting", "loader/train/wait_fraction", "{:.0%}"),
    ("device busy", "overlap/train/device_busy_fraction", "{:.0%}"),
    ("device starved", "overlap/train/device_starved_fraction", "{:.0%}"),
    ("load overlap", "overlap/train/load_overlap", "{:.0%}"),
)


def main(command: str, arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog=f"fastload {command}", description=__doc__)
    parser.add_argument("--only", choices=["compose", "images", "graph"], help="run one part")
    only = parser.parse_args(arguments).only
    from lightning_fastload.cli.demo import compose, graph, images

    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    parts = {
        "compose": ("Classifying generated JPEGs with one Compose, in a DataLoader and as recipe=", compose),
        "images": ("Classifying generated JPEGs on each backend", images),
        "graph": ("Classifying the nodes of a generated graph", graph),
    }
    for name, (title, module) in parts.items():
        if only in (None, name):
            print(f"{title} ...", flush=True)
            with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
                warnings.filterwarnings("ignore", module="lightning")
                print(f"\n{_table(module.run(Path(folder)))}\n", flush=True)
    print("Within each table, only the loader differs. The figures are the last training epoch's.")
    return 0


def _table(rows: Sequence["Row"]) -> str:
    lines = [["loader", *(row[0] for row in rows)], ["accuracy", *(f"{row[1]:.1%}" for row in rows)]]
    for title, key, form in _FIGURES:
        lines.append([title, *(form.format(figures[key]) if key in figures else "-" for _, _, figures in rows)])
    return "\n".join(f"  {title:16}" + "".join(f"{cell:>12}" for cell in cells) for title, *cells in lines)
