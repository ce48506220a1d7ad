"""The memory that indexing a large manifest takes, against the file's size.

    python benchmarks/table_memory.py SCRATCH [--rows 14000000] [--quoting none one all]

Each figure is that of a whole fresh process, with the interpreter and its libraries.
"""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

INDEX = """
import resource, sys, time, psutil
from lightning_fastload.sources.open import open_catalog
catalog = open_catalog(sys.argv[1], suffixes=[".jpeg"], val_split=float(sys.argv[2]) or None)
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
print(sum(map(len, catalog.splits.values())), peak, psutil.Process().memory_info().rss, time.process_time())
"""
CLASSES = 21_000


def write_manifest(path: Path, rows: int, quoting: str, with_splits: bool) -> None:
    """Like ImageNet-21k in a random order. With "one", a single label holds a comma; with "all", each does."""
    with open(path, "w") as file:
        file.write("path,label,split\n" if with_splits else "path,label\n")
        for row in range(rows):
            name = f"n{row * 7919 % CLASSES:08}"
            label = f'"{name}, x"' if quoting == "all" or (quoting == "one" and row == rows // 2) else name
            split = (",val" if row % 20 == 3 and row > CLASSES and row % 11 else ",train") if with_splits else ""
            file.write(f"train/{name}/{name}_{row}.JPEG,{label}{split}\n")
    (first := path.parent / "train/n00000000/n00000000_0.JPEG").parent.mkdir(parents=True, exist_ok=True)
    first.touch()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--rows", type=int, default=14_000_000)
    parser.add_argument("--quoting", nargs="+", choices=["none", "one", "all"], default=["none", "one", "all"])
    parser.add_argument("--val-split", type=float, default=0, help="in place of a column of splits")
    flags = parser.parse_args()
    flags.scratch.mkdir(parents=True, exist_ok=True)
    for quoting in flags.quoting:
        path, cache = flags.scratch / f"{flags.rows}-{quoting}-{flags.val_split}.csv", flags.scratch / "cache"
        if not path.exists():
            write_manifest(path, flags.rows, quoting, with_splits=not flags.val_split)
        shutil.rmtree(cache, ignore_errors=True)
        size = path.stat().st_size
        for start in ("first", "second"):
            command = [sys.executable, "-c", INDEX, path, str(flags.val_split)]
            output = subprocess.check_output(command, env=os.environ | {"FASTLOAD_CACHE_DIR": str(cache)})
            rows, peak, kept, seconds = map(float, output.split())
            print(
                f"{rows:,.0f} rows, {size >> 20} MiB, quoting {quoting}, {start} start: peak {peak / size:.2f} and "
                f"afterwards {kept / size:.2f} times the file, {seconds:.1f} CPU seconds"
            )


if __name__ == "__main__":
    main()
