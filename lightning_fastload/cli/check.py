"""`fastload check`: decode a whole dataset of images or videos, and report its classes, sizes and bad files."""

import argparse

from lightning_fastload.core import registry
from lightning_fastload.core.kind import TextTable
from lightning_fastload.runtime.host import limits


def main(command: str, arguments: list[str]) -> int:
    kinds = {name: kind for name, kind in registry.usable_kinds().items() if kind.check}
    parser = argparse.ArgumentParser(
        prog=f"fastload {command}", description=__doc__, epilog="Exits with 1 if a file is bad."
    )
    parser.add_argument("path", metavar="PATH", help="a folder, a manifest or tar shards, local or by URL")
    parser.add_argument("-j", "--workers", type=int, default=limits.usable_cores(), help="default: one per core")
    parser.add_argument("--kind", choices=kinds, help="default: whichever the source has more of")
    flags = parser.parse_args(arguments)
    kind = kinds[flags.kind] if flags.kind else registry.recognise(flags.path, kinds)[0]
    assert kind.check
    tables, files, bad = kind.check(flags.path, flags.workers)
    for table in tables:
        print(f"{_as_text(table)}\n")
    print(f"{len(bad):,} of {files:,} files are bad{':' if bad else '.'}")
    for error in bad:
        print(_printable(f"  {error.path}: {error.reason}"))
    return 1 if bad else 0


def _as_text(rows: TextTable) -> str:
    width = max(len(row[0]) for row in rows)
    return "\n".join(
        _printable(f"{title:{width}}" + "".join(f"{cell:>11}" for cell in cells)) for title, *cells in rows
    )


def _printable(line: str) -> str:
    """File names may hold control characters, or bytes that are no text."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)
