"""`fastload check`: read all of a dataset. For images or videos, report classes, sizes and bad files; for masks or
boxes, also the pixels or objects of each class; for a graph, its types, degrees, splits and their leaks.
"""

import argparse
import inspect
from typing import Any

import yaml

from lightning_fastload.core import registry
from lightning_fastload.core.errors import ConfigError, FastloadError
from lightning_fastload.core.kind import CheckResult, Kind, TextTable
from lightning_fastload.monitor.output.terminal import printable
from lightning_fastload.runtime.host import limits


def main(command: str, arguments: list[str]) -> int:
    kinds = {name: kind for name, kind in registry.usable_kinds().items() if kind.check}
    parser = argparse.ArgumentParser(
        prog=f"fastload {command}",
        description=__doc__,
        epilog="For a graph, masks or boxes, --data.NAME=VALUE sets the DataModule's arguments. Exits with 1 if "
        "a file is bad, or if a graph's splits overlap.",
    )
    parser.add_argument("path", metavar="PATH", help="a folder, a manifest or tar shards, local or by URL; or a graph")
    parser.add_argument("-j", "--workers", type=int, default=limits.usable_cores(), help="default: one per core")
    parser.add_argument("--kind", choices=kinds, help="default: whichever the source has more of")
    settings = [each.removeprefix("--data.") for each in arguments if each.startswith("--data.")]
    flags = parser.parse_args([each for each in arguments if not each.startswith("--data.")])
    try:
        options = {name: yaml.safe_load(value) for name, value in (each.split("=", 1) for each in settings)}
    except (ValueError, yaml.YAMLError):
        parser.error("write each of the DataModule's arguments as --data.NAME=VALUE, with the value in YAML")
    if options:
        takers = {name: kind for name, kind in kinds.items() if _takes_options(kind)}
        if flags.kind not in (None, *takers):
            parser.error(f"--data.NAME=VALUE applies only to: {', '.join(takers)}")
        tables, files, bad = _check_with(options, flags, takers)
    else:
        check: Any = (kinds[flags.kind] if flags.kind else registry.recognise(flags.path, kinds)[0]).check
        tables, files, bad = check(flags.path, flags.workers)
    for table in tables:
        print(f"{_as_text(table)}\n")
    print(f"{len(bad):,} of {files:,} files are bad{':' if bad else '.'}")
    for error in bad:
        print(printable(f"  {error.path}: {error.reason}"))
    return 1 if bad else 0


def _takes_options(kind: Kind) -> bool:
    return kind.check is not None and "options" in inspect.signature(kind.check).parameters


def _check_with(options: dict[str, Any], flags: argparse.Namespace, kinds: dict[str, Kind]) -> CheckResult:
    def run(kind: Any) -> CheckResult:
        return kind.check(flags.path, flags.workers, options=options)

    try:
        kind = kinds[flags.kind] if flags.kind else registry.recognise(flags.path, kinds)[0]
    except FastloadError:
        try:
            return run(kinds["graph"])  # A graph may be recognised only with its options.
        except FastloadError as error:
            raise ConfigError(
                f"{error} It was read as a graph, since --data.NAME=VALUE applies only to: {', '.join(kinds)}."
            ) from error
    return run(kind)


def _as_text(rows: TextTable) -> str:
    width = max(len(row[0]) for row in rows)
    each = max([11, *(len(cell) + 2 for row in rows for cell in row[1:])])
    return "\n".join(
        printable(f"{title:{width}}" + "".join(f"{cell:>{each}}" for cell in cells)) for title, *cells in rows
    )
